//! What `/proc` tells of this process and of others.

use std::{fs, os::unix::fs::MetadataExt, path::PathBuf};

use rustix::process::Pid;

/// A path that starts this very program, even after an upgrade has replaced its file. So a daemon
/// never starts a bundled sidecar of another version.
pub fn own_executable() -> PathBuf {
    "/proc/self/exe".into()
}

/// The working folder of another process, if this one may see it.
pub fn working_folder_of(pid: u32) -> Option<PathBuf> {
    fs::read_link(format!("/proc/{pid}/cwd")).ok()
}

/// Whether the file that a process was started from has since been replaced, as by an upgrade.
pub fn is_program_replaced(pid: u32) -> bool {
    fs::metadata(format!("/proc/{pid}/exe")).is_ok_and(|running| running.nlink() == 0)
}

/// The processes whose parent is this one, adopted orphans included.
pub(crate) fn own_children() -> impl Iterator<Item = Pid> {
    let own_pid = Some(std::process::id().cast_signed());
    processes().filter(move |pid| parent_of(*pid) == own_pid).filter_map(Pid::from_raw)
}

pub(super) fn processes() -> impl Iterator<Item = i32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// None if there is no such process or thread.
pub(super) fn parent_of(pid: i32) -> Option<i32> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The name before this may hold any bytes, brackets too.
    let after_name = stat.rsplit(|byte| *byte == b')').next()?;
    str::from_utf8(after_name).ok()?.split_whitespace().nth(1)?.parse().ok()
}
