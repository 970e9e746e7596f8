//! Finding the files that a read-only command may not read.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use crate::{repository::Repository, settings::WorkspaceSettings};

/// The canonical paths of all that matches `secret_files`, in each folder that the user has given to
/// commands, and of providers' key files. Ignored folders are searched too: that is where `.env` is.
pub(super) fn find(settings: &WorkspaceSettings) -> io::Result<Vec<PathBuf>> {
    let WorkspaceSettings { root, added, shell, secret_files, key_files, .. } = settings;
    let top = Repository::around(settings).map(|it| it.top);
    let given = [root].into_iter().chain(&top).chain(added).chain(&shell.read).chain(&shell.write);
    let mut tops = Vec::from_iter(given.flat_map(|path| path.canonicalize()));
    tops.sort();
    tops.dedup();

    let mut found = key_files.clone();
    for top in &tops {
        // A pattern may be anchored to the session's folder, so that is searched as a top of its own.
        if top != root && tops.iter().any(|other| other != top && top.starts_with(other)) {
            continue;
        }
        if top
            .file_name()
            .is_some_and(|name| top.is_file() && secret_files.names(name.as_ref(), false))
        {
            found.push(top.clone());
        }
        let mut unseen = vec![PathBuf::new()];
        while let Some(folder) = unseen.pop() {
            for entry in entries(&top.join(&folder))? {
                let entry = entry?;
                let (path, is_folder) =
                    (folder.join(entry.file_name()), entry.file_type()?.is_dir());
                if secret_files.names(&path, is_folder) {
                    // A secret's name may be that of a link to a file with a harmless one.
                    found.extend(entry.path().canonicalize());
                } else if is_folder && !path.ends_with(".git/objects") && entry.path() != *root {
                    unseen.push(path);
                }
            }
        }
    }
    Ok(found)
}

/// A command could not list a folder that this cannot.
fn entries(folder: &Path) -> io::Result<impl Iterator<Item = io::Result<fs::DirEntry>> + use<>> {
    use io::ErrorKind::{NotADirectory, NotFound, PermissionDenied};
    let listed = match fs::read_dir(folder) {
        Err(error) if matches!(error.kind(), NotADirectory | NotFound | PermissionDenied) => None,
        listed => Some(listed?),
    };
    Ok(listed.into_iter().flatten())
}
