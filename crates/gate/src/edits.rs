//! Putting edits of trust.json and config.toml on record, whoever has made them.
//!
//! A file is taken as named parts, such as grants or sections. `known/` has the digest of each part as the log last
//! knew it. A command that changes trust records that itself, and one that changes the config leaves a *claim* there.
//! Any other change was made by hand.

use std::{collections::BTreeMap, fs, io, path::PathBuf, sync::Arc};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use turnhouse_home::{Durability, Home, files};

use crate::{
    audit::record::{Record, TrustAction},
    gate::Gate,
    trust::file::Trust,
};

const BY_HAND: &str = "by_hand";
/// Enough to tell what happened, and few enough for one line.
const MAX_NAMES: usize = 100;

/// The digest of each part of a file, by name.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Parts(BTreeMap<String, String>);

#[derive(Clone, Copy)]
pub(crate) enum Watched {
    Trust,
    Config,
}

#[derive(Serialize, Deserialize)]
struct Known {
    parts: Parts,
    /// Oldest first.
    claims: Vec<Claim>,
}

#[derive(Serialize, Deserialize)]
struct Claim {
    name: String,
    /// None for a part that is removed.
    digest: Option<String>,
    actor: String,
}

/// What this process has yet to compare with `known/`.
#[derive(Default)]
pub(crate) struct Unrecorded {
    config: parking_lot::Mutex<Option<Parts>>,
    /// The trust that it compared last. The lock keeps a call from overtaking the record of an edit.
    compared: tokio::sync::Mutex<Option<Arc<Trust>>>,
}

impl Parts {
    pub fn of(parts: impl IntoIterator<Item = (String, String)>) -> Self {
        Self(
            parts
                .into_iter()
                .map(|(name, text)| (name, hex::encode(Sha256::digest(text))))
                .collect(),
        )
    }

    pub(crate) fn of_trust(trust: &Trust) -> Self {
        let grants =
            trust.grants.iter().map(|(id, it)| (format!("grants.{id}"), serde_json::json!(it)));
        let disabled =
            trust.disabled.iter().map(|(id, it)| (format!("disabled.{id}"), serde_json::json!(it)));
        Self::of(grants.chain(disabled).map(|(name, value)| (name, value.to_string())))
    }

    fn differences<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a String> {
        let added = other.0.keys().filter(|name| !self.0.contains_key(*name));
        self.0.keys().filter(|name| self.0.get(*name) != other.0.get(*name)).chain(added)
    }
}

/// Says that `actor` is about to change config.toml. The daemon records that when it puts the change in force.
pub fn claim_config(home: &Home, old: Parts, new: &Parts, actor: &str) -> io::Result<()> {
    Watched::Config.update(home, &old, |Known { parts, claims }| {
        for name in old.differences(new) {
            let claimed = claims.iter().rfind(|claim| claim.name == *name);
            // Otherwise it has been edited by hand too, which must not pass as this writer's work.
            if claimed.map_or(parts.0.get(name), |it| it.digest.as_ref()) == old.0.get(name) {
                claims.push(Claim {
                    name: name.clone(),
                    digest: new.0.get(name).cloned(),
                    actor: actor.into(),
                });
            }
        }
    })
}

impl Watched {
    /// The names of the parts that the log does not know as they are `now`, by who changed them.
    fn changes(self, home: &Home, now: &Parts) -> BTreeMap<String, Vec<String>> {
        let mut changes = BTreeMap::<_, Vec<_>>::new();
        let Some(Known { parts, claims }) = self.read(home) else { return changes };
        for name in parts.differences(now) {
            let claim =
                claims.iter().rfind(|it| it.name == *name && it.digest.as_ref() == now.0.get(name));
            let actor = claim.map_or(BY_HAND, |it| &it.actor);
            changes.entry(actor.to_owned()).or_default().push(name.clone());
        }
        changes
    }

    /// Notes that the log knows the file as it is `now`. A claim to a change that is not in force yet stays.
    pub(crate) fn settle(self, home: &Home, now: &Parts) -> io::Result<()> {
        if self.read(home).is_some_and(|known| known.parts == *now) {
            return Ok(());
        }
        self.update(home, now, |Known { parts, claims }| {
            let changed = Vec::from_iter(parts.differences(now).cloned());
            claims.retain(|claim| !changed.contains(&claim.name));
            *parts = now.clone();
        })
    }

    /// `first` is taken as known, if nothing is.
    fn update(self, home: &Home, first: &Parts, change: impl FnOnce(&mut Known)) -> io::Result<()> {
        let mut known =
            self.read(home).unwrap_or(Known { parts: first.clone(), claims: Vec::new() });
        change(&mut known);
        files::create_folder(&home.known())?;
        files::replace(&self.path(home), &serde_json::to_vec(&known)?)
    }

    fn read(self, home: &Home) -> Option<Known> {
        serde_json::from_slice(&fs::read(self.path(home)).ok()?).ok()
    }

    fn path(self, home: &Home) -> PathBuf {
        home.known().join(self.name()).with_extension("json")
    }

    /// Also that of the lock which its writers hold.
    fn name(self) -> &'static str {
        match self {
            Self::Trust => "trust",
            Self::Config => "config",
        }
    }
}

impl Gate {
    /// Tells it of the config that is now in force, for [`record_edits`](Self::record_edits).
    pub fn note_config(&self, parts: Parts) {
        *self.unrecorded.config.lock() = Some(parts);
    }

    /// Records the edits that the log does not know yet. What cannot be recorded now is tried again at the next call.
    pub async fn record_edits(&self) {
        let mut compared = self.unrecorded.compared.lock().await;
        let is_new =
            |trust: &Arc<Trust>| compared.as_ref().is_none_or(|it| !Arc::ptr_eq(it, trust));
        if self.trust().is_ok_and(|it| is_new(&it))
            && let Ok(_no_writer) = self.lock_unless_busy(Watched::Trust)
            && let Ok(trust) = self.trust()
            && Box::pin(self.record_changes(Watched::Trust, &Parts::of_trust(&trust))).await
        {
            *compared = Some(trust);
        }
        let config = self.unrecorded.config.lock().clone();
        if let Some(parts) = config
            && let Ok(_no_writer) = self.lock_unless_busy(Watched::Config)
            && Box::pin(self.record_changes(Watched::Config, &parts)).await
        {
            self.unrecorded.config.lock().take_if(|latest| *latest == parts);
        }
    }

    /// Gives whether all are on record. The caller holds the file's lock.
    pub(crate) async fn record_changes(&self, file: Watched, now: &Parts) -> bool {
        for (actor, mut changed) in file.changes(&self.home, now) {
            changed.truncate(MAX_NAMES);
            let record = match file {
                Watched::Config => Record::Config { actor, changed },
                Watched::Trust => Record::Trust {
                    action: TrustAction::Edit,
                    actor,
                    changed,
                    target: None,
                    digest: None,
                    source: None,
                },
            };
            if self.record(record, Durability::Synced).await.is_err() {
                return false;
            }
        }
        // If this fails, the next process records them once more.
        let _ = file.settle(&self.home, now);
        true
    }

    fn lock_unless_busy(&self, file: Watched) -> io::Result<fs::File> {
        files::lock(&self.home.lock_file(file.name()), std::time::Duration::ZERO)
    }
}
