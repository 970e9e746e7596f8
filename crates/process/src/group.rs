//! A child that leads a process group, so that it and its helpers can be ended together.

use std::{io, process::Output};

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};

/// A child with no warden, which a terminal's Ctrl-C does not reach. If it is dropped before the child has ended, the
/// whole group is killed.
pub struct Group {
    leader: Child,
    guard: KillOnDrop,
}

struct KillOnDrop(Option<Pid>);

impl Group {
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        let leader = command.process_group(0).spawn()?;
        let guard = KillOnDrop(leader.id().and_then(|id| Pid::from_raw(id.cast_signed())));
        Ok(Self { leader, guard })
    }

    pub fn take_pipes(&mut self) -> (Option<ChildStdin>, Option<ChildStdout>) {
        (self.leader.stdin.take(), self.leader.stdout.take())
    }

    /// A helper that outlives the leader is left running, such as the one that caches git's logins.
    pub async fn wait_with_output(self) -> io::Result<Output> {
        let Self { leader, mut guard } = self;
        let output = leader.wait_with_output().await?;
        guard.0 = None;
        Ok(output)
    }
}

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        if let Some(leader) = self.0 {
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncReadExt;

    use super::*;

    #[tokio::test]
    async fn dropping_it_ends_the_helpers_too() {
        let mut command = crate::command_within("sh");
        command.args(["-c", "sleep 1000 & echo; wait"]);
        let mut group = Group::spawn(&mut command).unwrap();
        let mut stdout = group.take_pipes().1.unwrap();
        assert_eq!(stdout.read_u8().await.unwrap(), b'\n');
        drop(group);
        // The pipe ends only once `sleep` has let go of it.
        assert_eq!(stdout.read(&mut [0]).await.unwrap(), 0);
    }
}
