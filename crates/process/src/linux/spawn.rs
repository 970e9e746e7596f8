//! How a warden starts its child, so that neither the child nor a descendant can get away.

use std::{
    io::{self, IoSlice, IoSliceMut},
    mem::MaybeUninit,
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::UnixStream,
    },
    process::Command,
};

use rustix::{
    net::{
        self, RecvAncillaryBuffer, RecvAncillaryMessage, SendAncillaryBuffer, SendAncillaryMessage,
    },
    process::{self, Pid, Signal},
};

use super::{confinement::Confinement, sys};
use crate::sandbox::Policy;

/// Makes this process the parent of each descendant that is orphaned, and names it for `ps`.
///
/// A process group misses whatever calls `setsid`, and the parent-death signal reaches only direct
/// children. A subreaper can find them all.
pub(crate) fn become_warden() -> io::Result<()> {
    let _ = rustix::thread::set_name(c"turnhouse-ward");
    Ok(process::set_child_subreaper(Some(process::getpid()))?)
}

/// Starts a child that leads a process group, dies with this process, and is confined to `policy` if
/// there is one. If a listener is returned, a broker must serve it: some of the child's calls wait.
///
/// This process must have only one thread.
pub(crate) fn spawn_confined(
    mut command: Command,
    policy: Option<&Policy>,
    landlock_abi: u8,
    has_terminal: bool,
) -> io::Result<(Pid, Option<OwnedFd>)> {
    let mut confinement =
        policy.map(|policy| Confinement::prepare(policy, landlock_abi)).transpose()?;
    // The listener is made in the child, by entering the sandbox, and is passed back over these.
    let (warden_end, child_end) = UnixStream::pair()?;
    let child = sys::spawn_prepared(&mut command, move || {
        if has_terminal {
            process::setsid()?;
            process::ioctl_tiocsctty(io::stdin())?;
        } else {
            process::setpgid(None, None)?;
        }
        if let Some(confinement) = confinement.take()
            && let Some(listener) = confinement.enter()?
        {
            send_listener(&child_end, &listener)?;
        }
        Ok(process::set_parent_process_death_signal(Some(Signal::KILL))?)
    })?;
    Ok((Pid::from_child(&child), receive_listener(&warden_end)))
}

/// Passes the listener from the child, between its fork and its exec, to the warden.
fn send_listener(socket: &UnixStream, listener: &OwnedFd) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let descriptors = [listener.as_fd()];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    net::sendmsg(socket, &[IoSlice::new(&[0])], &mut control, net::SendFlags::empty())?;
    Ok(())
}

/// The listener, if the child sent one before it became the program.
fn receive_listener(socket: &UnixStream) -> Option<OwnedFd> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    net::recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut control, net::RecvFlags::DONTWAIT)
        .ok()?;
    match control.drain().next()? {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    }
}
