//! A digest says that an extension's files are those the user agreed to. It is not a sandbox:
//! it cannot vouch for code that they load from elsewhere.

use std::{
    collections::{BTreeMap, HashMap},
    ffi::OsStr,
    fs::{self, File},
    hash::{DefaultHasher, Hash, Hasher},
    io::{self, Read},
    os::unix::{ffi::OsStrExt, fs::PermissionsExt},
    path::{Path, PathBuf},
};

use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use walkdir::WalkDir;

use crate::file_state::FileState;

/// Why a folder has no digest.
#[derive(Debug, thiserror::Error)]
pub enum DigestError {
    #[error("cannot read {}: {source}", path.display())]
    Read { path: PathBuf, source: io::Error },
    #[error(
        "{} links to a folder outside the extension, which cannot be pinned; \
         copy that folder in, or grant with --unpinned",
        .0.display()
    )]
    LinksOutside(PathBuf),
}

/// Compares extensions' files with their grants. An extension that has changed is asked for again in
/// every round, so a mismatch is remembered until a file's metadata changes. A match never is.
#[derive(Default)]
pub(crate) struct DigestCheck {
    /// By folder, the digest that it did not have, and its metadata then.
    mismatches: Mutex<HashMap<PathBuf, (String, u64)>>,
}

impl DigestCheck {
    pub(crate) async fn matches(&self, folder: &Path, granted: &str) -> Result<bool, DigestError> {
        let root = folder.to_owned();
        let metadata = tokio::task::spawn_blocking(move || hash_metadata(&root)).await;
        let state =
            (granted.to_owned(), metadata.map_err(|error| unreadable(folder)(error.into()))?);
        if self.mismatches.lock().get(folder) == Some(&state) {
            return Ok(false);
        }
        let matches = digest(folder).await? == granted;
        self.mismatches.lock().extend((!matches).then(|| (folder.to_owned(), state)));
        Ok(matches)
    }
}

/// Covers the name, content and executable bit of every file, and where each link points.
pub async fn digest(folder: &Path) -> Result<String, DigestError> {
    let mut hash = Sha256::new();
    for (path, digest) in digests(folder).await? {
        for field in [path.as_os_str().as_bytes(), &digest] {
            hash.update((field.len() as u64).to_le_bytes());
            hash.update(field);
        }
    }
    Ok(format!("sha256:{}", hex::encode(hash.finalize())))
}

/// What `digest` is made of: a value for each file, which changes when the file does.
pub async fn digests(folder: &Path) -> Result<BTreeMap<PathBuf, Vec<u8>>, DigestError> {
    let root = folder.to_owned();
    let digests = tokio::task::spawn_blocking(move || digest_tree(&root)).await;
    digests.map_err(|error| unreadable(folder)(error.into()))?
}

/// Whether a file or folder of this name is left out of the digest, because it changes in normal
/// use.
pub fn is_undigested(name: &OsStr) -> bool {
    name == ".git" || name == "__pycache__"
}

fn digest_tree(folder: &Path) -> Result<BTreeMap<PathBuf, Vec<u8>>, DigestError> {
    let root = fs::canonicalize(folder).map_err(unreadable(folder))?;
    let mut digests = BTreeMap::new();
    let entries = WalkDir::new(&root).min_depth(1).into_iter();
    for entry in entries.filter_entry(|entry| !is_undigested(entry.file_name())) {
        let entry = entry.map_err(|error| unreadable(&root)(error.into()))?;
        if entry.file_type().is_dir() {
            continue;
        }
        let path = entry.path();
        let link = fs::read_link(path).ok();
        if link.is_some()
            && path.is_dir()
            && !path.canonicalize().is_ok_and(|to| to.starts_with(&root))
        {
            return Err(DigestError::LinksOutside(path.to_owned()));
        }
        let has_content = path.is_file() && !(link.is_some() && is_venv_interpreter(path));
        let content =
            if has_content { digest_file(path).map_err(unreadable(path))? } else { Vec::new() };
        let digest = [link.unwrap_or_default().as_os_str().as_bytes(), b"\0", &content].concat();
        digests.insert(path.strip_prefix(&root).unwrap_or(path).to_owned(), digest);
    }
    Ok(digests)
}

fn hash_metadata(folder: &Path) -> u64 {
    let mut hash = DefaultHasher::new();
    let entries = WalkDir::new(folder).min_depth(1).into_iter();
    for entry in entries.filter_entry(|entry| !is_undigested(entry.file_name())).flatten() {
        // A link's target counts too, since its content does.
        let both = [fs::symlink_metadata(entry.path()).ok(), fs::metadata(entry.path()).ok()];
        let states = both.map(|meta| meta.as_ref().map(FileState::of));
        (entry.path(), states).hash(&mut hash);
    }
    hash.finish()
}

fn digest_file(path: &Path) -> io::Result<Vec<u8>> {
    let mut file = File::open(path)?;
    let executable = file.metadata()?.permissions().mode() & 0o100 != 0;
    let mut hash = Sha256::new_with_prefix([u8::from(executable)]);
    let mut buffer = [0; 16 * 1024];
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(hash.finalize().to_vec()),
            read => hash.update(&buffer[..read]),
        }
    }
}

/// A system update of Python should no more void a grant here than when `command` is `python3`.
fn is_venv_interpreter(link: &Path) -> bool {
    link.file_name().is_some_and(|name| name.as_bytes().starts_with(b"python"))
        && link.ancestors().nth(2).is_some_and(|venv| venv.join("pyvenv.cfg").is_file())
}

fn unreadable(path: &Path) -> impl FnOnce(io::Error) -> DigestError {
    move |source| DigestError::Read { path: path.to_owned(), source }
}
