//! Children that have no warden of their own.

use std::{
    ffi::OsStr,
    io,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Command, ExitStatus, Stdio},
};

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

/// For a sidecar to start a program, which shares its sandbox and its warden, or a worker to start git. Its stdin
/// and stdout are pipes, and dropping it kills it.
pub fn command_within(program: impl AsRef<OsStr>) -> tokio::process::Command {
    let mut command = tokio::process::Command::new(program);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
    command
}

/// Runs one of the user's own programs, such as git, which may ask on the terminal.
pub fn run_in_foreground(program: &str, args: &[&OsStr]) -> io::Result<ExitStatus> {
    Command::new(program).args(args).stdout(io::stderr()).status()
}
