//! How a warden starts its child, so that neither the child nor a descendant can get away.

use std::{io, os::unix::net::UnixStream, process::Command};

use rustix::process::{self, Pid, Signal};

use super::{Broker, broker, confinement::Confinement, sys};
use crate::sandbox::Policy;

/// Makes this process the parent of each descendant that is orphaned, and names it for `ps`.
///
/// A process group misses whatever calls `setsid`, and the parent-death signal reaches only direct
/// children. A subreaper can find them all.
pub(crate) fn become_warden() -> io::Result<()> {
    let _ = rustix::thread::set_name(c"turnhouse-ward");
    Ok(process::set_child_subreaper(Some(process::getpid()))?)
}

/// Starts a child that dies with this process, and is confined to `policy` if there is one. The
/// broker, if one is returned, must be served: some of the child's system calls wait for it.
///
/// This process must have only one thread.
pub(crate) fn spawn_confined(
    command: &mut Command,
    policy: Option<&Policy>,
    landlock_abi: u8,
) -> io::Result<(Pid, Option<Broker>)> {
    let mut confinement =
        policy.map(|policy| Confinement::prepare(policy, landlock_abi)).transpose()?;
    // The listener is made in the child, by entering the sandbox, and is passed back over these.
    let (warden_end, child_end) = UnixStream::pair()?;
    let child = sys::spawn_prepared(command, move || {
        if let Some(confinement) = confinement.take()
            && let Some(listener) = confinement.enter()?
        {
            broker::send_listener(&child_end, &listener)?;
        }
        Ok(process::set_parent_process_death_signal(Some(Signal::KILL))?)
    })?;
    let listener = broker::receive_listener(&warden_end);
    let broker = listener.zip(policy).map(|(listener, policy)| Broker::new(listener, policy));
    Ok((Pid::from_child(&child), broker))
}
