//! What each turn changed in a folder, and putting it back. It knows nothing of tools or of git's data.
//!
//! A *change* is a path's [`State`] before and after. Contents are kept once, by their digest, in one
//! SQLite file. A change comes to be recorded in one of two ways:
//!
//! - A file tool knows what it is about to do, and [records](Undo::record) that first.
//! - A command could do anything. So its folder is compared with a `tree` of what was last seen there,
//!   before it starts and after it ends. What differs in between is the command's: see `watch`.
//!
//! `rewind` walks a path's changes back from its present state, and stops at the first that someone
//! else has built on. It removes nothing that it has no copy of, so it can be undone in turn.
//!
//! `seen` follows the same changes, to tell whether a session knows what a file holds now.

mod changes;
mod db;
mod moves;
mod place;
mod prune;
mod rewind;
mod scan;
mod seen;
mod state;
mod tree;
mod watch;

use std::{
    collections::VecDeque,
    io,
    num::{NonZeroU16, NonZeroU64},
    path::PathBuf,
};

pub use changes::{Changes, NetChange};
use parking_lot::Mutex;
pub use place::{Draft, Image, LostTrait, Place};
pub use rewind::{Obstacle, Restored, Rewound};
pub use scan::Scope;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use state::{Digest, Gap, Kind, State};
pub use watch::Watch;

/// The changes of all of a home's sessions. Several processes may share one. Every method blocks.
///
/// Nothing is opened, or created, before it is first needed.
pub struct Undo {
    db: db::Database,
    folder: PathBuf,
    limits: Mutex<UndoLimits>,
    /// Those that were scanned last, newest first.
    trees: Mutex<VecDeque<tree::Tree>>,
}

/// Whose a change is. A child agent's are those of the turn that a client started.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Author {
    pub session_id: String,
    pub turn_id: String,
}

/// `[undo]` in the config.
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct UndoLimits {
    pub enabled: bool,
    max_bytes: NonZeroU64,
    max_file_bytes: NonZeroU64,
    max_days: NonZeroU16,
}

#[derive(Debug, thiserror::Error)]
pub enum UndoError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("undo.db: {0}")]
    Database(#[from] rusqlite::Error),
    #[error("its copy in undo.db is damaged")]
    DamagedCopy,
}

type Result<T> = std::result::Result<T, UndoError>;

impl Default for UndoLimits {
    fn default() -> Self {
        Self {
            enabled: true,
            max_bytes: const { NonZeroU64::new(1 << 30).unwrap() },
            max_file_bytes: const { NonZeroU64::new(16 << 20).unwrap() },
            max_days: const { NonZeroU16::new(30).unwrap() },
        }
    }
}

impl UndoLimits {
    /// A change to one file has to fit with both of its sides, beside a folder's tree.
    pub fn max_file_bytes(&self) -> u64 {
        self.max_file_bytes.get().min(self.max_bytes.get() / 4)
    }
}

impl Undo {
    pub fn new(folder: PathBuf, limits: UndoLimits) -> Self {
        let db = db::Database::new(folder.join("undo.db"));
        Self { db, folder, limits: limits.into(), trees: Mutex::default() }
    }

    /// Whether anything has been recorded in this home.
    pub fn is_in_use(&self) -> bool {
        self.db.exists()
    }

    pub fn limits(&self) -> UndoLimits {
        *self.limits.lock()
    }

    pub fn set_limits(&self, limits: UndoLimits) {
        *self.limits.lock() = limits;
    }
}
