//! Putting edits of trust.json, config.toml and the policy on record, whoever has made them.
//!
//! A file is taken as named parts, such as grants or sections. `known/` has the digest of each part as the log last
//! knew it. A command that changes trust records that itself, and one that changes the config leaves a *claim* there.
//! Any other change was made by hand.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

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
enum Watched {
    Trust,
    Config,
    Policy,
}

#[derive(Default, Serialize, Deserialize)]
struct Known {
    parts: Parts,
    /// Oldest first.
    claims: Vec<Claim>,
}

#[derive(Serialize, Deserialize)]
struct Claim {
    name: String,
    /// The part's digests. None stands for no such part.
    before: Option<String>,
    after: Option<String>,
    actor: String,
    at: SystemTime,
}

/// A file as it was read.
#[derive(Clone, PartialEq)]
pub struct Reading {
    pub parts: Parts,
    /// A moment before it was read.
    pub at: SystemTime,
}

/// What this process has yet to compare with `known/`.
#[derive(Default)]
pub(crate) struct Unrecorded {
    config: parking_lot::Mutex<Option<Reading>>,
    /// The lock keeps a call from overtaking the record of an edit.
    compared: tokio::sync::Mutex<Compared>,
}

/// The files as this process last compared them.
#[derive(Default)]
struct Compared {
    trust: Option<Arc<Trust>>,
    policy: Option<Parts>,
}

impl Parts {
    /// A file's top-level keys. Comments count for nothing.
    pub fn of_toml(source: &str) -> Self {
        let sections: toml::Table = source.parse().unwrap_or_default();
        Self::of(sections.into_iter().map(|(name, value)| (name, value.to_string())))
    }

    /// For one file among several.
    pub(crate) fn within(self, file: &Path) -> Self {
        let named = |(name, digest)| (format!("{}: {name}", file.display()), digest);
        Self(self.0.into_iter().map(named).collect())
    }

    fn of(parts: impl IntoIterator<Item = (String, String)>) -> Self {
        Self(
            parts
                .into_iter()
                .map(|(name, text)| (name, hex::encode(Sha256::digest(text))))
                .collect(),
        )
    }

    fn of_trust(trust: &Trust) -> Self {
        let grants =
            trust.grants.iter().map(|(id, it)| (format!("grants.{id}"), serde_json::json!(it)));
        let disabled =
            trust.disabled.iter().map(|(id, it)| (format!("disabled.{id}"), serde_json::json!(it)));
        let keys =
            trust.keys.iter().map(|(name, it)| (format!("keys.{name}"), serde_json::json!(it)));
        Self::of(grants.chain(disabled).chain(keys).map(|(name, value)| (name, value.to_string())))
    }

    fn differences<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a String> {
        let added = other.0.keys().filter(|name| !self.0.contains_key(*name));
        self.0.keys().filter(|name| self.0.get(*name) != other.0.get(*name)).chain(added)
    }

    fn set(&mut self, name: &str, digest: Option<&String>) {
        self.0.remove(name);
        self.0.extend(digest.map(|digest| (name.to_owned(), digest.clone())));
    }
}

impl FromIterator<Self> for Parts {
    fn from_iter<I: IntoIterator<Item = Self>>(files: I) -> Self {
        Self(files.into_iter().flat_map(|parts| parts.0).collect())
    }
}

impl Reading {
    fn has_seen(&self, claim: &Claim) -> bool {
        claim.at <= self.at || claim.after.as_ref() == self.parts.0.get(&claim.name)
    }
}

/// Says that `actor` has changed config.toml, and still holds its lock. The daemon records that when it next reads it.
pub fn claim_config(home: &Home, old: &Parts, new: &Parts, actor: &str) -> io::Result<()> {
    Watched::Config.claim(home, old, new, actor)
}

impl Watched {
    fn claim(self, home: &Home, old: &Parts, new: &Parts, actor: &str) -> io::Result<()> {
        let claim = |name: &String| Claim {
            name: name.clone(),
            before: old.0.get(name).cloned(),
            after: new.0.get(name).cloned(),
            actor: actor.into(),
            at: SystemTime::now(),
        };
        self.update(home, old, |known| known.claims.extend(old.differences(new).map(claim)))
    }

    /// Each actor, and the name of a part that it has changed since the log last knew. Oldest first.
    fn changes(self, home: &Home, now: &Reading) -> Vec<(String, String)> {
        let Some(Known { mut parts, claims }) = self.read(home) else { return Vec::new() };
        let mut changes = Vec::new();
        for Claim { name, before, after, actor, .. } in
            claims.into_iter().filter(|it| now.has_seen(it))
        {
            if parts.0.get(&name) != before.as_ref() {
                changes.push((BY_HAND.into(), name.clone()));
            }
            parts.set(&name, after.as_ref());
            changes.push((actor, name));
        }
        changes.extend(parts.differences(&now.parts).map(|name| (BY_HAND.into(), name.clone())));
        changes
    }

    /// Notes that the log knows the file as it is `now`.
    fn settle(self, home: &Home, now: &Reading) -> io::Result<()> {
        if self.read(home).is_some_and(|it| it.parts == now.parts && it.claims.is_empty()) {
            return Ok(());
        }
        self.update(home, &now.parts, |Known { parts, claims }| {
            claims.retain(|claim| !now.has_seen(claim));
            parts.clone_from(&now.parts);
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
        let saved = fs::read(self.path(home)).ok().and_then(|it| serde_json::from_slice(&it).ok());
        // A home begins with no policy, so its first one is a change.
        saved.or_else(|| matches!(self, Self::Policy).then(Known::default))
    }

    fn path(self, home: &Home) -> PathBuf {
        home.known().join(self.name()).with_extension("json")
    }

    /// Also that of the lock which its writers hold.
    fn name(self) -> &'static str {
        match self {
            Self::Trust => "trust",
            Self::Config => "config",
            Self::Policy => "policy",
        }
    }
}

impl Gate {
    /// Tells it of the config that is now in force, for [`record_edits`](Self::record_edits).
    pub fn note_config(&self, config: Reading) {
        *self.unrecorded.config.lock() = Some(config);
    }

    /// Makes `text` this machine's copy of the team's policy, and puts any change on record.
    pub async fn adopt_team_policy(&self, text: &str) -> io::Result<()> {
        let path = self.home.team_policy();
        let old = fs::read_to_string(path).ok();
        if old.as_deref() == Some(text) {
            return Ok(());
        }
        let [before, after] =
            [old.as_deref().unwrap_or_default(), text].map(|it| Parts::of_toml(it).within(path));
        let no_comparison = self.unrecorded.compared.lock().await;
        files::create_folder(&self.home.team())?;
        files::replace(path, text.as_bytes())?;
        // If this fails, the change is recorded as one by hand.
        let _ = Watched::Policy.claim(&self.home, &before, &after, "team");
        drop(no_comparison);
        self.record_edits().await;
        Ok(())
    }

    /// Records the edits that the log does not know yet. What cannot be recorded now is tried again at the next call.
    pub async fn record_edits(&self) {
        let mut compared = self.unrecorded.compared.lock().await;
        let is_new =
            |trust: &Arc<Trust>| compared.trust.as_ref().is_none_or(|it| !Arc::ptr_eq(it, trust));
        if self.trust().is_ok_and(|it| is_new(&it))
            && let Ok(_no_writer) = self.lock_unless_busy(Watched::Trust)
            && let Ok(trust) = self.trust()
            && Box::pin(self.record_trust(&trust)).await
        {
            compared.trust = Some(trust);
        }
        if let Ok(parts) = self.policy().map(|policy| policy.parts())
            && compared.policy.as_ref() != Some(&parts)
            && let now = (Reading { parts, at: SystemTime::now() })
            && Box::pin(self.record_changes(Watched::Policy, &now)).await
        {
            compared.policy = Some(now.parts);
        }
        let config = self.unrecorded.config.lock().clone();
        if let Some(config) = config
            && let Ok(_no_writer) = self.lock_unless_busy(Watched::Config)
            && Box::pin(self.record_changes(Watched::Config, &config)).await
        {
            self.unrecorded.config.lock().take_if(|latest| *latest == config);
        }
    }

    /// The caller holds trust.json's lock.
    pub(crate) async fn record_trust(&self, trust: &Trust) -> bool {
        let now = Reading { parts: Parts::of_trust(trust), at: SystemTime::now() };
        self.record_changes(Watched::Trust, &now).await
    }

    /// Notes that a command's own change to trust.json is on record. Any other stays to be noticed.
    pub(crate) fn note_recorded(&self, before: &Trust, after: &Trust) {
        let (before, after) = (Parts::of_trust(before), Parts::of_trust(after));
        // If this fails, the change is recorded once more, as one by hand.
        let _ = Watched::Trust.update(&self.home, &before, |known| {
            before.differences(&after).for_each(|name| known.parts.set(name, after.0.get(name)));
        });
    }

    pub(crate) fn note_reset(&self) {
        let _ = Watched::Trust
            .settle(&self.home, &Reading { parts: Parts::default(), at: SystemTime::now() });
    }

    /// Gives whether all are on record.
    async fn record_changes(&self, file: Watched, now: &Reading) -> bool {
        for run in file.changes(&self.home, now).chunk_by(|(a, _), (b, _)| a == b) {
            let actor = run[0].0.clone();
            let changed = run.iter().take(MAX_NAMES).map(|(_, name)| name.clone()).collect();
            let record = match file {
                Watched::Config => Record::Config { actor, changed },
                Watched::Policy => Record::Policy { actor, changed },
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
        files::lock(&self.home.lock_file(file.name()), Duration::ZERO)
    }
}
