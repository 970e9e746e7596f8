//! The side of the log that belongs to the thread which commits.

use std::{io, sync::Arc};

use tokio::sync::{mpsc, oneshot};
use turnhouse_home::{Bell, Durability, Home};

use super::{
    chain::Chain,
    head::Checkpoint,
    intents::{OpenIntents, Recovery},
    log::Log,
    mirror::{Mirror, MirrorUpdate},
    record::Record,
};

/// Which kind of process is appending to the log.
#[derive(Clone, Copy, Debug)]
pub enum Role {
    /// Rotates the log, and closes the intents that the daemon before it left open.
    Daemon { rotate_bytes: u64 },
    /// A `trust` command, perhaps beside a running daemon.
    Command,
}

pub(super) type WriteResult = Result<(), Arc<io::Error>>;

/// One item of the queue. With no record it is a flush.
pub(super) struct QueuedRecord {
    pub(super) record: Option<Record>,
    pub(super) durability: Durability,
    pub(super) done: oneshot::Sender<WriteResult>,
}

/// Appends the records that its [`Log`] has queued. It blocks.
///
/// A record is on disk in either of two ways: the file has been synced, or the store's [`Mirror`] of
/// its line has. The second lets a turn's events and its records share one sync.
pub struct Writer {
    queue: mpsc::Receiver<QueuedRecord>,
    chain: Chain,
    intents: OpenIntents,
    /// The callers whose records have been appended, and who wait for the disk.
    waiting: Vec<oneshot::Sender<WriteResult>>,
}

impl Writer {
    /// `bell` is rung when a commit is wanted. `mirror` is what the store has of the log.
    pub fn new(home: &Home, role: Role, mirror: Option<Mirror>, bell: Bell) -> (Self, Log) {
        let (log, queue) = Log::new(bell);
        let settled = mirror.as_ref().map_or(0, |mirror| mirror.checkpoint.settled);
        let (rotate_bytes, recovery) = match role {
            Role::Daemon { rotate_bytes } => (Some(rotate_bytes), Recovery::Due(settled)),
            Role::Command => (None, Recovery::LeftToDaemon(settled)),
        };
        let chain = Chain::new(home.clone(), mirror, rotate_bytes);
        (Self { queue, chain, intents: OpenIntents::new(recovery), waiting: Vec::new() }, log)
    }

    /// A log for a home that has no store. A thread of its own writes it, until it is dropped.
    pub fn spawn_alone(home: &Home, role: Role) -> io::Result<Log> {
        let (bell, rings) = Bell::new();
        let (mut writer, log) = Self::new(home, role, None, bell);
        std::thread::Builder::new().name("commit".into()).spawn(move || {
            for () in rings {
                writer.append_queued();
                writer.sync();
            }
        })?;
        Ok(log)
    }

    /// Appends all that is queued with one write, and answers those who do not wait for the disk.
    pub fn append_queued(&mut self) {
        let mut batch = Vec::from_iter(std::iter::from_fn(|| self.queue.try_recv().ok()));
        if batch.is_empty() {
            return;
        }
        let records = batch.iter_mut().filter_map(|entry| entry.record.take()).collect();
        let result = reported(self.intents.append(self.chain.open(), records));
        for QueuedRecord { durability, done, .. } in batch {
            if result.is_ok() && durability == Durability::Synced {
                self.waiting.push(done);
            } else {
                let _ = done.send(result.clone());
            }
        }
    }

    /// What the records that were appended last are waiting for.
    pub fn awaited(&self) -> Durability {
        if self.waiting.is_empty() { Durability::Written } else { Durability::Synced }
    }

    /// What the store's mirror lacks. Say how storing it went with [`mirrored`](Self::mirrored).
    pub fn take_update(&mut self) -> MirrorUpdate {
        let (synced, lines) = self.chain.take_unmirrored();
        let checkpoint = synced
            .map(|head| Checkpoint { settled: self.intents.settled(head.seq).min(head.seq), head });
        MirrorUpdate { checkpoint, lines, last_seq: self.chain.head().seq }
    }

    /// Whether the update was stored as durably as was [`awaited`](Self::awaited). If not, the file is
    /// synced in its place.
    pub fn mirrored(&mut self, is_stored: bool) {
        if is_stored {
            self.answer(&Ok(()));
        } else {
            self.sync();
            self.chain.restart_mirror();
        }
    }

    /// Puts the file itself on disk, so that the next update can empty the mirror.
    pub fn sync(&mut self) {
        let result = reported(self.chain.sync());
        self.answer(&result);
    }

    fn answer(&mut self, result: &WriteResult) {
        for done in self.waiting.drain(..) {
            let _ = done.send(result.clone());
        }
    }
}

fn reported(result: io::Result<()>) -> WriteResult {
    result
        .inspect_err(|error| tracing::error!(%error, "cannot write the audit log"))
        .map_err(Arc::new)
}
