use std::{
    fs::Metadata,
    os::unix::fs::MetadataExt,
    time::{Duration, UNIX_EPOCH},
};

/// The coarsest step of any file system's clock.
const CLOCK_STEP: Duration = Duration::from_secs(2);

/// Enough of a file's metadata to tell that it has been changed or replaced.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct FileState {
    identity: (u64, u64),
    pub(crate) length: u64,
    /// Unlike the time of modification, this cannot be set.
    changed: (i64, i64),
}

impl FileState {
    pub(crate) fn of(meta: &Metadata) -> Self {
        Self {
            identity: (meta.dev(), meta.ino()),
            length: meta.len(),
            changed: (meta.ctime(), meta.ctime_nsec()),
        }
    }

    /// Whether any change from now on is sure to give another state.
    pub(crate) fn is_settled(&self) -> bool {
        let changed = Duration::new(self.changed.0.unsigned_abs(), self.changed.1 as u32);
        UNIX_EPOCH.elapsed().is_ok_and(|now| now > changed + CLOCK_STEP)
    }
}
