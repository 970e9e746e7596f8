use std::{
    ffi::{CStr, OsStr},
    fs::{self, File},
    io,
    os::{
        fd::{AsRawFd, BorrowedFd, OwnedFd},
        unix::{ffi::OsStrExt, fs::FileExt},
    },
    path::{Path, PathBuf},
};

use rustix::{
    fs::{Mode, OFlags},
    io::Errno,
    process::{self, Pid, PidfdFlags, PidfdGetfdFlags},
};

use crate::linux::sys;

/// The thread that waits in a brokered call.
pub(super) struct Caller<'a> {
    pub(super) call: &'a libc::seccomp_notif,
    pub(super) listener: BorrowedFd<'a>,
}

/// A file that is open, so that no link can take its place between a check and a use.
pub(super) struct Pinned {
    pub(super) real: PathBuf,
    /// A path that leads to this very file.
    pub(super) handle: PathBuf,
    _file: OwnedFd,
}

impl Caller<'_> {
    /// Up to `length` bytes of its memory.
    pub(super) fn read(&self, address: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        let memory = File::open(self.in_proc().join("mem"))?;
        let read = memory.read_at(&mut bytes, address).map_err(|_| Errno::FAULT)?;
        bytes.truncate(read);
        Ok(bytes)
    }

    /// A duplicate of one of its descriptors.
    pub(super) fn descriptor(&self, number: u64) -> io::Result<OwnedFd> {
        let status = fs::read(self.in_proc().join("status"))?;
        let status = String::from_utf8_lossy(&status);
        let pid = status.lines().find_map(|line| line.strip_prefix("Tgid:")?.trim().parse().ok());
        let process = process::pidfd_open(
            pid.and_then(Pid::from_raw).ok_or(Errno::SRCH)?,
            PidfdFlags::empty(),
        )?;
        // Otherwise its id may have passed to another process.
        sys::check_notification(self.listener, self.call.id)?;
        Ok(process::pidfd_getfd(process, number as i32, PidfdGetfdFlags::empty())?)
    }

    /// Gives it a duplicate of `file`, and returns that one's number.
    pub(super) fn give(&self, file: BorrowedFd<'_>, closes_on_exec: bool) -> io::Result<i64> {
        sys::add_descriptor(self.listener, self.call.id, file, closes_on_exec)
    }

    /// Opens `path` as it would, from its descriptor `folder`. With no path, that descriptor itself.
    pub(super) fn pin(
        &self,
        folder: i32,
        path: Option<&Path>,
        flags: OFlags,
    ) -> io::Result<Pinned> {
        let caller = self.in_proc();
        let mut target = caller.join(if folder == libc::AT_FDCWD {
            "cwd".into()
        } else {
            format!("fd/{folder}")
        });
        target.extend(path.map(|path| {
            path.strip_prefix("/proc/self").map_or(path.to_owned(), |rest| caller.join(rest))
        }));
        let file =
            rustix::fs::open(&target, flags | OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        let handle = PathBuf::from(format!("/proc/self/fd/{}", file.as_raw_fd()));
        Ok(Pinned { real: fs::read_link(&handle)?, handle, _file: file })
    }

    /// As `pin`, from the arguments of a call such as `fchmodat`. `path` is an address in its memory.
    pub(super) fn pin_named(
        &self,
        folder: i32,
        path: Option<u64>,
        flags: i32,
    ) -> io::Result<Pinned> {
        match path.map(|address| self.read_path(address)).transpose()? {
            Some(path) if !path.as_os_str().is_empty() => {
                let follows = flags & libc::AT_SYMLINK_NOFOLLOW == 0;
                self.pin(
                    folder,
                    Some(&path),
                    if follows { OFlags::empty() } else { OFlags::NOFOLLOW },
                )
            }
            Some(_) if flags & libc::AT_EMPTY_PATH == 0 => Err(Errno::NOENT.into()),
            _ => self.pin(folder, None, OFlags::empty()),
        }
    }

    fn read_path(&self, address: u64) -> io::Result<PathBuf> {
        let bytes = self.read(address, libc::PATH_MAX as usize)?;
        let path = CStr::from_bytes_until_nul(&bytes).map_err(|_| Errno::NAMETOOLONG)?;
        Ok(OsStr::from_bytes(path.to_bytes()).into())
    }

    fn in_proc(&self) -> PathBuf {
        format!("/proc/{}", self.call.pid).into()
    }
}

impl Pinned {
    pub(super) fn is_within(&self, roots: &[PathBuf]) -> bool {
        roots.iter().any(|root| self.real.starts_with(root))
    }
}
