//! A file whose time says until when a child was running. It is of use after the daemon has died.

use std::{
    fs::File,
    path::Path,
    sync::{Arc, Mutex},
    thread,
    time::{Duration, SystemTime},
};

use rustix::fs::{self, Timespec, Timestamps};

const EVERY: Duration = Duration::from_millis(100);
/// Each beat reaches past the next, since the warden may be killed too. Nobody edits a file so soon after.
const LEASE: Duration = Duration::from_millis(300);

/// It beats until it is dropped, and then sets the exact time.
pub(crate) struct Heartbeat(Arc<Mutex<Option<File>>>);

impl Heartbeat {
    pub(crate) fn start(path: &Path) -> Option<Self> {
        let file = File::open(path).ok()?;
        renew(&file);
        let file = Arc::new(Mutex::new(Some(file)));
        let own = file.clone();
        thread::spawn(move || {
            thread::sleep(EVERY);
            while own.lock().is_ok_and(|file| file.as_ref().map(renew).is_some()) {
                thread::sleep(EVERY);
            }
        });
        Some(Self(file))
    }
}

impl Drop for Heartbeat {
    /// The kernel sets the time, by the clock that it stamps all files with.
    fn drop(&mut self) {
        let Some(file) = self.0.lock().ok().and_then(|mut file| file.take()) else { return };
        // Once a file's times have been looked at, Linux 6.13 and later give it a fine-grained one.
        let _ = file.metadata();
        let now = Timespec { tv_sec: 0, tv_nsec: fs::UTIME_NOW };
        let _ = fs::futimens(file, &Timestamps { last_access: now, last_modification: now });
    }
}

fn renew(file: &File) {
    let _ = file.set_modified(SystemTime::now() + LEASE);
}
