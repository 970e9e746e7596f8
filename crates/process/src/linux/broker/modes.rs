//! Landlock does not stop `chmod`. So the warden makes the change, if the child may write the file.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::PathBuf,
};

use rustix::io::Errno;

use super::{BrokerError, Brokered, Resolution, caller::Caller};
use crate::linux::syscalls::FCHMODAT2;

pub(super) fn change(caller: &Caller<'_>, writable: &[PathBuf]) -> Brokered {
    let [first, second, third, fourth, ..] = caller.call.data.args;
    let (folder, path, mode, flags) = match caller.call.data.nr.into() {
        libc::SYS_fchmod => (first as i32, None, second, 0),
        libc::SYS_fchmodat => (first as i32, Some(second), third, 0),
        FCHMODAT2 => (first as i32, Some(second), third, fourth as i32),
        _chmod => (libc::AT_FDCWD, Some(first), second, 0),
    };
    let file = caller.pin_named(folder, path, flags)?;
    if !file.is_within(writable) {
        return Err(BrokerError::Denied(
            Errno::PERM,
            format!("changing the mode of {}", file.real.display()),
        ));
    }
    // No set-user-id or set-group-id.
    fs::set_permissions(&file.handle, Permissions::from_mode(mode as u32 & 0o1777))?;
    Ok(Resolution::Done(0))
}
