//! The daemon's side of a child that runs under a warden.

use std::{
    io,
    os::unix::process::ExitStatusExt,
    process::ExitStatus,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    net::{
        UnixStream,
        unix::{OwnedReadHalf, OwnedWriteHalf},
    },
    process::{ChildStderr, ChildStdin, ChildStdout},
    time::timeout,
};

use crate::{
    dial::Dial,
    lifeline::{self, Notice, Order, Start},
    limits::Exceeded,
    linux,
    program::Program,
    spare::IdleWarden,
};

/// A process that is stuck in the kernel cannot be killed, and must not hold up the daemon.
const KILL_TIMEOUT: Duration = Duration::from_secs(5);

/// Only trying tells, and a warden that has tried in vain cannot go back.
static MAY_HAVE_NAMESPACES: AtomicBool = AtomicBool::new(true);

/// Whether children get the [`shared_memory`](crate::sandbox::Policy::shared_memory) that they ask
/// for. It is known once one has asked.
pub fn has_private_devices() -> bool {
    MAY_HAVE_NAMESPACES.load(Ordering::Relaxed)
}

/// The daemon's ends of a child's stdio.
pub struct Pipes {
    pub stdin: ChildStdin,
    pub stdout: ChildStdout,
    pub stderr: ChildStderr,
}

/// What happened to a child.
pub enum Report {
    /// The sandbox refused something. Refusals of files are not among these: the kernel does not
    /// tell an unprivileged process of them.
    Denied(String),
    Dial(Dial),
    /// It is being killed, with all of its descendants.
    Exceeded(Exceeded),
    Exited(ExitStatus),
}

/// A way to give a child's warden orders, which does not keep the child alive.
#[derive(Clone)]
pub struct Control(Weak<OwnedWriteHalf>);

/// Lets the child go on when it is dropped.
pub struct Paused(Control);

impl Control {
    /// Stops the child's process group, so that it notices no wait.
    pub fn pause(&self) -> Paused {
        self.send(&Order::Pause);
        Paused(self.clone())
    }

    /// Orders are short, and the warden has a thread that only reads them, so there is always room.
    pub(crate) fn send(&self, order: &Order) {
        if let (Some(orders), Ok(line)) = (self.0.upgrade(), lifeline::line(order)) {
            let stream: &UnixStream = (*orders).as_ref();
            let _ = rustix::net::send(stream, &line, rustix::net::SendFlags::NOSIGNAL);
        }
    }
}

impl Drop for Paused {
    fn drop(&mut self) {
        self.0.send(&Order::Resume);
    }
}

/// A running process and all that it starts.
///
/// It owns the lifeline to their warden, so dropping it kills them all, as does the death of this
/// process.
pub struct Child {
    pid: u32,
    /// None once the warden has been told to kill.
    orders: Option<Arc<OwnedWriteHalf>>,
    notices: Lines<BufReader<OwnedReadHalf>>,
    /// Set once the process itself has exited. Its descendants may run on.
    status: Option<ExitStatus>,
}

impl Child {
    /// Returns once the program is running, in its sandbox if it has one. If the sandbox cannot be
    /// set up, the program does not run.
    pub async fn spawn(program: Program) -> io::Result<(Self, Pipes)> {
        Self::spawn_under(None, program).await
    }

    pub(crate) async fn spawn_under(
        mut spare: Option<IdleWarden>,
        program: Program,
    ) -> io::Result<(Self, Pipes)> {
        loop {
            let warden = spare.take().map_or_else(IdleWarden::start, Ok)?;
            match Self::try_spawn(warden, &program).await? {
                Some(started) => return Ok(started),
                None => MAY_HAVE_NAMESPACES.store(false, Ordering::Relaxed),
            }
        }
    }

    /// None if the warden has found that it can have no namespaces.
    async fn try_spawn(idle: IdleWarden, program: &Program) -> io::Result<Option<(Self, Pipes)>> {
        let IdleWarden { process: mut warden, lifeline } = idle;
        let pipes = (warden.stdin.take(), warden.stdout.take(), warden.stderr.take());
        // What is left of its exit after its last notice takes milliseconds, and nobody waits for that.
        tokio::spawn(async move { warden.wait().await });
        let (notices, mut orders) = lifeline.into_split();
        let start = Start {
            program,
            landlock_abi: linux::landlock_abi(),
            tries_namespaces: has_private_devices(),
        };
        orders.write_all(&lifeline::line(&start)?).await?;
        let mut notices = BufReader::new(notices).lines();
        match (next_notice(&mut notices).await, pipes) {
            (Some(Notice::Started { pid }), (Some(stdin), Some(stdout), Some(stderr))) => {
                let child = Self { pid, orders: Some(orders.into()), notices, status: None };
                Ok(Some((child, Pipes { stdin, stdout, stderr })))
            }
            (Some(Notice::NoNamespaces), _) => Ok(None),
            (Some(Notice::NotStarted { reason }), _) => Err(io::Error::other(reason)),
            _ => Err(io::Error::other("its warden ended first")),
        }
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    pub fn control(&self) -> Control {
        Control(self.orders.as_ref().map(Arc::downgrade).unwrap_or_default())
    }

    /// Waits for the next thing to happen. Once the process has exited, this says so every time.
    /// Cancel safe.
    pub async fn report(&mut self) -> Report {
        loop {
            if let Some(status) = self.status {
                return Report::Exited(status);
            }
            match next_notice(&mut self.notices).await {
                Some(Notice::Denied { what }) => return Report::Denied(what),
                Some(Notice::Dial { id, to, from }) => {
                    return Report::Dial(Dial::new(id, to, from, self.control()));
                }
                Some(Notice::Exceeded(limit)) => return Report::Exceeded(limit),
                Some(Notice::Exited { wait_status }) => {
                    self.status = Some(ExitStatus::from_raw(wait_status))
                }
                _ => {
                    // Someone killed the warden. Its child dies with it; the group is up to us.
                    if let Some(group) = Pid::from_raw(self.pid.cast_signed()) {
                        let _ = kill_process_group(group, Signal::KILL);
                    }
                    self.status = Some(ExitStatus::from_raw(Signal::KILL.as_raw()));
                }
            }
        }
    }

    /// Waits for the process to exit, and skips other reports. Cancel safe.
    pub async fn wait(&mut self) -> ExitStatus {
        loop {
            if let Report::Exited(status) = self.report().await {
                return status;
            }
        }
    }

    /// Sends the process group SIGTERM, kills every descendant that is left after `grace`, and
    /// returns when all are gone.
    pub async fn terminate(mut self, grace: Duration) -> Option<ExitStatus> {
        self.control().send(&Order::Terminate);
        if timeout(grace, self.all_gone()).await.is_err() {
            self.orders = None;
            let _ = timeout(KILL_TIMEOUT, self.all_gone()).await;
        }
        self.status
    }

    async fn all_gone(&mut self) {
        self.wait().await;
        while next_notice(&mut self.notices).await.is_some() {}
    }
}

async fn next_notice(notices: &mut Lines<BufReader<OwnedReadHalf>>) -> Option<Notice> {
    serde_json::from_str(&notices.next_line().await.ok()??).ok()
}
