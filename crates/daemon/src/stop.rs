use std::path::PathBuf;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

/// Whether the daemon has been asked to end, and how.
#[derive(Default)]
pub(crate) struct StopRequest {
    /// New turns are refused from here on.
    pub(crate) asked: CancellationToken,
    /// Turns have only `drain_ms` from here on, and nothing takes the daemon's place.
    pub(crate) hurried: CancellationToken,
    successor: Mutex<Option<PathBuf>>,
}

impl StopRequest {
    pub(crate) fn shut_down(&self) {
        self.hurried.cancel();
        self.asked.cancel();
    }

    /// Lets every turn end, however long that takes, and then has the process become `program`.
    pub(crate) fn restart_as(&self, program: PathBuf) {
        *self.successor.lock() = Some(program);
        self.asked.cancel();
    }

    /// None if a shutdown has overtaken the restart.
    pub(crate) fn successor(&self) -> Option<PathBuf> {
        self.successor.lock().clone().filter(|_| !self.hurried.is_cancelled())
    }
}
