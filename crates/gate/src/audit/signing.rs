//! Making a signed checkpoint of a home's log.

use std::{fs, io, path::PathBuf};

use aws_lc_rs::signature::Ed25519KeyPair;
use serde::{Deserialize, Serialize};
use turnhouse_home::{Home, files};

use super::{
    head::Head,
    note::{self, Signer},
    segments::Snapshot,
    tree::Tree,
    verify::{Fault, Verifier},
};
use crate::clock;

/// What the last checkpoint stood for. The next goes on from it, so each extends the one before, and older files
/// can be archived.
#[derive(Default, Serialize, Deserialize)]
struct Signed {
    head: Head,
    tree: Tree,
}

#[derive(Debug, thiserror::Error)]
pub enum SigningError {
    #[error("the audit log is not intact, so it is not signed: {0}")]
    Broken(Fault),
    #[error("cannot use {}: {source}; restore it from a backup, or move it away to begin anew", path.display())]
    File { path: PathBuf, source: io::Error },
    #[error("cannot read the audit log: {0}")]
    Log(#[from] io::Error),
}

/// Gives the signed note for all that the log has now. `known` is the store's copy of its head.
pub fn sign(home: &Home, known: Option<&Head>) -> Result<String, SigningError> {
    let _lock = files::lock(&home.lock_file("checkpoint"), clock::LOCK_TIMEOUT)?;
    let path = home.audit_tree();
    let unusable = |source| SigningError::File { path: home.audit_tree(), source };
    let saved = match fs::read(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Signed::default()),
        read => read.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)),
    };
    let Signed { head, tree } = saved.map_err(unusable)?;

    let log = Snapshot::take(home)?;
    log.sync()?;
    let (head, tree) =
        Verifier::after(head, tree, known).grow(&log)?.map_err(SigningError::Broken)?;
    let key = key(home).map_err(|source| SigningError::File { path: home.audit_key(), source })?;
    let note = note::sign(&tree, &key);
    let state = serde_json::to_vec(&Signed { head, tree }).map_err(io::Error::from);
    state.and_then(|state| files::replace(&path, &state)).map_err(unusable)?;
    Ok(note)
}

/// This home's key, which is made if there is none yet.
pub fn signer_or_create(home: &Home) -> Result<Signer, SigningError> {
    let made = || {
        let _lock = files::lock(&home.lock_file("checkpoint"), clock::LOCK_TIMEOUT)?;
        key(home)
    };
    let key = read_key(home).or_else(|_| made());
    Ok(Signer::of(&key.map_err(|source| SigningError::File { path: home.audit_key(), source })?))
}

/// None if this home has no key that can be read.
pub fn existing_signer(home: &Home) -> Option<Signer> {
    Some(Signer::of(&read_key(home).ok()?))
}

fn key(home: &Home) -> io::Result<Ed25519KeyPair> {
    if !home.audit_key().try_exists()? {
        let new = Ed25519KeyPair::generate().and_then(|key| key.to_pkcs8v1());
        files::replace(&home.audit_key(), new.map_err(io::Error::other)?.as_ref())?;
    }
    read_key(home)
}

fn read_key(home: &Home) -> io::Result<Ed25519KeyPair> {
    Ed25519KeyPair::from_pkcs8(&fs::read(home.audit_key())?)
        .map_err(|_| io::Error::other("it is not an Ed25519 key"))
}
