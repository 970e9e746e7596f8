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

use crate::{
    sandbox::{Policy, syscalls},
    sys,
};

const MAX_REPORTS: usize = 32;

enum Refusal {
    Network,
    ModeOf(PathBuf),
    Failed(io::Error),
}

impl<E: Into<io::Error>> From<E> for Refusal {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

pub(super) fn serve(listener: &OwnedFd, policy: &Policy, report: impl Fn(String)) {
    let writable: Vec<_> = policy
        .write
        .iter()
        .chain(&policy.own)
        .filter_map(|path| path.canonicalize().ok())
        .collect();
    let mut reported = HashSet::new();
    loop {
        let call = match sys::next_notification(listener.as_fd()) {
            Ok(call) => call,
            // The caller was killed while it waited.
            Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::EINTR)) => {
                continue;
            }
            Err(_) => return,
        };
        let (errno, denied) = match answer(&call, &writable) {
            Ok(()) => (0, None),
            Err(Refusal::Network) => (libc::EACCES, Some("a network connection".to_owned())),
            Err(Refusal::ModeOf(path)) => {
                (libc::EPERM, Some(format!("changing the mode of {}", path.display())))
            }
            Err(Refusal::Failed(error)) => (error.raw_os_error().unwrap_or(libc::EPERM), None),
        };
        if let Some(denied) =
            denied.filter(|denied| reported.len() < MAX_REPORTS && reported.insert(denied.clone()))
        {
            report(denied);
        }
        sys::answer_notification(listener.as_fd(), call.id, errno);
    }
}

fn answer(call: &libc::seccomp_notif, writable: &[PathBuf]) -> Result<(), Refusal> {
    let [first, second, third, fourth, ..] = call.data.args;
    let (folder, path, mode, flags) = match call.data.nr.into() {
        libc::SYS_socket => return Err(Refusal::Network),
        libc::SYS_fchmod => (first as i32, None, second, 0),
        libc::SYS_fchmodat => (first as i32, Some(second), third, 0),
        syscalls::FCHMODAT2 => (first as i32, Some(second), third, fourth as i32),
        _chmod => (libc::AT_FDCWD, Some(first), second, 0),
    };
    let caller = PathBuf::from(format!("/proc/{}", call.pid));
    let mut target =
        caller.join(if folder == libc::AT_FDCWD { "cwd".into() } else { format!("fd/{folder}") });
    let mut how = OFlags::PATH | OFlags::CLOEXEC;
    match path.map(|address| read_path(&caller, address)).transpose()? {
        Some(path) if !path.as_os_str().is_empty() => {
            target.push(
                path.strip_prefix("/proc/self").map_or(path.clone(), |rest| caller.join(rest)),
            );
            how.set(OFlags::NOFOLLOW, flags & libc::AT_SYMLINK_NOFOLLOW != 0);
        }
        Some(_) if flags & libc::AT_EMPTY_PATH == 0 => return Err(rustix::io::Errno::NOENT.into()),
        _ => {}
    }
    // The open file is judged and changed, so swapping a link in between gains the child nothing.
    let file = rustix::fs::open(&target, how, Mode::empty())?;
    let opened = format!("/proc/self/fd/{}", file.as_raw_fd());
    let real = fs::read_link(&opened)?;
    if !writable.iter().any(|root| real.starts_with(root)) {
        return Err(Refusal::ModeOf(real));
    }
    // No set-user-id or set-group-id.
    Ok(fs::set_permissions(opened, Permissions::from_mode(mode as u32 & 0o1777))?)
}

fn read_path(caller: &Path, address: u64) -> io::Result<PathBuf> {
    let mut bytes = [0; libc::PATH_MAX as usize];
    let read = File::open(caller.join("mem"))?.read_at(&mut bytes, address)?;
    let end =
        bytes[..read].iter().position(|byte| *byte == 0).ok_or(rustix::io::Errno::NAMETOOLONG)?;
    Ok(OsStr::from_bytes(&bytes[..end]).into())
}

pub(super) fn send_listener(socket: &UnixStream, listener: &OwnedFd) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let (mut control, descriptors) = (SendAncillaryBuffer::new(&mut space), [listener.as_fd()]);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    net::sendmsg(socket, &[IoSlice::new(&[0])], &mut control, net::SendFlags::empty())?;
    Ok(())
}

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
