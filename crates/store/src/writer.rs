//! The one connection that writes. Whatever is waiting shares one transaction and one sync.

use std::{fs::File, sync::Arc, time::Duration};

use rusqlite::{Connection, TransactionBehavior};
use tokio::sync::mpsc;
use tracing::debug_span;
use turnhouse_gate::audit::{Mirror, MirrorUpdate};
use turnhouse_home::{Durability, Home};

use crate::{
    Opener, Result, StoreError, audit,
    queue::{Chore, Job, Write},
    readers::Readers,
    reserve, salvage,
    schema::{self, LOCK_TIMEOUT},
};

/// The side of the store that belongs to the thread which commits. It blocks.
///
/// Dropping it closes the store, which leaves all of the data in `sessions.db` itself.
pub struct Writer {
    jobs: mpsc::Receiver<Job>,
    chores: Vec<Chore>,
    /// Or why nothing more can be written.
    database: Result<Database>,
    readers: Arc<Readers>,
    home: Home,
    /// False for a visitor, and after a rebuild that failed.
    may_rebuild: bool,
    /// Set while the write-ahead log may hold text that has been deleted.
    is_scrub_due: bool,
}

/// The writes that go in the next commit.
pub struct Batch(Vec<Write>);

struct Database {
    connection: Connection,
    /// SQLite would sync this with `fsync`, which also waits for the file's times and so takes twice
    /// as long as `fdatasync`. It keeps no lock on this file, so a second descriptor is safe.
    wal: File,
    is_unsynced: bool,
}

impl Writer {
    pub(crate) fn open(
        home: &Home,
        opener: Opener,
        jobs: mpsc::Receiver<Job>,
        readers: Arc<Readers>,
    ) -> Result<Self> {
        let mut writer = Self {
            jobs,
            chores: Vec::new(),
            database: Err(StoreError::Stopped),
            readers,
            home: home.clone(),
            may_rebuild: opener == Opener::Owner,
            is_scrub_due: false,
        };
        if opener == Opener::Owner {
            salvage::remove_leftovers(home.data());
        }
        let connect = |writer: &mut Self| {
            writer.database = Ok(Database::open(home, opener)?);
            writer.readers.close().open(&home.sessions_db())
        };
        match connect(&mut writer) {
            Err(damage @ StoreError::Corrupt(_)) => writer.rebuild_after(damage, 0)?,
            // SQLite needs some space even to open it, and reports a lack of that in several ways.
            Err(StoreError::Full | StoreError::Sqlite(_)) if reserve::release(&home.reserve()) => {
                connect(&mut writer)?
            }
            connected => connected?,
        }
        Ok(writer)
    }

    /// What the store has of the audit log. None if no checkpoint has been saved yet.
    pub fn audit_mirror(&mut self) -> Result<Option<Mirror>> {
        match audit::mirror(self.connection()?) {
            Err(damage @ StoreError::Corrupt(_)) => {
                self.rebuild_after(damage, self.readers.generation())?;
                audit::mirror(self.connection()?)
            }
            mirror => mirror,
        }
    }

    /// Takes all that is queued. Call it before the audit log appends, so that a record which was
    /// queued before a write is never committed after it.
    pub fn take_queued(&mut self) -> Batch {
        let mut writes = Vec::new();
        while let Ok(job) = self.jobs.try_recv() {
            match job {
                Job::Write(write) => writes.push(write),
                Job::Chore(chore) => self.chores.push(chore),
            }
        }
        Batch(writes)
    }

    /// Commits the writes together with the audit log's `update`, and tells each caller how its own
    /// went. Gives whether the update is stored with the `awaited` durability.
    pub fn commit(
        &mut self,
        Batch(writes): Batch,
        update: &MirrorUpdate,
        awaited: Durability,
    ) -> Result<()> {
        if writes.is_empty() && update.is_empty() && awaited == Durability::Written {
            return Ok(());
        }
        let _span = debug_span!("store_commit", writes = writes.len()).entered();
        let mirror = |db: &Connection| audit::update_mirror(db, update);
        let together = self.transact(|db| {
            mirror(db)?;
            writes.iter().try_for_each(|write| (write.apply)(db))
        });
        // One write that does not fit must not fail the others.
        let mirrored = together.clone().or_else(|_| self.retry(mirror));
        let mut waiting = Vec::new();
        for Write { apply, durability, done } in writes {
            match together.clone().or_else(|_| self.retry(&apply)) {
                Ok(()) if durability == Durability::Synced => waiting.push(done),
                result => drop(done.send(result)),
            }
        }
        if waiting.is_empty() && awaited == Durability::Written {
            return mirrored;
        }
        let synced = self.sync();
        waiting.into_iter().for_each(|done| drop(done.send(synced.clone())));
        mirrored.and(synced)
    }

    /// Runs the steps of big jobs that [`take_queued`](Self::take_queued) has set aside.
    pub fn run_chores(&mut self) {
        for chore in std::mem::take(&mut self.chores) {
            chore(self);
        }
    }

    /// Whether a power cut could undo a commit.
    pub fn is_unsynced(&self) -> bool {
        self.database.as_ref().is_ok_and(|database| database.is_unsynced)
    }

    /// After a sync has failed, the kernel may have dropped what it could not write. So nothing more
    /// is written until the next start, which reads what the disk really has.
    pub fn sync(&mut self) -> Result<()> {
        let database = self.database()?;
        if std::mem::take(&mut database.is_unsynced)
            && let Err(error) = database.wal.sync_data()
        {
            self.database = Err(StoreError::Unsynced(error.into()));
        }
        self.database().map(drop)
    }

    /// Does what can wait for a quiet moment. Gives whether all of it is done.
    pub fn tidy(&mut self) -> bool {
        if self.is_scrub_due {
            self.scrub();
        }
        let Ok(Database { connection, .. }) = &self.database else { return true };
        if let Ok(bytes) = schema::used_bytes(connection) {
            // Some file systems cannot set space aside, and there the store goes without.
            let _ = reserve::refill(&self.home.reserve(), bytes);
        }
        !self.is_scrub_due
    }

    /// Runs one transaction, and again if that needs the file rebuilt.
    pub(crate) fn transact<T>(&mut self, apply: impl Fn(&Connection) -> Result<T>) -> Result<T> {
        match self.database()?.transact(&apply) {
            Err(damage @ StoreError::Corrupt(_)) => {
                self.rebuild_after(damage, self.readers.generation())?;
                self.database()?.transact(&apply)
            }
            result => result,
        }
    }

    /// As `transact`, for a change that frees space. It works on a full disk.
    pub(crate) fn transact_to_free<T>(
        &mut self,
        apply: impl Fn(&Connection) -> Result<T>,
    ) -> Result<T> {
        self.is_scrub_due = true;
        self.transact(&apply).or_else(|_| {
            reserve::release(&self.home.reserve());
            self.retry(&apply)
        })
    }

    /// Empties the write-ahead log into the database. If a reader still needs it, `tidy` tries again.
    pub(crate) fn scrub(&mut self) {
        self.is_scrub_due = self.database().is_ok_and(|database| !database.checkpoint("TRUNCATE"));
    }

    /// Rebuilds the file, unless that has been done since `generation` of it showed this damage.
    pub(crate) fn rebuild_after(&mut self, damage: StoreError, generation: u64) -> Result<()> {
        if generation < self.readers.generation() {
            return Ok(());
        }
        if !self.may_rebuild {
            return Err(damage);
        }
        self.rebuild(&[damage.finding()])
    }

    /// Replaces the file with what can be read of it.
    pub(crate) fn rebuild(&mut self, findings: &[String]) -> Result<()> {
        let path = self.home.sessions_db();
        let readers = self.readers.close();
        self.database = Err(StoreError::Stopped);
        let rebuilt = salvage::rebuild(&path, findings);
        match &rebuilt {
            Ok(old) => tracing::warn!(old = %old.display(), "rebuilt the damaged session store"),
            Err(error) => tracing::error!(%error, "cannot rebuild the damaged session store"),
        }
        self.may_rebuild = rebuilt.is_ok();
        self.database = Database::open(&self.home, Opener::Owner);
        let reopened =
            self.database.as_ref().map_err(Clone::clone).and_then(|_| readers.open(&path));
        rebuilt.and(reopened)
    }

    pub(crate) fn connection(&mut self) -> Result<&Connection> {
        Ok(&self.database()?.connection)
    }

    /// Gives a change a transaction of its own, after the one that it shared has failed.
    fn retry<T>(&mut self, apply: impl Fn(&Connection) -> Result<T>) -> Result<T> {
        let database = self.database()?;
        database.transact(&apply).or_else(|_| {
            // On a full disk, emptying the write-ahead log lets its space be used again.
            database.checkpoint("PASSIVE");
            // What a failed write took of the disk is given back, since the audit log needs some too.
            database.transact(&apply).inspect_err(|_| _ = database.checkpoint("TRUNCATE"))
        })
    }

    fn database(&mut self) -> Result<&mut Database> {
        self.database.as_mut().map_err(|error| error.clone())
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        drop(self.readers.close());
        // Closing does this too, but only if no other process has the file open.
        if self.may_rebuild {
            self.scrub();
        }
    }
}

impl Database {
    fn open(home: &Home, opener: Opener) -> Result<Self> {
        let connection = schema::open(home, opener)?;
        let wal = File::open(schema::wal_path(&home.sessions_db().canonicalize()?))?;
        // A daemon that was killed may have left commits that no client must see until they are on disk.
        if opener == Opener::Owner {
            wal.sync_data()?;
        }
        Ok(Self { connection, wal, is_unsynced: false })
    }

    fn transact<T>(&mut self, apply: impl Fn(&Connection) -> Result<T>) -> Result<T> {
        let changes_before = self.connection.total_changes();
        let transaction =
            self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let result = apply(&transaction)?;
        transaction.commit()?;
        self.is_unsynced |= self.connection.total_changes() != changes_before;
        Ok(result)
    }

    /// Waits for no reader. Gives whether all of the write-ahead log was moved.
    fn checkpoint(&self, mode: &str) -> bool {
        let _ = self.connection.busy_timeout(Duration::ZERO);
        let was_blocked =
            self.connection.pragma_update_and_check(None, "wal_checkpoint", mode, |row| row.get(0));
        let _ = self.connection.busy_timeout(LOCK_TIMEOUT);
        was_blocked == Ok(false)
    }
}
