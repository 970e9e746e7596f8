//! The link from `extensions/ID` to the version that is in use.
//!
//! An update has two things to change, the grant and that link, and may be cut off between them. So the
//! grant alone decides: it is written first, and whoever next needs the extension moves the link.

use std::{
    fs, io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use turnhouse_gate::trust::Grant;
use turnhouse_home::{Home, files};

/// Where the extension's entry leads. None if it is a folder itself, or missing.
pub fn current(home: &Home, id: &str) -> Option<PathBuf> {
    fs::read_link(home.extensions().join(id)).ok()
}

/// Finishes an update or a rollback to `grant`. A link that the user has pointed elsewhere is left alone.
pub fn settle(home: &Home, id: &str, grant: &Grant) -> io::Result<()> {
    // A link with a whole path leads nowhere once its home has been restored in another place.
    if let Some(link) = grant.link.as_ref().filter(|_| !home.extension(id).exists())
        && current(home, id).as_ref() == Some(link)
        && let Ok(folder) = kept_at(home, id, link).canonicalize()
    {
        return point(home, id, &folder);
    }
    let replaced = grant.previous.as_ref().and_then(|previous| previous.link.as_ref());
    match grant.link.as_ref().zip(replaced) {
        Some((new, old)) if !home.is_trial() && current(home, id).as_ref() == Some(old) => {
            point(home, id, new)
        }
        _ => Ok(()),
    }
}

/// Where this home keeps the version that `link` was made for.
pub fn kept_at(home: &Home, id: &str, link: &Path) -> PathBuf {
    home.versions().join(id).join(link.file_name().unwrap_or_default())
}

/// Makes the extension's entry a link to `target`, in one step.
pub fn point(home: &Home, id: &str, target: &Path) -> io::Result<()> {
    let new = home.extensions().join(format!(".link-{:016x}", fastrand::u64(..)));
    symlink(target, &new)?;
    fs::rename(&new, home.extensions().join(id)).inspect_err(|_| drop(fs::remove_file(&new)))?;
    files::sync_folder(&home.extensions())
}
