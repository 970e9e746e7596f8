//! `write` and `delete`, and the one way that a file is changed.

use std::{
    fs::File,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    io::{Read, Write as _},
    time::Duration,
};

use cap_std::fs::Permissions;
use cap_tempfile::TempFile;
use parking_lot::{Mutex, MutexGuard};
use serde_json::json;
use turnhouse_home::files;
use turnhouse_protocol::extension::ToolOutput;

use super::diff;
use crate::{
    call::CallLimits,
    error::OperationError,
    folder::{Folder, Resolved},
    operation::{Delete, Write},
};

const LOCK_PATIENCE: Duration = Duration::from_secs(60);

pub(crate) fn write(
    folder: &Folder,
    path: Resolved,
    input: Write,
    _: &CallLimits,
) -> Result<ToolOutput, OperationError> {
    let change = Change::begin(folder, path, &input.path)?;
    let verb = if change.old.is_some() { "Replaced" } else { "Created" };
    change.commit(
        input.content.as_bytes(),
        format!("{verb} {}, {} bytes.", input.path, input.content.len()),
    )
}

pub(crate) fn delete(
    folder: &Folder,
    path: Resolved,
    input: Delete,
    _: &CallLimits,
) -> Result<ToolOutput, OperationError> {
    let _lock = lock(folder, &path);
    let (parent, name) = folder.open_parent(&path)?;
    if parent.symlink_metadata(name)?.is_dir() {
        parent.remove_dir(name)?;
    } else {
        parent.remove_file(name)?;
    }
    Ok(ToolOutput::new(format!("Deleted {}.", input.path)))
}

/// A file that is locked against every other tool call, in any session, until it is replaced.
pub(super) struct Change<'a> {
    folder: &'a Folder,
    path: Resolved,
    pub(super) old: Option<(Vec<u8>, Permissions)>,
    _lock: Lock,
}

impl<'a> Change<'a> {
    /// `written` is the path as the caller wrote it.
    pub(super) fn begin(
        folder: &'a Folder,
        path: Resolved,
        written: &str,
    ) -> Result<Self, OperationError> {
        if written.ends_with('/') {
            return Err(OperationError::Folder);
        }
        let _lock = lock(folder, &path);
        let old = match folder.open_file(&path) {
            Err(OperationError::NotFound) => None,
            opened => {
                let file = opened?;
                let limit = folder.settings().max_file_bytes();
                let mut bytes = Vec::new();
                let permissions = file.metadata()?.permissions();
                if file.take(limit.saturating_add(1)).read_to_end(&mut bytes)? as u64 > limit {
                    return Err(OperationError::TooLarge(limit));
                }
                Some((bytes, permissions))
            }
        };
        Ok(Self { folder, path, old, _lock })
    }

    /// Writes a nameless file and puts it in place, so a full disk or a crash leaves the old one whole.
    /// The path has no links left in it, so a link stays one.
    pub(super) fn commit(self, new: &[u8], summary: String) -> Result<ToolOutput, OperationError> {
        let limit = self.folder.settings().max_file_bytes();
        if new.len() as u64 > limit {
            return Err(OperationError::TooLarge(limit));
        }
        if self.old.as_ref().is_some_and(|(_, permissions)| permissions.readonly()) {
            return Err(OperationError::Io(std::io::Error::other("the file is read-only")));
        }
        let (parent, file_name) = self.folder.create_parent(&self.path)?;
        let mut file = TempFile::new(&parent)?;
        if let Some((_, permissions)) = &self.old {
            file.as_file().set_permissions(permissions.clone())?;
        }
        file.write_all(new)?;
        file.as_file().sync_data()?;
        file.replace(file_name)?;

        let name = self.folder.shown(self.path.relative());
        let old = self.old.as_ref().map_or(&[][..], |(bytes, _)| bytes);
        let mut output = ToolOutput::new(summary);
        output.display =
            diff::unified(&name, old, new).map(|diff| json!({"path": name, "diff": diff}));
        Ok(output)
    }
}

struct Lock {
    _here: MutexGuard<'static, ()>,
    _among_nodes: Option<File>,
}

/// Files share a fixed number of locks, so there is no table to keep.
fn lock(folder: &Folder, path: &Resolved) -> Lock {
    static LOCKS: [Mutex<()>; 64] = [const { Mutex::new(()) }; 64];
    let hash = BuildHasherDefault::<DefaultHasher>::default()
        .hash_one(folder.path().join(path.relative()));
    let number = hash as usize % LOCKS.len();
    let _here = LOCKS[number].lock();
    // A node that can keep no files of its own, on a full disk too, goes without.
    let shared =
        folder.settings().locks.as_ref().map(|stem| stem.with_extension(format!("{number}.lock")));
    Lock { _here, _among_nodes: shared.and_then(|path| files::lock(&path, LOCK_PATIENCE).ok()) }
}
