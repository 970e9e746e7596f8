//! Children's temporary folders.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

/// A name for `Program::scratch`. It is short, since a socket in it must fit the limit on such paths.
pub fn new_scratch(parent: &Path) -> PathBuf {
    parent.join(format!("{:012x}", fastrand::u64(..1 << 48)))
}

/// Removes it even if a child has left read-only folders in it, as Go and Bazel do.
pub fn remove_scratch(folder: &Path) -> io::Result<()> {
    fs::remove_dir_all(folder).or_else(|_| {
        let mut locked = vec![folder.to_owned()];
        while let Some(folder) = locked.pop() {
            fs::set_permissions(&folder, Permissions::from_mode(0o700))?;
            let entries = fs::read_dir(folder)?.flatten();
            let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
            locked.extend(folders.map(|entry| entry.path()));
        }
        fs::remove_dir_all(folder)
    })
}
