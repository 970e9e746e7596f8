//! Checking an extension's folder, and copying it, which `ext install` and `ext check` must do alike.

use std::{
    fs, io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use turnhouse_gate::trust;
use turnhouse_plugin::climbs_out;
use walkdir::WalkDir;

use super::{InstallError, Tally};

/// Refuses a folder that is past the limits, or has a link that leads out of it. `folder` is canonical.
pub(crate) fn check(folder: &Path) -> Result<(), InstallError> {
    let mut tally = Tally::default();
    for entry in WalkDir::new(folder)
        .min_depth(1)
        .into_iter()
        .filter_entry(|it| !trust::is_undigested(it.file_name()))
    {
        let entry = entry.map_err(io::Error::from)?;
        tally.add(entry.metadata().map_err(io::Error::from)?.len())?;
        let Ok(target) = fs::read_link(entry.path()) else { continue };
        let link = entry.path().strip_prefix(folder).unwrap_or(entry.path());
        // The first holds wherever the folder is put, and the second sees through other links.
        let is_written_outside = target.is_absolute()
            || climbs_out(&link.parent().unwrap_or(link).join(target).to_string_lossy());
        if is_written_outside
            || entry.path().canonicalize().is_ok_and(|real| !real.starts_with(folder))
        {
            return Err(InstallError::Outside(link.to_owned()));
        }
    }
    Ok(())
}

/// Copies the files that a grant's digest covers, and none of the paths in `private`. A link is
/// copied as a link.
pub(crate) fn copy(from: &Path, to: &Path, private: &[PathBuf]) -> io::Result<()> {
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let source = entry.path();
        let target = to.join(entry.file_name());
        let kind = entry.file_type()?;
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
