//! Landlock does not stop `chmod`. So the warden makes the change, if the child may write the file.

use std::{
    ffi::{CStr, OsStr},
    fs::{self, Permissions},
    io,
    os::unix::{ffi::OsStrExt, fs::PermissionsExt},
    path::PathBuf,
};

use rustix::{fs::OFlags, io::Errno};

use super::{Answer, BrokerError, Brokered, caller::Caller};
use crate::linux::syscalls::FCHMODAT2;

pub(super) fn change(caller: &Caller<'_>, writable: &[PathBuf]) -> Brokered {
    let [first, second, third, fourth, ..] = caller.call.data.args;
    let (folder, path, mode, flags) = match caller.call.data.nr.into() {
        libc::SYS_fchmod => (first as i32, None, second, 0),
        libc::SYS_fchmodat => (first as i32, Some(second), third, 0),
        FCHMODAT2 => (first as i32, Some(second), third, fourth as i32),
        _chmod => (libc::AT_FDCWD, Some(first), second, 0),
    };
    let file = match path.map(|address| read_path(caller, address)).transpose()? {
        Some(path) if !path.as_os_str().is_empty() => {
            let follows = flags & libc::AT_SYMLINK_NOFOLLOW == 0;
            caller.pin(
                folder,
                Some(&path),
                if follows { OFlags::empty() } else { OFlags::NOFOLLOW },
            )?
        }
        Some(_) if flags & libc::AT_EMPTY_PATH == 0 => return Err(Errno::NOENT.into()),
        _ => caller.pin(folder, None, OFlags::empty())?,
    };
    if !file.is_within(writable) {
        return Err(BrokerError::Denied(
            Errno::PERM,
            format!("changing the mode of {}", file.real.display()),
        ));
    }
    // No set-user-id or set-group-id.
    fs::set_permissions(&file.handle, Permissions::from_mode(mode as u32 & 0o1777))?;
    Ok(Answer::Done(0))
}

fn read_path(caller: &Caller<'_>, address: u64) -> io::Result<PathBuf> {
    let bytes = caller.read(address, libc::PATH_MAX as usize)?;
    let path = CStr::from_bytes_until_nul(&bytes).map_err(|_| Errno::NAMETOOLONG)?;
    Ok(OsStr::from_bytes(path.to_bytes()).into())
}
