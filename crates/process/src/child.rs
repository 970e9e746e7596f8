//! The daemon's side of a child that runs under a warden.

use std::{
    io,
    os::{fd::AsRawFd, unix::process::ExitStatusExt},
    path::{Path, PathBuf},
    process::{ExitStatus, Stdio},
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    net::{
        UnixStream,
        unix::{OwnedReadHalf, OwnedWriteHalf},
    },
    process::{ChildStderr, ChildStdin, ChildStdout, Command},
    time::timeout,
};

use crate::{
    lifeline::{self, Notice, Order},
    linux,
    sandbox::Policy,
    warden,
};

/// A process that is stuck in the kernel cannot be killed, and must not hold up the daemon.
const KILL_TIMEOUT: Duration = Duration::from_secs(5);

/// All that is needed to start a child.
pub struct Program {
    pub path: PathBuf,
    /// What the program sees as its own name, if not its path.
    pub name: Option<String>,
    pub args: Vec<String>,
    pub cwd: PathBuf,
    /// The whole environment, but for `TMPDIR`: nothing is inherited.
    pub env: Vec<(String, String)>,
    /// Sends its stderr to its stdout, which keeps their order.
    pub one_output: bool,
    /// With none, the child can do all that the user can.
    pub sandbox: Option<Policy>,
    /// Its `TMPDIR`, which is made for it and removed when it has ended.
    pub scratch: PathBuf,
}

impl Program {
    /// Runs `words` unconfined. A shell finds the first word on the `PATH` of `env`, and interprets
    /// none of them.
    pub fn on_path(
        words: &[String],
        env: impl IntoIterator<Item = (String, String)>,
        scratch: PathBuf,
    ) -> Self {
        let args = ["-c", r#"exec "$@""#, "sh"].map(str::to_owned);
        Self {
            path: "/bin/sh".into(),
            name: None,
            args: [&args, words].concat(),
            cwd: "/".into(),
            env: env.into_iter().collect(),
            one_output: false,
            sandbox: None,
            scratch,
        }
    }
}

/// A name for `Program::scratch`. It is short, since a socket in it must fit the limit on such paths.
pub fn new_scratch(parent: &Path) -> PathBuf {
    parent.join(format!("{:012x}", fastrand::u64(..1 << 48)))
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
    Exited(ExitStatus),
}

/// A running process and all that it starts.
///
/// It owns the lifeline to their warden, so dropping it kills them all, as does the death of this
/// process.
pub struct Child {
    pid: u32,
    warden: tokio::process::Child,
    orders: OwnedWriteHalf,
    notices: Lines<BufReader<OwnedReadHalf>>,
    /// Set once the process itself has exited. Its descendants may run on.
    status: Option<ExitStatus>,
}

impl Child {
    /// Returns once the program is running, in its sandbox if it has one. If the sandbox cannot be
    /// set up, the program does not run.
    pub async fn spawn(program: Program) -> io::Result<(Self, Pipes)> {
        let Program { path, name, args, cwd, env, one_output, sandbox, scratch } = program;
        let (daemon_end, warden_end) = std::os::unix::net::UnixStream::pair()?;
        let mut command = Command::new(linux::own_executable()?);
        command
            .arg0("turnhouse")
            .args([warden::COMMAND, &warden_end.as_raw_fd().to_string()])
            .current_dir("/")
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        linux::start_apart(command.as_std_mut(), Some(warden_end.as_raw_fd()));
        let mut warden = command.spawn()?;
        drop(warden_end);
        let pipes = (warden.stdin.take(), warden.stdout.take(), warden.stderr.take());

        daemon_end.set_nonblocking(true)?;
        let (notices, mut orders) = UnixStream::from_std(daemon_end)?.into_split();
        let landlock_abi = linux::landlock_abi();
        let order =
            Order { path, name, args, cwd, env, one_output, sandbox, landlock_abi, scratch };
        orders.write_all(&lifeline::line(&order)?).await?;
        let mut notices = BufReader::new(notices).lines();
        match (next_notice(&mut notices).await, pipes) {
            (Some(Notice::Started { pid }), (Some(stdin), Some(stdout), Some(stderr))) => Ok((
                Self { pid, warden, orders, notices, status: None },
                Pipes { stdin, stdout, stderr },
            )),
            (Some(Notice::NotStarted { reason }), _) => Err(io::Error::other(reason)),
            _ => Err(io::Error::other("its warden ended first")),
        }
    }

    pub fn pid(&self) -> u32 {
        self.pid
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
        let _ = self.orders.write_all(b"T").await;
        if timeout(grace, self.all_gone()).await.is_err() {
            let _ = self.orders.shutdown().await;
            let _ = timeout(KILL_TIMEOUT, self.all_gone()).await;
        }
        self.status
    }

    async fn all_gone(&mut self) {
        self.wait().await;
        let _ = self.warden.wait().await;
    }
}

async fn next_notice(notices: &mut Lines<BufReader<OwnedReadHalf>>) -> Option<Notice> {
    serde_json::from_str(&notices.next_line().await.ok()??).ok()
}
