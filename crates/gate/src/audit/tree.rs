//! The Merkle tree of RFC 6962, whose leaves are the log's lines without their newlines.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub(super) type Hash = [u8; 32];

/// Only as much of the tree as it takes to add a leaf.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Tree {
    pub(super) size: u64,
    /// The roots of its full subtrees, largest first: one for each bit of `size`.
    peaks: Vec<Hash>,
}

impl Tree {
    pub(super) fn push(&mut self, line: &[u8]) {
        let leaf = Sha256::new_with_prefix([0]).chain_update(line).finalize().into();
        let kept = self.peaks.len().saturating_sub(self.size.trailing_ones() as usize);
        let peak = self.peaks.drain(kept..).rfold(leaf, |right, left| parent(&left, &right));
        self.peaks.push(peak);
        self.size += 1;
    }

    pub(super) fn root(&self) -> Hash {
        let joined = self.peaks.iter().copied().rev().reduce(|right, left| parent(&left, &right));
        joined.unwrap_or_else(|| Sha256::digest([]).into())
    }
}

fn parent(left: &Hash, right: &Hash) -> Hash {
    Sha256::new_with_prefix([1]).chain_update(left).chain_update(right).finalize().into()
}
