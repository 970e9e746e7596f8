//! Copying an extension's folder, which `ext install` and `ext check` must do alike.

use std::{
    fs, io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use turnhouse_gate::trust;

/// Copies the files that a grant's digest covers, and none of the paths in `private`. A link is
/// copied as a link.
pub(crate) fn copy(from: &Path, to: &Path, private: &[PathBuf]) -> io::Result<()> {
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (source, target, kind) = (entry.path(), to.join(entry.file_name()), entry.file_type()?);
        if trust::is_undigested(&entry.file_name()) || private.contains(&source) {
            continue;
        }
        if kind.is_dir() {
            turnhouse_home::files::create_folder(&target)?;
            copy(&source, &target, private)?;
        } else if kind.is_symlink() {
            symlink(fs::read_link(&source)?, &target)?;
        } else if kind.is_file() {
            fs::copy(&source, &target)?;
        }
    }
    Ok(())
}
