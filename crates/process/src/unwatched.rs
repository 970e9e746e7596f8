//! Children that have no warden of their own.

use std::{
    ffi::OsStr,
    io,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Command, ExitStatus, Stdio},
};

use tokio::process::{ChildStdin, ChildStdout};

use crate::linux;

/// Starts this program again, free of the caller's terminal and folder, to outlive the caller.
/// Only its stderr is a pipe, which tells why it failed to start.
pub fn spawn_detached(
    args: &[&str],
    variables: &[(&str, PathBuf)],
) -> io::Result<std::process::Child> {
    let mut command = Command::new(std::env::current_exe()?);
    command
        .args(args)
        .envs(variables.iter().map(|(name, value)| (name, value)))
        .current_dir("/")
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::piped());
    linux::start_apart(&mut command, None);
    command.spawn()
}

/// Replaces this process with `program`, which keeps its pid, arguments and environment. Returns
/// only if that fails.
pub fn become_program(program: &Path) -> io::Error {
    Command::new(program).args(std::env::args_os().skip(1)).exec()
}

/// For a sidecar to start a program, which shares its sandbox, warden, environment and stderr.
pub fn spawn_within(
    program: &Path,
    args: &[String],
) -> io::Result<(tokio::process::Child, ChildStdin, ChildStdout)> {
    let mut command = tokio::process::Command::new(program);
    command.args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn()?;
    let (stdin, stdout) =
        child.stdin.take().zip(child.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
    Ok((child, stdin, stdout))
}

/// Runs one of the user's own programs, such as git, which may ask on the terminal.
pub fn run_in_foreground(program: &str, args: &[&OsStr]) -> io::Result<ExitStatus> {
    Command::new(program).args(args).stdout(io::stderr()).status()
}
