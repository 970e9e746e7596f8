//! Terminals and shared memory that no other program sees. They need a mount namespace, which many
//! machines withhold, so nothing else in the sandbox depends on one.

use std::{fs, io, path::Path};

use rustix::{
    mount::{self, MountFlags, MountPropagationFlags},
    process::{getgid, getuid},
};

use super::sys;
use crate::sandbox::{Policy, SHARED_MEMORY, TERMINALS};

/// Mounts them if `policy` asks, and adds them to it. After a failure, this process is of no use.
pub(crate) fn mount_private_devices(policy: &mut Policy) -> io::Result<()> {
    let Some(folder) = &policy.shared_memory else { return Ok(()) };
    // A mount would hide what the user has given.
    let is_given = |device: &str| {
        let mut given = policy.read.iter().chain(&policy.write).chain(&policy.own);
        given.any(|path| path.starts_with(device) || Path::new(device).starts_with(path))
    };
    let devices = [SHARED_MEMORY, TERMINALS].map(|device| Some(device).filter(|it| !is_given(it)));
    enter()?;
    if let [Some(device), _] = devices {
        mount::mount_bind(folder, device)?;
    }
    if let [_, Some(device)] = devices {
        let flags = MountFlags::NOSUID | MountFlags::NOEXEC;
        mount::mount("devpts", device, "devpts", flags, c"newinstance,ptmxmode=666,max=256")?;
    }
    policy.own.extend(devices.into_iter().flatten().flat_map(fs::canonicalize));
    Ok(())
}

fn enter() -> io::Result<()> {
    let (user, group) = (getuid(), getgid().as_raw());
    // In a user namespace, root would lose its access to other users' files.
    if user.is_root() {
        sys::unshare(libc::CLONE_NEWNS)?;
    } else {
        sys::unshare(libc::CLONE_NEWUSER | libc::CLONE_NEWNS)?;
        fs::write("/proc/self/uid_map", format!("{0} {0} 1", user.as_raw()))?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
    }
    Ok(mount::mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?)
}
