//! The terminal's input. It is read only while a question is open, so that what is typed at other
//! times reaches the shell, or the chat's prompt.

use std::io::{self, IsTerminal};

use rustix::{
    fs::{Mode, OFlags, open},
    termios::{QueueSelector, tcflush},
};
use tokio::{io::AsyncReadExt, net::unix::pipe::Receiver};

pub(crate) struct Keyboard(Receiver);

impl Keyboard {
    /// With a prompt piped in, the keyboard is still there.
    pub(crate) fn open() -> Option<Self> {
        // Opened anew, since the shell shares stdin and must not find it non-blocking.
        let stdin = io::stdin().is_terminal().then_some("/proc/self/fd/0");
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = stdin
            .into_iter()
            .chain(["/dev/tty"])
            .find_map(|path| open(path, flags, Mode::empty()).ok())?;
        // A terminal can be waited on as a pipe can.
        Receiver::from_owned_fd_unchecked(file).ok().map(Self)
    }

    /// Drops what has been typed so far, a whole line or part of one.
    pub(crate) fn discard(&self) {
        let _ = tcflush(&self.0, QueueSelector::IFlush);
    }

    /// Cancel safe. It is empty at the end of input.
    pub(crate) async fn line(&mut self) -> String {
        // A terminal gives one line to each read.
        let mut line = [0; 4096];
        let read = self.0.read(&mut line).await;
        String::from_utf8_lossy(&line[..read.unwrap_or(0)]).into_owned()
    }
}
