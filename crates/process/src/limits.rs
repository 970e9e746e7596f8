//! Limits on a child and all of its descendants together.
//!
//! The warden counts them from `/proc`. No resource limit of the kernel's would do: `RLIMIT_NPROC`
//! counts all of the user's processes, and `RLIMIT_AS` breaks Node and Java.

use std::{
    num::{NonZeroU32, NonZeroU64},
    thread,
    time::Duration,
};

use serde::{Deserialize, Serialize};

use crate::linux::{self, Descendants};

const DEFAULT_PROCESSES: u64 = 1024;
/// About the fastest that a tree grows, in a second.
const FASTEST_BYTES: f64 = 4e9;
const FASTEST_FORKS: f64 = 5e3;
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);

/// What is not set has a default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    pub memory_bytes: Option<NonZeroU64>,
    pub max_processes: Option<NonZeroU32>,
}

/// The limit for which a tree was killed.
#[derive(Clone, Copy, Debug, thiserror::Error, Serialize, Deserialize)]
pub enum Exceeded {
    #[error("it passed its limit memory_bytes = {0}")]
    Memory(u64),
    #[error("it passed its limit max_processes = {0}")]
    Processes(u64),
}

impl Limits {
    /// By default three quarters of the machine's.
    pub fn memory(&self) -> u64 {
        self.memory_bytes.map_or_else(|| linux::machine_memory() / 4 * 3, NonZeroU64::get)
    }

    pub fn processes(&self) -> u64 {
        self.max_processes.map_or(DEFAULT_PROCESSES, |count| count.get().into())
    }

    /// Blocks until this process's descendants pass a limit. The nearer they are to one, the more
    /// often it looks.
    pub(crate) fn watch(&self) -> Exceeded {
        let (max_bytes, max_processes) = (self.memory(), self.processes());
        let mut tree = Descendants::default();
        let (mut bytes, mut processes) = (0, 0);
        loop {
            let to_fill = (max_bytes - bytes) as f64 / FASTEST_BYTES;
            let to_fork = (max_processes - processes) as f64 / FASTEST_FORKS;
            thread::sleep(Duration::from_secs_f64(to_fill.min(to_fork)).max(SHORTEST_PAUSE));
            processes = tree.count();
            if processes > max_processes {
                return Exceeded::Processes(max_processes);
            }
            bytes = tree.resident_bytes();
            // That is quick to find, but counts a page once for each fork that shares it.
            if bytes > max_bytes {
                bytes = tree.proportional_bytes();
            }
            if bytes > max_bytes {
                return Exceeded::Memory(max_bytes);
            }
        }
    }
}
