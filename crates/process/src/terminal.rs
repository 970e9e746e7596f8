//! A pseudo-terminal for a warden's child. To the daemon it is still a pair of pipes.

use std::{
    ffi::OsString,
    fs::File,
    io,
    os::{fd::AsFd, unix::ffi::OsStringExt},
    path::PathBuf,
    process::Command,
    thread::{self, JoinHandle},
};

use rustix::{
    pty::{self, OpenptFlags},
    termios::{self, Winsize},
};

const SIZE: Winsize = Winsize { ws_row: 40, ws_col: 120, ws_xpixel: 0, ws_ypixel: 0 };

pub(crate) struct Terminal {
    /// The child's end, in `/dev/pts`.
    pub(crate) path: PathBuf,
    controller: File,
}

impl Terminal {
    /// Opens one, as all three streams of `command`.
    pub(crate) fn attach(command: &mut Command) -> io::Result<Self> {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let controller = pty::openpt(flags)?;
        pty::unlockpt(&controller)?;
        termios::tcsetwinsize(&controller, SIZE)?;
        let end = pty::ioctl_tiocgptpeer(&controller, flags)?;
        command.stdin(end.try_clone()?).stdout(end.try_clone()?).stderr(end);
        let path = OsString::from_vec(pty::ptsname(&controller, [])?.into_bytes()).into();
        Ok(Self { path, controller: controller.into() })
    }

    /// Types this process's stdin, and prints what the terminal shows. The thread that is returned
    /// ends once all of that is printed.
    pub(crate) fn relay(self) -> io::Result<JoinHandle<()>> {
        let mut typed = File::from(io::stdin().as_fd().try_clone_to_owned()?);
        let mut printed = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let (mut keyboard, mut screen) = (self.controller.try_clone()?, self.controller);
        thread::spawn(move || copy(&mut typed, &mut keyboard));
        Ok(thread::spawn(move || drop(copy(&mut screen, &mut printed))))
    }
}

/// Behind `dyn`, since `io::copy` would otherwise splice, which locks the pipe while it waits.
fn copy(from: &mut dyn io::Read, to: &mut dyn io::Write) -> io::Result<u64> {
    io::copy(from, to)
}
