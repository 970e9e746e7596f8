//! Disk space that is held back, because deleting a session takes some before it frees any.

use std::{
    fs::{self, File},
    io,
    path::Path,
};

use rustix::fs::{FallocateFlags, fallocate, fstatvfs};

const MIN_BYTES: u64 = 256 * 1024;
/// Twice what the write-ahead log usually grows to.
const MAX_BYTES: u64 = 8 * 1024 * 1024;

/// Grows the file at `path` to suit a database of this size, unless the disk is nearly full.
pub(crate) fn refill(path: &Path, database_bytes: u64) -> io::Result<()> {
    let wanted = (database_bytes / 4).next_power_of_two().clamp(MIN_BYTES, MAX_BYTES);
    if fs::metadata(path).is_ok_and(|meta| meta.len() >= wanted) {
        return Ok(());
    }
    let file: File = turnhouse_home::files::open_to_append(path)?;
    let disk = fstatvfs(&file)?;
    if disk.f_bavail.saturating_mul(disk.f_frsize) >= 4 * wanted {
        fallocate(&file, FallocateFlags::empty(), 0, wanted)?;
    }
    Ok(())
}

/// Gives whether that freed any space.
pub(crate) fn release(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|meta| meta.len() > 0) && fs::remove_file(path).is_ok()
}
