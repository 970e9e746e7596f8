//! What servers have rejected, so that it is not sent again.

use std::{
    collections::{BTreeSet, HashMap},
    hash::{DefaultHasher, Hash, Hasher},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::search::Finding;
use crate::spec::Model;

/// A server may be upgraded or set up anew, so it gets another chance.
const REMEMBERED_FOR: Duration = Duration::from_secs(60 * 60);
const MAX_MODELS: usize = 256;

/// Which of a request's tools, or of its attachments, are left out.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Exclusion {
    /// The identities of those that were shown to be at fault.
    culprits: BTreeSet<u64>,
    /// Left out on less evidence, and so only for this turn.
    suspects: BTreeSet<u64>,
    /// How many the server takes.
    pub(crate) most: Option<usize>,
}

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Exclusions {
    pub(crate) tools: Exclusion,
    pub(crate) attachments: Exclusion,
}

/// The exclusions with which each model has lately accepted a request. All sessions share them.
#[derive(Default)]
pub(crate) struct Rejections(Mutex<HashMap<u64, (Exclusions, Instant)>>);

pub(crate) fn fingerprint(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl Exclusion {
    /// Whether the item is left out. Its identity is the hash of what may be megabytes, so that is
    /// asked for only if something is.
    pub(crate) fn has(&self, identity: impl FnOnce() -> u64) -> bool {
        let all = [&self.culprits, &self.suspects];
        if all.iter().all(|set| set.is_empty()) {
            return false;
        }
        let identity = identity();
        all.iter().any(|set| set.contains(&identity))
    }

    pub(crate) fn limit_to(&mut self, most: Option<usize>) {
        self.most = self.most.into_iter().chain(most).min();
    }

    /// Gives whether there was something to add.
    pub(super) fn add(&mut self, finding: Finding, identity_at: impl Fn(usize) -> u64) -> bool {
        match finding {
            Finding::Culprit(at) => self.culprits.insert(identity_at(at)),
            Finding::Suspect(at) => self.suspects.insert(identity_at(at)),
            Finding::Limit(most) => self.most.replace(most) != Some(most),
            Finding::Elsewhere => false,
        }
    }

    pub(super) fn suspect(&mut self, identities: &[u64]) {
        self.suspects.extend(identities);
    }

    pub(super) fn acquit(&mut self, identity: u64) {
        self.suspects.remove(&identity);
    }

    fn extend(&mut self, other: &Self) {
        self.culprits.extend(&other.culprits);
        self.suspects.extend(&other.suspects);
        self.limit_to(other.most);
    }
}

impl Exclusions {
    pub(super) fn extend(&mut self, other: &Self) {
        self.tools.extend(&other.tools);
        self.attachments.extend(&other.attachments);
    }
}

impl Rejections {
    pub(super) fn of(&self, model: &Model) -> Exclusions {
        let mut all = self.0.lock();
        all.retain(|_, (_, since)| since.elapsed() < REMEMBERED_FOR);
        all.get(&key(model)).map(|(known, _)| known.clone()).unwrap_or_default()
    }

    pub(crate) fn remember(&self, model: &Model, learned: &Exclusions) {
        if *learned == Exclusions::default() {
            return;
        }
        let mut all = self.0.lock();
        if all.len() >= MAX_MODELS {
            all.clear();
        }
        let new = || (Exclusions::default(), Instant::now());
        let (known, _) = all.entry(key(model)).or_insert_with(new);
        known.tools.culprits.extend(&learned.tools.culprits);
        known.attachments.culprits.extend(&learned.attachments.culprits);
        // A server that takes no tools is about to be set up to, and how many attachments it takes
        // depends on their sizes. So neither limit outlasts the turn.
        known.tools.limit_to(learned.tools.most.filter(|most| *most > 0));
    }
}

fn key(model: &Model) -> u64 {
    fingerprint((&model.id, model.destination.base_url()))
}
