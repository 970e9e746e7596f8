use std::{
    io,
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Command, Stdio},
};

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
    #[expect(unsafe_code, reason = "std has no stable way to start a child in a new session")]
    // SAFETY: setsid is async-signal-safe, and the closure neither allocates nor takes a lock.
    unsafe {
        command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?));
    }
    command.spawn()
}
