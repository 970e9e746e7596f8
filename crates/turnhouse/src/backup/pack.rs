//! Making a backup, while a daemon may be writing to the home.

use std::{
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use flate2::{Compression, write::GzEncoder};
use tar::{Builder, Header};
use tempfile::{NamedTempFile, TempDir};
use tokio::task::spawn_blocking;
use turnhouse_gate::audit::{Segment, Snapshot};
use turnhouse_home::{Home, files};
use turnhouse_store::Store;
use walkdir::{DirEntry, WalkDir};

use super::{
    BackupError, CONFIG, DATA, FORMAT, LABEL, Label, open, read_label, unreadable, unwritable,
};
use crate::{connect::VERSION, records};

/// What went into a backup.
#[derive(Default)]
pub(crate) struct Packed {
    pub(crate) files: u64,
    pub(crate) bytes: u64,
    /// Sockets, pipes and devices.
    pub(crate) left_out: Vec<PathBuf>,
}

struct Packer<'a> {
    archive: Builder<GzEncoder<&'a File>>,
    packed: Packed,
}

/// `file` is replaced whole or not at all. Dropping the future removes what it was working in.
pub(crate) async fn pack(home: &Home, file: &Path) -> Result<Packed, BackupError> {
    let file =
        &file.canonicalize().or_else(|_| std::path::absolute(file)).map_err(unwritable(file))?;
    let folder = check_destination(home, file)?;
    let scratch = TempDir::with_prefix_in(".backup-", &folder).map_err(unwritable(file))?;

    // The store comes first, so that the audit log reaches its checkpoint.
    let records = records::open(home)?;
    records.restore_audit_log().await?;
    let store = scratch.path().join("sessions.db");
    files::open_to_append(&store).map_err(unwritable(file))?;
    records.store.clone()?.snapshot(&store).await?;
    drop(records);

    let (home, to) = (home.clone(), file.clone());
    let packed = spawn_blocking(move || write_archive(&home, &store, &to, &folder)).await;
    packed.map_err(|error| unwritable(file)(error.into()))?
}

/// It is drafted beside `store`, which is the snapshot, and then moved to `file` in `folder`.
fn write_archive(
    home: &Home,
    store: &Path,
    file: &Path,
    folder: &Path,
) -> Result<Packed, BackupError> {
    let draft =
        NamedTempFile::new_in(store.parent().unwrap_or(folder)).map_err(unwritable(file))?;
    let log = Snapshot::take(home).map_err(unreadable(&home.audit_log()))?;

    let mut packer = Packer::begin(draft.as_file()).map_err(unwritable(file))?;
    packer.add_tree(store, DATA)?;
    for segment in log.segments() {
        let Segment { path, file, length } = segment.map_err(unreadable(&home.audit_log()))?;
        let name = Path::new(DATA).join(path.file_name().unwrap_or_default());
        packer
            .add_file(&name, &file, Some(length))
            .map_err(|source| BackupError::Pack { path, source })?;
    }
    for (path, part) in other_contents(home)? {
        packer.add_tree(&path, part)?;
    }

    let mut packed = packer.finish().map_err(unwritable(file))?;
    let put_in_place = || {
        draft.as_file().sync_all()?;
        let bytes = draft.persist(file)?.metadata()?.len();
        files::sync_folder(folder).map(|()| bytes)
    };
    packed.bytes = put_in_place().map_err(unwritable(file))?;
    Ok(packed)
}

/// Gives the folder that the backup goes in.
fn check_destination(home: &Home, file: &Path) -> Result<PathBuf, BackupError> {
    if home.is_new() && !home.config_file().exists() {
        return Err(BackupError::NoHome(home.data().to_owned()));
    }
    let folder = file.parent().unwrap_or(file).canonicalize().map_err(unwritable(file))?;
    if home.private_paths().iter().any(|private| folder.starts_with(private)) {
        return Err(BackupError::InsideHome(file.to_owned()));
    }
    let is_replaceable = |meta: fs::Metadata| {
        let label = || read_label(&mut open(file).ok()?.entries().ok()?);
        meta.is_file() && (meta.len() == 0 || label().is_some())
    };
    if fs::metadata(file).is_ok_and(|meta| !is_replaceable(meta)) {
        return Err(BackupError::Occupied(file.to_owned()));
    }
    Ok(folder)
}

/// What the home's folders hold besides the store and the audit log, each with its part of the archive.
fn other_contents(home: &Home) -> Result<Vec<(PathBuf, &'static str)>, BackupError> {
    let mut folders = vec![home.config(), home.data()];
    folders.dedup();
    let mut contents = Vec::new();
    for folder in folders {
        for entry in fs::read_dir(folder).map_err(unreadable(folder))? {
            let path = entry.map_err(unreadable(folder))?.path();
            if !home.is_transient(&path)
                && !Store::owns(home, &path)
                && !Snapshot::includes(home, &path)
            {
                let part = if home.is_config(&path) { CONFIG } else { DATA };
                contents.push((path, part));
            }
        }
    }
    Ok(contents)
}

impl<'a> Packer<'a> {
    fn begin(file: &'a File) -> io::Result<Self> {
        let mut archive = Builder::new(GzEncoder::new(file, Compression::fast()));
        let now = jiff::Timestamp::now();
        let label =
            Label { format: FORMAT, version: VERSION.into(), created_at: format!("{now:.0}") };
        let label = serde_json::to_vec(&label)?;
        let mut header = Header::new_gnu();
        header.set_size(label.len() as u64);
        header.set_mode(0o600);
        header.set_mtime(now.as_second().unsigned_abs());
        archive.append_data(&mut header, LABEL, &*label)?;
        Ok(Self { archive, packed: Packed::default() })
    }

    /// If `root` is a link, as into a dotfiles repository, it is followed. Links beneath it stay links,
    /// since an extension's digest covers them.
    fn add_tree(&mut self, root: &Path, part: &str) -> Result<(), BackupError> {
        let parent = root.parent().unwrap_or(root);
        for entry in WalkDir::new(root) {
            let path = entry
                .as_ref()
                .map_or_else(|error| error.path().unwrap_or(root), DirEntry::path)
                .to_owned();
            let name = Path::new(part).join(path.strip_prefix(parent).unwrap_or(&path));
            match entry.map_err(io::Error::from).and_then(|entry| self.add(&name, &entry)) {
                // It was deleted meanwhile.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                added => added.map_err(|source| BackupError::Pack { path, source })?,
            }
        }
        Ok(())
    }

    fn add(&mut self, name: &Path, entry: &DirEntry) -> io::Result<()> {
        let path = entry.path();
        let meta =
            if entry.depth() == 0 { fs::metadata(path) } else { fs::symlink_metadata(path) }?;
        let mut header = Header::new_gnu();
        header.set_metadata(&meta);
        if meta.is_file() {
            self.add_file(name, &File::open(path)?, None)
        } else if meta.is_symlink() {
            self.archive.append_link(&mut header, name, fs::read_link(path)?)
        } else if meta.is_dir() {
            // Its files could not be restored into it otherwise.
            header.set_mode(meta.permissions().mode() | 0o700);
            self.archive.append_data(&mut header, name, io::empty())
        } else {
            self.packed.left_out.push(path.to_owned());
            Ok(())
        }
    }

    /// An entry has to have the length that its header says, whatever happens to the file meanwhile.
    fn add_file(&mut self, name: &Path, file: &File, length: Option<u64>) -> io::Result<()> {
        let meta = file.metadata()?;
        let length = length.unwrap_or(meta.len());
        let mut header = Header::new_gnu();
        header.set_metadata(&meta);
        header.set_size(length);
        self.packed.files += 1;
        self.archive.append_data(&mut header, name, file.chain(io::repeat(0)).take(length))
    }

    fn finish(self) -> io::Result<Packed> {
        self.archive.into_inner()?.finish()?;
        Ok(self.packed)
    }
}
