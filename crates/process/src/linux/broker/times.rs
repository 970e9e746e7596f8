//! Landlock does not stop `touch` from setting a file's times. Where a policy must, the warden sets them,
//! if the child may write the file.

use std::path::PathBuf;

use rustix::{
    fs::{self, AtFlags, Timespec, Timestamps},
    io::Errno,
};

use super::{BrokerError, Brokered, Resolution, caller::Caller};

pub(super) fn change(caller: &Caller<'_>, writable: &[PathBuf]) -> Brokered {
    let [folder, path, times, flags, ..] = caller.call.data.args;
    let file = caller.pin_named(folder as i32, Some(path).filter(|at| *at != 0), flags as i32)?;
    if !file.is_within(writable) {
        return Err(BrokerError::Denied(Errno::PERM, format!("writing {}", file.real.display())));
    }
    let numbers = match times {
        0 => [0, fs::UTIME_NOW, 0, fs::UTIME_NOW],
        address => {
            let bytes: [u8; 32] = caller.read(address, 32)?.try_into().map_err(|_| Errno::FAULT)?;
            std::array::from_fn(|at| i64::from_ne_bytes(bytes.as_chunks().0[at]))
        }
    };
    let time = |at: usize| Timespec { tv_sec: numbers[at], tv_nsec: numbers[at + 1] };
    let times = Timestamps { last_access: time(0), last_modification: time(2) };
    fs::utimensat(fs::CWD, &file.handle, &times, AtFlags::empty())?;
    Ok(Resolution::Done(0))
}
