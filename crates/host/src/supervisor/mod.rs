//! Starts, watches, restarts and stops sidecars' processes.
//!
//! From the top:
//!
//! - `registry` finds the supervisor for an extension, after checking trust.
//! - `task` is that supervisor, which decides when a process starts and is replaced.
//! - `spawn` starts a process and shakes hands with it.
//! - `monitor` owns the child until it has ended.
//! - `process` is what callers hold of a running process.

pub(crate) mod activity;
pub(crate) mod backoff;
pub(crate) mod capacity;
mod monitor;
pub(crate) mod process;
pub(crate) mod registry;
pub(crate) mod scope;
mod shares;
pub(crate) mod spawn;
pub(crate) mod task;
