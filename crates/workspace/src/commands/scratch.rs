use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
    time::SystemTime,
};

use turnhouse_home::files;
use turnhouse_process::{new_scratch, sandbox::Localhost};

/// The folder that one session's commands share. They can write only in `tmp` and `shared_memory`.
pub(crate) struct Scratch {
    folder: PathBuf,
    /// On a node the folder may outlast a reboot, after which its sockets' numbers would be others'.
    localhost: Localhost,
}

impl Scratch {
    pub(super) fn new(folder: PathBuf) -> Self {
        Self { localhost: Localhost(new_scratch(&folder.join("listeners"))), folder }
    }

    /// Also marks it as used now.
    pub(super) fn create(&self) -> io::Result<()> {
        let folders = [self.tmp(), self.shared_memory(), self.config(), self.localhost().0];
        folders.iter().map(PathBuf::as_path).try_for_each(files::create_folder)?;
        File::open(&self.folder)?.set_modified(SystemTime::now())
    }

    pub(super) fn tmp(&self) -> PathBuf {
        self.folder.join("t")
    }

    pub(super) fn shared_memory(&self) -> PathBuf {
        self.folder.join("shm")
    }

    /// Has the copies of package managers' configs.
    pub(super) fn config(&self) -> PathBuf {
        self.folder.join("config")
    }

    pub(super) fn localhost(&self) -> Localhost {
        self.localhost.clone()
    }

    pub(super) fn path(&self) -> &Path {
        &self.folder
    }
}
