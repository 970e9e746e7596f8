//! The terminal's input while a turn runs. Outside a chat it is read only while a question is open, so that
//! what is typed at other times reaches the shell.

use std::{
    collections::VecDeque,
    io::{self, IsTerminal, Write},
    time::Duration,
};

use anstyle_parse::{Params, Parser, Perform};
use rustix::{
    fs::{Mode, OFlags, open},
    termios::{self, LocalModes, OptionalActions, QueueSelector, SpecialCodeIndex, Termios},
};
use tokio::{
    io::AsyncReadExt,
    net::unix::pipe::Receiver,
    signal::unix::{SignalKind, signal},
    time::timeout,
};

use super::{screen, terminal};

const ESCAPE: u8 = 0x1b;
/// An arrow key's bytes begin with that of Esc, and the rest follow within this time.
const ESCAPE_PATIENCE: Duration = Duration::from_millis(40);

/// The terminal, opened for reading keys without blocking the runtime.
pub(crate) struct Keyboard {
    terminal: Receiver,
    /// Set while it is being read.
    usual_modes: Option<Termios>,
    parser: Parser,
    decoder: Decoder,
    /// The last byte was that of Esc.
    may_be_escape: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Key {
    Char(char),
    Backspace,
    EraseWord,
    EraseLine,
    Enter,
    Escape,
    /// Ctrl-D, or the terminal has gone.
    End,
}

#[derive(Default)]
struct Decoder {
    keys: VecDeque<Key>,
    is_pasting: bool,
    /// The next character ends a sequence such as that of F1.
    skips_one: bool,
}

impl Keyboard {
    /// Opens the controlling terminal, even if stdin is a pipe. `None` if there is none, or if stderr is
    /// not a terminal to ask on.
    pub(crate) fn open() -> Option<Self> {
        // Opened anew, since the shell shares stdin and must not find it non-blocking.
        let stdin = io::stdin().is_terminal().then_some("/proc/self/fd/0");
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let mut paths =
            stdin.into_iter().chain(["/dev/tty"]).filter(|_| io::stderr().is_terminal());
        let file = paths.find_map(|path| open(path, flags, Mode::empty()).ok())?;
        // A terminal can be waited on as a pipe can.
        let terminal = Receiver::from_owned_fd_unchecked(file).ok()?;
        Some(Self {
            terminal,
            usual_modes: None,
            parser: Parser::default(),
            decoder: Decoder::default(),
            may_be_escape: false,
        })
    }

    /// From now on it gets each key, with no echo. Ctrl-C stays a signal.
    pub(crate) fn listen(&mut self) {
        if self.usual_modes.is_none()
            && let Ok(usual) = termios::tcgetattr(&self.terminal)
        {
            let mut modes = usual.clone();
            modes.local_modes -= LocalModes::ICANON | LocalModes::ECHO;
            modes.special_codes[SpecialCodeIndex::VMIN] = 1;
            modes.special_codes[SpecialCodeIndex::VTIME] = 0;
            let _ = termios::tcsetattr(&self.terminal, OptionalActions::Now, &modes);
            self.usual_modes = Some(usual);
            mark_pastes(true);
        }
    }

    /// Gives the terminal back as it was.
    pub(crate) fn release(&mut self) {
        if let Some(usual) = self.usual_modes.take() {
            mark_pastes(false);
            let _ = termios::tcsetattr(&self.terminal, OptionalActions::Now, &usual);
        }
    }

    pub(crate) fn is_listening(&self) -> bool {
        self.usual_modes.is_some()
    }

    /// As after a hang-up.
    pub(crate) fn is_gone(&self) -> bool {
        termios::tcgetattr(&self.terminal).is_err()
    }

    /// Drops what has been typed so far.
    pub(crate) fn discard(&mut self) {
        self.decoder.keys.clear();
        let _ = termios::tcflush(&self.terminal, QueueSelector::IFlush);
    }

    /// Takes what has been typed so far as part of `line`.
    pub(crate) fn add_typed_ahead(&mut self, line: &mut String) {
        let mut bytes = [0; 4096];
        while let Ok(read @ 1..) = rustix::io::read(&self.terminal, &mut bytes) {
            self.decode(&bytes[..read]);
        }
        for key in self.decoder.keys.drain(..) {
            let is_a_break = key == Key::Enter && !line.is_empty();
            if is_a_break { line.push('\n') } else { key.edit(line) }
        }
    }

    /// Whether more came with the last key, as it does in a paste that the terminal has not marked.
    pub(crate) fn has_more(&self) -> bool {
        !self.decoder.keys.is_empty()
    }

    /// Cancel safe.
    pub(crate) async fn key(&mut self) -> Key {
        loop {
            if let Some(key) = self.decoder.keys.pop_front() {
                return key;
            }
            let mut bytes = [0; 4096];
            let patience = if self.may_be_escape { ESCAPE_PATIENCE } else { Duration::MAX };
            match timeout(patience, self.terminal.read(&mut bytes)).await {
                Ok(Ok(read @ 1..)) => self.decode(&bytes[..read]),
                Ok(_) => return Key::End,
                Err(_) => {
                    self.may_be_escape = false;
                    self.parser = Parser::default();
                    return Key::Escape;
                }
            }
        }
    }

    /// Asks one question, and takes nothing that was typed before it. Esc and Ctrl-C give an empty answer.
    pub(crate) async fn ask(&mut self, question: &str) -> io::Result<String> {
        let mut interrupts = signal(SignalKind::interrupt())?;
        self.listen();
        self.discard();
        let mut answer = String::new();
        loop {
            screen::draw(&typed_lines(question, &answer));
            let key = tokio::select! {
                key = self.key() => key,
                _ = interrupts.recv() => Key::Escape,
            };
            match key {
                Key::Enter => break,
                Key::Escape | Key::End => {
                    answer.clear();
                    break;
                }
                key => key.edit(&mut answer),
            }
        }
        screen::keep();
        self.release();
        Ok(answer)
    }

    fn decode(&mut self, bytes: &[u8]) {
        for byte in bytes {
            self.parser.advance(&mut self.decoder, *byte);
        }
        self.may_be_escape = bytes.ends_with(&[ESCAPE]) && !self.decoder.is_pasting;
    }
}

impl Drop for Keyboard {
    fn drop(&mut self) {
        self.release();
    }
}

impl Key {
    /// Applies it to a line that is being typed. The cursor is always at the end.
    pub(crate) fn edit(self, line: &mut String) {
        match self {
            Self::Char(c) => line.push(c),
            Self::Backspace => _ = line.pop(),
            Self::EraseWord => {
                line.truncate(line.trim_end().trim_end_matches(|c: char| !c.is_whitespace()).len())
            }
            Self::EraseLine => line.clear(),
            Self::Enter | Self::Escape | Self::End => {}
        }
    }
}

/// A prompt with what has been typed at it, for the live area.
pub(crate) fn typed_lines(prompt: &str, typed: &str) -> Vec<String> {
    let text = format!("{prompt}{}", terminal::escape_controls(terminal::last_chars(typed, 4000)));
    text.split('\n').map(str::to_owned).collect()
}

fn mark_pastes(on: bool) {
    if screen::is_capable() {
        let _ = write!(io::stderr(), "\x1b[?2004{}", if on { 'h' } else { 'l' });
    }
}

impl Perform for Decoder {
    fn print(&mut self, c: char) {
        if !std::mem::take(&mut self.skips_one) {
            self.keys.push_back(if c == '\x7f' { Key::Backspace } else { Key::Char(c) });
        }
    }

    fn execute(&mut self, byte: u8) {
        self.keys.extend(match byte {
            b'\r' | b'\n' if self.is_pasting => Some(Key::Char('\n')),
            b'\r' | b'\n' => Some(Key::Enter),
            b'\t' => Some(Key::Char('\t')),
            _ if self.is_pasting => None,
            0x08 | 0x7f => Some(Key::Backspace),
            0x17 => Some(Key::EraseWord),
            0x15 => Some(Key::EraseLine),
            0x04 => Some(Key::End),
            _ => None,
        });
    }

    fn csi_dispatch(&mut self, params: &Params, _: &[u8], _: bool, action: u8) {
        if let (Some([mark @ (200 | 201)]), b'~') = (params.iter().next(), action) {
            self.is_pasting = *mark == 200;
        }
    }

    fn esc_dispatch(&mut self, _: &[u8], _: bool, byte: u8) {
        self.skips_one = byte == b'O';
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_paste_stays_one_line_and_other_sequences_type_nothing() {
        let (mut parser, mut decoder) = (<Parser>::default(), Decoder::default());
        for byte in "né\x7fo\x1b[A\x1bOP two\x17\x1b[200~a\n\tb\x1b[201~\n".bytes() {
            parser.advance(&mut decoder, byte);
        }
        let mut line = String::new();
        decoder.keys.iter().for_each(|key| key.edit(&mut line));
        assert_eq!(line, "no a\n\tb");
        assert_eq!(decoder.keys.iter().filter(|key| **key == Key::Enter).count(), 1);
    }
}
