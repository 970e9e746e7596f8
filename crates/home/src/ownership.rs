//! The lock that gives a home one daemon, and that tells clients where it listens.

use std::{
    ffi::OsString,
    fs::{self, File, TryLockError},
    io::{self, Write},
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::PathBuf,
    time::Duration,
};

use crate::{Home, files};

/// Long enough to outlast a client that is only looking at the lock.
const LOCK_TIMEOUT: Duration = Duration::from_millis(250);
/// How long a daemon that is restarting keeps its place.
const HANDOVER: Duration = Duration::from_secs(5);

/// The right to be a home's one daemon. The kernel takes it back when the process ends.
pub struct Ownership {
    _file: File,
    // The lock file can be deleted under a live daemon; the folder with its data cannot.
    _folder: File,
}

impl Ownership {
    /// Takes the lock, and writes the socket's path into its file. `None` if another process has
    /// it.
    pub fn acquire(home: &Home) -> io::Result<Option<Self>> {
        let folder = File::open(home.data())?;
        // Some network file systems cannot lock a folder. There the file has to do.
        if files::wait_for_lock(&folder, LOCK_TIMEOUT).is_ok_and(|locked| !locked) {
            return Ok(None);
        }
        let Some(mut file) = files::try_lock(&lock_file(home), LOCK_TIMEOUT)? else {
            return Ok(None);
        };
        // A full disk must not keep the daemon from starting, and most clients know the path.
        let _ = file.set_len(0).and_then(|()| file.write_all(home.socket().as_os_str().as_bytes()));
        let _ = fs::remove_file(handover_file(home));
        Ok(Some(Self { _file: file, _folder: folder }))
    }

    /// Keeps clients from starting a daemon of their own while this process becomes the next one.
    /// That one can read `note` until it has taken the lock.
    pub fn hand_over(&self, home: &Home, note: &str) {
        let _ = files::replace(&handover_file(home), note.as_bytes());
    }

    /// The note of a daemon that is restarting now.
    pub fn handed_over(home: &Home) -> Option<String> {
        fs::read_to_string(handover_file(home)).ok().filter(|_| is_handed_over(home))
    }

    /// Whether a daemon owns the home, or one that is restarting is about to own it again.
    pub fn is_taken(home: &Home) -> bool {
        let locked = |file: File| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
        let is_owned = || {
            File::open(home.data()).is_ok_and(locked)
                || File::open(lock_file(home)).is_ok_and(locked)
        };
        // A restart writes the handover file before it releases the lock, and the next daemon
        // removes the file after it takes the lock. Looking at the lock again catches a daemon that
        // did both between the first two looks.
        is_owned() || is_handed_over(home) || is_owned()
    }

    /// Where the owner listens, which need not be where this process's environment would put it.
    pub fn socket(home: &Home) -> PathBuf {
        let announced =
            fs::read(lock_file(home)).map(|path| PathBuf::from(OsString::from_vec(path)));
        match announced {
            Ok(path) if path != home.socket() && path.exists() && Self::is_taken(home) => path,
            _ => home.socket().to_owned(),
        }
    }
}

fn is_handed_over(home: &Home) -> bool {
    let since = fs::metadata(handover_file(home)).and_then(|meta| meta.modified());
    since.is_ok_and(|since| since.elapsed().unwrap_or_default() < HANDOVER)
}

fn lock_file(home: &Home) -> PathBuf {
    home.lock_file("daemon")
}

fn handover_file(home: &Home) -> PathBuf {
    home.lock_file("handover")
}
