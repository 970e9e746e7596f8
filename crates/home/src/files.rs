//! Files and folders that only their owner can read.

use std::{
    fs::{DirBuilder, File, OpenOptions, TryLockError},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::Path,
    time::{Duration, Instant},
};

use rustix::io::Errno;

/// Creates a folder and any missing parents, for their owner alone.
pub fn create_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Opens a file to read and append, creating it if need be.
pub fn open_to_append(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).append(true).create(true).mode(0o600).open(path)
}

/// Replaces a file so that a reader, or a crash, finds all of the old or all of the new. A link is
/// replaced, not followed.
pub fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.as_file_mut().write_all(content)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    sync_folder(folder)
}

/// Replaces a file that the user edits with `text`. A link into their own repository of settings stays
/// one, and lines that ended in CRLF still do.
pub fn rewrite(path: &Path, text: &str) -> io::Result<()> {
    let is_crlf = std::fs::read(path).is_ok_and(|saved| saved.contains(&b'\r'));
    let text = if is_crlf { text.replace('\n', "\r\n") } else { text.to_owned() };
    replace(&path.canonicalize().unwrap_or(path.to_owned()), text.as_bytes())
}

/// The current time, as part of the name of a file that is set aside.
pub fn stamp() -> String {
    jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.6fZ").to_string()
}

/// What the user can do about a failure to use a file: `usual`, unless the file is not at fault.
pub fn advice(error: &io::Error, usual: &'static str) -> &'static str {
    match Errno::from_io_error(error) {
        Some(Errno::MFILE | Errno::NFILE) => {
            "the file is not at fault: close some connections, or raise the limit (`ulimit -n`)"
        }
        Some(Errno::NOMEM) => "the file is not at fault: free some memory",
        _ => usual,
    }
}

/// Makes a new or renamed entry survive a power cut.
pub fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

/// Takes an exclusive lock, which is held until the file is dropped. It blocks for up to `timeout`.
pub fn lock(path: &Path, timeout: Duration) -> io::Result<File> {
    try_lock(path, timeout)?.ok_or_else(|| {
        let message = format!("another process is holding {}", path.display());
        io::Error::new(io::ErrorKind::TimedOut, message)
    })
}

/// As [`lock`], but gives `None` if another process still has the lock after `timeout`.
pub fn try_lock(path: &Path, timeout: Duration) -> io::Result<Option<File>> {
    let file = open_to_append(path).or_else(|error| match path.parent() {
        Some(folder) => create_folder(folder).and_then(|()| open_to_append(path)),
        None => Err(error),
    })?;
    Ok(wait_for_lock(&file, timeout)?.then_some(file))
}

/// Gives whether the lock was taken in time.
///
/// It polls, because a blocking lock has no deadline and its holder may have been suspended.
pub(crate) fn wait_for_lock(file: &File, timeout: Duration) -> io::Result<bool> {
    let deadline = Instant::now() + timeout;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(true),
            Err(TryLockError::Error(error)) => return Err(error),
            Err(TryLockError::WouldBlock) if Instant::now() >= deadline => return Ok(false),
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(1)),
        }
    }
}
