//! Children of the command line, which have no warden.

use std::{
    ffi::OsStr,
    io,
    path::PathBuf,
    process::{Command, ExitStatus, Stdio},
};

use crate::sys;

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
    sys::start_apart(&mut command, None);
    command.spawn()
}

/// Runs one of the user's own programs, such as git, which may ask on the terminal.
pub fn run_in_foreground(program: &str, args: &[&OsStr]) -> io::Result<ExitStatus> {
    Command::new(program).args(args).stdout(io::stderr()).status()
}
