//! `write` and `delete`, and the one way that a file is changed.

use std::{
    fs::File,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use parking_lot::{Mutex, MutexGuard};
use serde_json::json;
use turnhouse_home::{files, text::push_note};
use turnhouse_protocol::extension::ToolOutput;
use turnhouse_undo::{Image, Kind, Place, UndoError};

use super::diff;
use crate::{
    call::add_notice,
    error::OperationError,
    folder::{Folder, Resolved},
    operation::{Delete, Write},
    query::Preview,
    undo::{self, ChangeLog},
};

const LOCK_PATIENCE: Duration = Duration::from_secs(60);

pub(crate) fn plan_write(
    folder: &Folder,
    path: Resolved,
    input: Write,
) -> Result<Plan<'_>, OperationError> {
    let file = Locked::file(folder, path, &input.path)?;
    file.check_seen()?;
    let verb = if file.old.state.kind() == Kind::File { "Replaced" } else { "Created" };
    let summary = format!("{verb} {}, {} bytes.", input.path, input.content.len());
    file.replace_with(input.content.into_bytes(), summary)
}

pub(crate) fn plan_delete(
    folder: &Folder,
    path: Resolved,
    input: Delete,
) -> Result<Plan<'_>, OperationError> {
    let file = Locked::anything(folder, path)?;
    match file.old.state.kind() {
        Kind::Absent => return Err(OperationError::NotFound),
        Kind::Folder if file.whole_path().read_dir().is_ok_and(|mut it| it.next().is_some()) => {
            return Err(OperationError::NotEmpty);
        }
        _ => file.check_seen()?,
    }
    Ok(Plan { file, new: None, summary: format!("Deleted {}.", input.path) })
}

/// A path that is locked against every other tool call, in any session, with what is there.
pub(super) struct Locked<'a> {
    folder: &'a Folder,
    path: Resolved,
    pub(super) old: Image,
    _lock: Lock,
}

/// A change that can be made, and has not been.
pub(crate) struct Plan<'a> {
    file: Locked<'a>,
    /// None deletes it.
    new: Option<Vec<u8>>,
    summary: String,
}

impl<'a> Locked<'a> {
    /// Fails unless there is a regular file, or nothing. `written` is the path as the caller wrote it.
    pub(super) fn file(
        folder: &'a Folder,
        path: Resolved,
        written: &str,
    ) -> Result<Self, OperationError> {
        let locked = Self::anything(folder, path)?;
        match locked.old.state.kind() {
            kind if kind == Kind::Folder || written.ends_with('/') => Err(OperationError::Folder),
            Kind::File if locked.old.state.digest.is_none() => {
                Err(OperationError::TooLarge(folder.settings().max_file_bytes()))
            }
            Kind::File | Kind::Absent => Ok(locked),
            _ => Err(OperationError::Special),
        }
    }

    fn anything(folder: &'a Folder, path: Resolved) -> Result<Self, OperationError> {
        // A failure shows when the change is recorded.
        let _ = undo::recover(folder);
        let _lock = lock(folder, &path);
        let old = match folder.open_parent(&path) {
            Ok((parent, name)) => {
                Place::new(parent, name).read(folder.settings().max_file_bytes())?
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => Image::default(),
            Err(error) => return Err(error.into()),
        };
        Ok(Self { folder, path, old, _lock })
    }

    pub(super) fn replace_with(
        self,
        new: Vec<u8>,
        summary: String,
    ) -> Result<Plan<'a>, OperationError> {
        let limit = self.folder.settings().max_file_bytes();
        if new.len() as u64 > limit {
            return Err(OperationError::TooLarge(limit));
        }
        if self.old.state.kind() == Kind::File && self.old.state.permissions() & 0o222 == 0 {
            return Err(OperationError::Io(io::Error::other("the file is read-only")));
        }
        Ok(Plan { file: self, new: Some(new), summary })
    }

    /// All of the file is about to go, so it must hold nothing that the session has not seen.
    fn check_seen(&self) -> Result<(), OperationError> {
        let ChangeLog { undo, author } = self.folder.log();
        match undo.is_news(&author.session_id, &self.whole_path(), &self.old.state) {
            Ok(true) => Err(OperationError::Changed),
            Ok(false) | Err(_) => Ok(()),
        }
    }

    fn whole_path(&self) -> PathBuf {
        self.folder.path().join(self.path.relative())
    }
}

impl Plan<'_> {
    pub(crate) fn preview(&self) -> Preview {
        Preview { diff: self.diff().map(|(_, diff)| diff), replaces_bytes: None }
    }

    /// The user approves the replacement of this version, and of no later one.
    pub(crate) fn preview_write(&self) -> Preview {
        let Locked { folder, old, .. } = &self.file;
        let ChangeLog { undo, author } = folder.log();
        let _ = undo.mark_seen(&author.session_id, &self.file.whole_path(), &old.state);
        let replaces_bytes = (old.state.kind() == Kind::File).then_some(old.bytes.len() as u64);
        Preview { replaces_bytes, ..self.preview() }
    }

    /// The path has no links left in it, so a link stays one.
    pub(crate) fn carry_out(self) -> Result<ToolOutput, OperationError> {
        let diff = self.new.is_some().then(|| self.diff()).flatten();
        let Self { file, new, mut summary } = self;
        let Locked { folder, path, old, .. } = &file;
        let ChangeLog { undo, author } = folder.log();
        let mut unrecorded = None;
        let mut record = |path: &Path, images, act: Box<dyn FnOnce() -> io::Result<()> + '_>| {
            let (recorded, acted) = undo.record(author, path, images, act);
            unrecorded = recorded.err().or(unrecorded.take());
            acted
        };

        let nothing = Image::default();
        let mut lost = Vec::new();
        let mut made = Vec::new();
        let (parent, name) = match new {
            Some(_) => folder.create_parent(path, &mut made)?,
            None => folder.open_parent(path)?,
        };
        for (path, image) in &made {
            record(path, [&nothing, image], Box::new(|| Ok(())))?;
        }
        let place = Place::new(parent, name);
        let new_image;
        match new {
            Some(bytes) => {
                let mut draft = place.draft(bytes, None)?;
                lost = std::mem::take(&mut draft.lost);
                new_image = std::mem::take(&mut draft.image);
                record(&file.whole_path(), [old, &new_image], Box::new(|| draft.put_in_place()))?;
            }
            None => {
                let remove = || place.remove(old.state.kind());
                record(&file.whole_path(), [old, &nothing], Box::new(remove))?;
            }
        }

        let lost = Vec::from_iter(lost.iter().map(ToString::to_string)).join(" and ");
        let loss = format!("{} has lost {lost}", folder.shown(path.relative()));
        if !lost.is_empty() {
            push_note(&mut summary, &format!("{loss}."));
        }
        let mut output = ToolOutput::new(summary);
        output.display = diff.map(|(name, diff)| json!({"path": name, "diff": diff}));
        let unrecorded = unrecorded.inspect(|error: &UndoError| folder.log().note_failure(error));
        let notices =
            [(!lost.is_empty()).then_some(loss), unrecorded.as_ref().map(undo::not_recorded)];
        notices.into_iter().flatten().for_each(|notice| add_notice(&mut output, notice));
        Ok(output)
    }

    /// With the file's name.
    fn diff(&self) -> Option<(String, String)> {
        let Locked { folder, path, old, .. } = &self.file;
        let name = folder.shown(path.relative());
        let diff = diff::unified(&name, &old.bytes, self.new.as_deref().unwrap_or_default())?;
        Some((name, diff))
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
