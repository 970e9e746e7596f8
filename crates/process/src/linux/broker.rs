//! Answers the system calls that the sandbox passes to the warden.
//!
//! Landlock does not stop `chmod`, and seccomp cannot see a path. So the child's `chmod` never runs:
//! the warden makes the change itself, if the file is one that the child may write.

use std::{
    collections::HashSet,
    ffi::OsStr,
    fs::{self, File, Permissions},
    io::{self, IoSlice, IoSliceMut},
    mem::MaybeUninit,
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::{
            ffi::OsStrExt,
            fs::{FileExt, PermissionsExt},
            net::UnixStream,
        },
    },
    path::{Path, PathBuf},
};

use rustix::{
    fs::{Mode, OFlags},
    net::{
        self, RecvAncillaryBuffer, RecvAncillaryMessage, SendAncillaryBuffer, SendAncillaryMessage,
    },
};

use super::{sys, syscalls};
use crate::sandbox::Policy;

const MAX_REPORTS: usize = 32;

/// Why a brokered call fails.
enum BrokerError {
    NetworkDenied,
    /// The file is not one that the child may write.
    ChmodDenied(PathBuf),
    /// It would have failed without a sandbox too.
    Failed(io::Error),
}

impl<E: Into<io::Error>> From<E> for BrokerError {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

/// The warden's end of a child's seccomp filter.
pub(crate) struct Broker {
    listener: OwnedFd,
    /// The canonical folders and files in which the child may change modes.
    writable: Vec<PathBuf>,
}

impl Broker {
    pub(super) fn new(listener: OwnedFd, policy: &Policy) -> Self {
        let roots = policy.write.iter().chain(&policy.own);
        Self { listener, writable: roots.filter_map(|path| path.canonicalize().ok()).collect() }
    }

    /// Answers calls until the listener fails. `report` is told once of each thing that is denied,
    /// up to a limit.
    pub(crate) fn serve(self, report: impl Fn(String)) {
        let mut reported = HashSet::new();
        loop {
            let call = match sys::next_notification(self.listener.as_fd()) {
                Ok(call) => call,
                // The caller was killed while it waited.
                Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::EINTR)) => {
                    continue;
                }
                Err(_) => return,
            };
            let (errno, denied) = match answer(&call, &self.writable) {
                Ok(()) => (0, None),
                Err(BrokerError::NetworkDenied) => {
                    (libc::EACCES, Some("a network connection".to_owned()))
                }
                Err(BrokerError::ChmodDenied(path)) => {
                    (libc::EPERM, Some(format!("changing the mode of {}", path.display())))
                }
                Err(BrokerError::Failed(error)) => {
                    (error.raw_os_error().unwrap_or(libc::EPERM), None)
                }
            };
            if let Some(denied) = denied
                && reported.len() < MAX_REPORTS
                && reported.insert(denied.clone())
            {
                report(denied);
            }
            sys::answer_notification(self.listener.as_fd(), call.id, errno);
        }
    }
}

/// Refuses a socket, or makes a change of mode on the caller's behalf.
fn answer(call: &libc::seccomp_notif, writable: &[PathBuf]) -> Result<(), BrokerError> {
    let [first, second, third, fourth, ..] = call.data.args;
    let (folder, path, mode, flags) = match call.data.nr.into() {
        libc::SYS_socket => return Err(BrokerError::NetworkDenied),
        libc::SYS_fchmod => (first as i32, None, second, 0),
        libc::SYS_fchmodat => (first as i32, Some(second), third, 0),
        syscalls::FCHMODAT2 => (first as i32, Some(second), third, fourth as i32),
        _chmod => (libc::AT_FDCWD, Some(first), second, 0),
    };
    let caller = PathBuf::from(format!("/proc/{}", call.pid));
    let mut target =
        caller.join(if folder == libc::AT_FDCWD { "cwd".into() } else { format!("fd/{folder}") });
    let mut open_flags = OFlags::PATH | OFlags::CLOEXEC;
    match path.map(|address| read_path(&caller, address)).transpose()? {
        Some(path) if !path.as_os_str().is_empty() => {
            target.push(
                path.strip_prefix("/proc/self").map_or(path.clone(), |rest| caller.join(rest)),
            );
            open_flags.set(OFlags::NOFOLLOW, flags & libc::AT_SYMLINK_NOFOLLOW != 0);
        }
        Some(_) if flags & libc::AT_EMPTY_PATH == 0 => return Err(rustix::io::Errno::NOENT.into()),
        _ => {}
    }
    // The open file is judged and changed, so swapping a link in between gains the child nothing.
    let file = rustix::fs::open(&target, open_flags, Mode::empty())?;
    let opened = format!("/proc/self/fd/{}", file.as_raw_fd());
    let real = fs::read_link(&opened)?;
    if !writable.iter().any(|root| real.starts_with(root)) {
        return Err(BrokerError::ChmodDenied(real));
    }
    // No set-user-id or set-group-id.
    Ok(fs::set_permissions(opened, Permissions::from_mode(mode as u32 & 0o1777))?)
}

/// Copies a path out of the caller's memory.
fn read_path(caller: &Path, address: u64) -> io::Result<PathBuf> {
    let mut bytes = [0; libc::PATH_MAX as usize];
    let read = File::open(caller.join("mem"))?.read_at(&mut bytes, address)?;
    let end =
        bytes[..read].iter().position(|byte| *byte == 0).ok_or(rustix::io::Errno::NAMETOOLONG)?;
    Ok(OsStr::from_bytes(&bytes[..end]).into())
}

/// Passes the listener from the child, between its fork and its exec, to the warden.
pub(super) fn send_listener(socket: &UnixStream, listener: &OwnedFd) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let (mut control, descriptors) = (SendAncillaryBuffer::new(&mut space), [listener.as_fd()]);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    net::sendmsg(socket, &[IoSlice::new(&[0])], &mut control, net::SendFlags::empty())?;
    Ok(())
}

/// The listener, if the child sent one before it became the program.
pub(super) fn receive_listener(socket: &UnixStream) -> Option<OwnedFd> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    net::recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut control, net::RecvFlags::DONTWAIT)
        .ok()?;
    match control.drain().next()? {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    }
}
