//! A checkpoint that can be kept elsewhere: C2SP's `tlog-checkpoint`, as a `signed-note` with Ed25519.

use std::str::FromStr;

use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use base64::{Engine, prelude::BASE64_STANDARD};
use sha2::{Digest, Sha256};

use super::tree::{Hash, Tree};

/// The public key follows, so that a checkpoint can be checked with nothing else at hand.
const ORIGIN: &str = "turnhouse/";
const SIGNATURE_MARK: &str = "— ";
const IS_ED25519: u8 = 1;

/// That the log's first `size` lines had this root. Its signature has been checked.
pub struct SignedCheckpoint {
    pub size: u64,
    pub(super) root: Hash,
    pub signer: Signer,
}

/// The public key of one home's log.
#[derive(PartialEq)]
pub struct Signer(Vec<u8>);

#[derive(Debug, thiserror::Error)]
pub enum NoteError {
    #[error("it is not what `turnhouse audit checkpoint` prints")]
    Format,
    #[error("its signature does not hold, so it was changed after it was made")]
    Signature,
}

impl Signer {
    pub(super) fn of(key: &Ed25519KeyPair) -> Self {
        Self(key.public_key().as_ref().to_vec())
    }

    /// The log's name, which is also the key's.
    pub fn origin(&self) -> String {
        format!("{ORIGIN}{}", hex::encode(&self.0))
    }

    /// As other implementations of signed notes take it.
    pub fn verifier_key(&self) -> String {
        let typed = BASE64_STANDARD.encode(self.typed());
        format!("{}+{}+{typed}", self.origin(), hex::encode(self.id()))
    }

    fn typed(&self) -> Vec<u8> {
        [&[IS_ED25519], &self.0[..]].concat()
    }

    fn id(&self) -> Vec<u8> {
        let named = Sha256::new_with_prefix(self.origin() + "\n");
        named.chain_update(self.typed()).finalize()[..4].to_vec()
    }
}

pub(super) fn sign(tree: &Tree, key: &Ed25519KeyPair) -> String {
    let signer = Signer::of(key);
    let origin = signer.origin();
    let body = format!("{origin}\n{}\n{}\n", tree.size, BASE64_STANDARD.encode(tree.root()));
    let signature = [&signer.id(), key.sign(body.as_bytes()).as_ref()].concat();
    format!("{body}\n{SIGNATURE_MARK}{origin} {}\n", BASE64_STANDARD.encode(signature))
}

/// It may have come by mail, with other line ends. Signatures of others, such as witnesses, are passed over.
impl FromStr for SignedCheckpoint {
    type Err = NoteError;

    fn from_str(text: &str) -> Result<Self, NoteError> {
        let lines = Vec::from_iter(text.lines().map(str::trim).filter(|line| !line.is_empty()));
        let [origin, size, root, signatures @ ..] = &lines[..] else {
            return Err(NoteError::Format);
        };
        let parse = || {
            Some(Self {
                size: size.parse().ok()?,
                root: BASE64_STANDARD.decode(root).ok()?.try_into().ok()?,
                signer: Signer(hex::decode(origin.strip_prefix(ORIGIN)?).ok()?),
            })
        };
        let checkpoint = parse().ok_or(NoteError::Format)?;
        let body = format!("{origin}\n{size}\n{root}\n");
        let holds = |line: &str| {
            let written = line.strip_prefix(SIGNATURE_MARK)?.strip_prefix(origin)?;
            let bytes = BASE64_STANDARD.decode(written.trim()).ok()?;
            let signature = bytes.strip_prefix(&checkpoint.signer.id()[..])?;
            let key = UnparsedPublicKey::new(&ED25519, &checkpoint.signer.0);
            key.verify(body.as_bytes(), signature).ok()
        };
        signatures.iter().find_map(|line| holds(line)).ok_or(NoteError::Signature)?;
        Ok(checkpoint)
    }
}
