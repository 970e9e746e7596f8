use std::{io, os::unix::fs::MetadataExt, path::PathBuf};

/// This very program. On Linux it stays so after an upgrade has replaced the file, so a daemon
/// never starts a bundled sidecar of another version.
pub fn own_executable() -> io::Result<PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() }
}

/// The working folder of another process, where the platform tells it.
pub fn working_folder_of(pid: u32) -> Option<PathBuf> {
    std::fs::read_link(format!("/proc/{pid}/cwd")).ok()
}

/// Whether the file that a process was started from has since been replaced, as by an upgrade.
pub fn is_program_replaced(pid: u32) -> bool {
    std::fs::metadata(format!("/proc/{pid}/exe")).is_ok_and(|running| running.nlink() == 0)
}
