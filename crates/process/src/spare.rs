//! Wardens that have no child yet.

use std::{
    io,
    os::fd::AsRawFd,
    process::Stdio,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::{net::UnixStream, process::Command};

use crate::{
    child::{Child, Pipes},
    linux,
    program::Program,
    warden,
};

/// It waits for its first order, and ends if it is dropped.
pub(crate) struct IdleWarden {
    pub(crate) process: tokio::process::Child,
    pub(crate) lifeline: UnixStream,
}

/// A warden that is started ahead of need, since loading this binary takes longer than most commands do.
/// There is at most one, for as long as anybody holds this.
pub struct SpareWarden(Mutex<Option<IdleWarden>>);

impl IdleWarden {
    pub(crate) fn start() -> io::Result<Self> {
        let (daemon_end, warden_end) = std::os::unix::net::UnixStream::pair()?;
        let mut command = Command::new(linux::own_executable());
        command
            .arg0("turnhouse")
            .args([warden::COMMAND, &warden_end.as_raw_fd().to_string()])
            .current_dir("/")
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        linux::start_apart(command.as_std_mut(), Some(warden_end.as_raw_fd()));
        daemon_end.set_nonblocking(true)?;
        Ok(Self { process: command.spawn()?, lifeline: UnixStream::from_std(daemon_end)? })
    }
}

impl SpareWarden {
    pub fn shared() -> Arc<Self> {
        static SHARED: Mutex<Weak<SpareWarden>> = Mutex::new(Weak::new());
        let mut shared = SHARED.lock();
        let spare = shared.upgrade().unwrap_or_else(|| Arc::new(Self(Mutex::default())));
        *shared = Arc::downgrade(&spare);
        spare
    }

    /// As [`Child::spawn`].
    pub async fn spawn(&self, program: Program) -> io::Result<(Child, Pipes)> {
        let spare = self
            .0
            .lock()
            .take()
            .and_then(|mut it| matches!(it.process.try_wait(), Ok(None)).then_some(it));
        Child::spawn_under(spare, program).await
    }

    /// Starts one, unless there is one. If that fails, the next `spawn` finds out why.
    pub fn refill(&self) {
        if let Some(mut spare) = self.0.try_lock().filter(|spare| spare.is_none()) {
            *spare = IdleWarden::start().ok();
        }
    }
}
