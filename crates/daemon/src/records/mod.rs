//! The audit log and the store, opened together because one thread commits to both.

mod committer;

use std::{io, path::PathBuf, sync::Arc};

use turnhouse_gate::{
    Gate, Refusal,
    audit::{self, Head, Mirror, Role},
    trust::Trust,
};
use turnhouse_home::{Bell, Durability, Home, HomeError, Ownership};
use turnhouse_store::{Opener, Store, StoreError};

use self::committer::{Committer, Running};
use crate::config::CHECK_RULE;

#[derive(Debug, thiserror::Error)]
pub enum RecordsError {
    #[error(transparent)]
    Home(#[from] HomeError),
    #[error("cannot set up {}: {source}", path.display())]
    SetUp { path: PathBuf, source: io::Error },
}

/// Dropping it commits what is queued, puts both files on disk, and closes them.
pub struct Records {
    pub gate: Arc<Gate>,
    /// A broken store must not keep the user from revoking a grant.
    pub store: Result<Store, StoreError>,
    /// The newest audit record that the store knew of when it was opened.
    pub audit_head: Result<Option<Head>, StoreError>,
    /// Whether the last daemon ended before the audit log's own file was on disk.
    may_lack_records: bool,
    _committer: Running,
}

impl Records {
    pub fn open(
        home: &Home,
        bundled: &'static [&'static str],
        role: Role,
    ) -> Result<Self, RecordsError> {
        home.create()?;
        let set_up = |path| |source| RecordsError::SetUp { path, source };
        Trust::create_if_new(home).map_err(set_up(home.trust_file()))?;

        let (bell, rings) = Bell::new();
        let opener = if matches!(role, Role::Command) { Opener::Visitor } else { Opener::Owner };
        let (store, mut store_writer) = match Store::open(home, opener, bell.clone()) {
            Ok((store, writer)) => (Ok(store), Ok(writer)),
            Err(error) => (Err(error.clone()), Err(error)),
        };
        let mirror =
            store_writer.as_mut().map_err(|error| error.clone()).and_then(|it| it.audit_mirror());
        let audit_head = mirror.clone().map(|mirror| Some(mirror?.head().clone()));
        let mirror = mirror.ok().flatten();
        let may_lack_records =
            mirror.as_ref().is_some_and(Mirror::has_lines) && !Ownership::is_taken(home);

        let (audit_writer, log) = audit::Writer::new(home, role, mirror, bell.clone());
        let committer = Committer::new(audit_writer, store_writer.ok(), opener).start(bell, rings);
        Ok(Self {
            gate: Gate::new(home, bundled, CHECK_RULE, log).into(),
            store,
            audit_head,
            may_lack_records,
            _committer: committer.map_err(set_up(home.audit_log()))?,
        })
    }

    /// Gives the audit log back what a power cut took from its end, for a command that is about to
    /// read it. A daemon does so as it starts.
    pub async fn restore_audit_log(&self) -> Result<(), Refusal> {
        if self.may_lack_records { self.gate.flush(Durability::Synced).await } else { Ok(()) }
    }
}
