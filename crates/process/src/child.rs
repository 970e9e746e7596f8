use std::{
    ffi::OsString,
    io,
    path::PathBuf,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{ChildStderr, ChildStdin, ChildStdout, Command};

pub struct Program {
    pub path: PathBuf,
    /// What the program sees as its own name, if not its path.
    pub name: Option<OsString>,
    pub args: Vec<OsString>,
    pub cwd: PathBuf,
    /// The whole environment: nothing is inherited.
    pub env: Vec<(OsString, OsString)>,
}

pub struct Pipes {
    pub stdin: ChildStdin,
    pub stdout: ChildStdout,
    pub stderr: ChildStderr,
}

/// A process in a group of its own. Dropping it kills the group.
pub struct Child {
    process: tokio::process::Child,
    group: Pid,
}

impl Child {
    pub fn spawn(program: &Program) -> io::Result<(Self, Pipes)> {
        let mut command = Command::new(&program.path);
        if let Some(name) = &program.name {
            command.arg0(name);
        }
        let mut process = command
            .args(&program.args)
            .current_dir(&program.cwd)
            .env_clear()
            .envs(program.env.iter().map(|(name, value)| (name, value)))
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        let group = process.id().and_then(|pid| Pid::from_raw(pid.cast_signed()));
        match (group, process.stdin.take(), process.stdout.take(), process.stderr.take()) {
            (Some(group), Some(stdin), Some(stdout), Some(stderr)) => {
                Ok((Self { process, group }, Pipes { stdin, stdout, stderr }))
            }
            _ => Err(io::Error::other("the child has no pipes")),
        }
    }

    pub fn pid(&self) -> u32 {
        self.group.as_raw_pid().cast_unsigned()
    }

    /// Cancel safe.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.process.wait().await
    }

    /// Asks the group to end, and kills it after `grace`.
    pub async fn terminate(mut self, grace: Duration) -> io::Result<ExitStatus> {
        self.signal(Signal::TERM);
        if tokio::time::timeout(grace, self.wait()).await.is_err() {
            self.signal(Signal::KILL);
        }
        self.wait().await
    }

    fn signal(&self, signal: Signal) {
        // It fails only when the group is already empty.
        let _ = kill_process_group(self.group, signal);
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
    }
}
