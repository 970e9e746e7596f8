//! Answers the system calls that the sandbox passes to the warden: those that Landlock cannot judge,
//! and whose arguments seccomp cannot see.
//!
//! The child can change its memory at any moment. So the warden makes such a call itself, on a copy
//! of the arguments. It lets the child's own call go on only where that cannot matter.

mod caller;
mod modes;
mod sockets;
mod times;

use std::{
    io,
    os::fd::{AsFd, OwnedFd},
    path::PathBuf,
    sync::Arc,
    thread,
};

use rustix::{
    io::Errno,
    pty::{self, OpenptFlags},
};

use self::caller::Caller;
use super::{descendants::is_descendant, procfs::parent_of, sys, syscalls};
use crate::{
    sandbox::{Network, Policy},
    uplink::Uplink,
};

/// How a brokered call succeeds.
enum Resolution {
    /// The warden has made it, with this result.
    Done(i64),
    /// The kernel is to make it after all.
    Continue,
}

/// Why a brokered call fails.
enum BrokerError {
    /// The sandbox forbids it, and the daemon is told what it was.
    Denied(Errno, String),
    Failed(io::Error),
}

type Brokered = Result<Resolution, BrokerError>;

impl<E: Into<io::Error>> From<E> for BrokerError {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

/// The warden's end of a child's seccomp filter.
pub(crate) struct Broker {
    listener: OwnedFd,
    /// The canonical folders and files in which the child may change modes and times.
    writable: Vec<PathBuf>,
    /// Those in which it may use Unix sockets.
    own: Vec<PathBuf>,
    network: Network,
    landlock_abi: u8,
    uplink: Arc<Uplink>,
}

impl Broker {
    pub(crate) fn new(
        listener: OwnedFd,
        policy: &Policy,
        landlock_abi: u8,
        uplink: Arc<Uplink>,
    ) -> Self {
        let own = policy.own.clone();
        let writable = [policy.write.clone(), own.clone()].concat();
        Self { listener, writable, own, network: policy.network.clone(), landlock_abi, uplink }
    }

    /// Answers calls until the listener fails.
    pub(crate) fn serve(self) {
        sys::wake_on_the_callers_cpu(self.listener.as_fd());
        let broker = Arc::new(self);
        loop {
            match sys::next_notification(broker.listener.as_fd()) {
                // It may wait for a server, or for the user.
                Ok(call) if libc::SYS_connect == libc::c_long::from(call.data.nr) => {
                    let shared = broker.clone();
                    if thread::Builder::new().spawn(move || shared.answer(&call)).is_err() {
                        sys::answer_notification(
                            broker.listener.as_fd(),
                            call.id,
                            -i64::from(libc::EAGAIN),
                        );
                    }
                }
                Ok(call) => broker.answer(&call),
                // The caller was killed while it waited.
                Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::EINTR)) => {}
                Err(_) => return,
            }
        }
    }

    fn answer(&self, call: &libc::seccomp_notif) {
        let listener = self.listener.as_fd();
        let result = match self.perform(&Caller { call, listener }) {
            Ok(Resolution::Continue) => return sys::continue_notification(listener, call.id),
            Ok(Resolution::Done(result)) => result,
            Err(BrokerError::Denied(errno, what)) => {
                self.uplink.denied(what);
                -i64::from(errno.raw_os_error())
            }
            Err(BrokerError::Failed(error)) => {
                -i64::from(error.raw_os_error().unwrap_or(libc::EPERM))
            }
        };
        sys::answer_notification(listener, call.id, result);
    }

    fn perform(&self, caller: &Caller<'_>) -> Brokered {
        let [first, second, third, ..] = caller.call.data.args;
        match caller.call.data.nr.into() {
            libc::SYS_socket => {
                Err(BrokerError::Denied(Errno::ACCESS, "a network connection".into()))
            }
            libc::SYS_connect => self.connect(caller),
            libc::SYS_bind => self.bind(caller),
            libc::SYS_listen => self.listen(caller),
            libc::SYS_utimensat => times::change(caller, &self.writable),
            libc::SYS_ioctl => open_terminal(caller, first, third),
            libc::SYS_setpriority | libc::SYS_ioprio_set => within_the_tree(second as i32),
            // Of a group, its leader.
            libc::SYS_kill if first as i32 != -1 => {
                within_the_tree((first as i32).saturating_abs())
            }
            call if syscalls::ON_A_PROCESS.contains(&call) || syscalls::SIGNALS.contains(&call) => {
                within_the_tree(first as i32)
            }
            _chmod => modes::change(caller, &self.writable),
        }
    }
}

/// Lets a call on another process or thread go on, if that is in the sandbox too. Its id is in a
/// register, where the caller cannot change it.
fn within_the_tree(pid: i32) -> Brokered {
    match pid {
        _ if pid == 0 || is_descendant(pid) => Ok(Resolution::Continue),
        1.. if parent_of(pid).is_none() => Err(Errno::SRCH.into()),
        _ => Err(Errno::PERM.into()),
    }
}

/// Opens the other end of a pseudo-terminal that the caller has made, as `openpty` asks. So it needs
/// no access to `/dev/pts`, where the user's own terminals are.
fn open_terminal(caller: &Caller<'_>, controller: u64, flags: u64) -> Brokered {
    let flags = OpenptFlags::from_bits_retain(flags as u32);
    let end = pty::ioctl_tiocgptpeer(caller.descriptor(controller)?, flags | OpenptFlags::NOCTTY)?;
    Ok(Resolution::Done(caller.give(end.as_fd(), flags.contains(OpenptFlags::CLOEXEC))?))
}
