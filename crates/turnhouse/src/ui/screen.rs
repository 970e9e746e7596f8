//! The live area: a few lines at the bottom of the terminal that are drawn anew as a turn goes on.
//!
//! All else is printed for good, and so stays in the terminal's scrollback. Whatever prints calls
//! [`erase`] first.

use std::io::{self, IsTerminal, Write};

use console::Term;
use parking_lot::Mutex;
use textwrap::core::Word;

/// The rows that are on the screen now. The cursor is at the end of the last.
static DRAWN: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// Whether stderr is a terminal that can move its cursor.
pub(crate) fn is_capable() -> bool {
    io::stderr().is_terminal() && std::env::var_os("TERM").is_some_and(|term| term != "dumb")
}

/// How many rows the live area may have. One that scrolled off the top could not be erased.
pub(crate) fn height() -> usize {
    usize::from(Term::stderr().size().0).saturating_sub(2).max(1)
}

/// One less than the terminal's, since terminals differ in what they do at the last column.
pub(crate) fn width() -> usize {
    usize::from(Term::stderr().size().1).saturating_sub(1).max(10)
}

/// The rows that a line takes. It may have styles.
fn rows(line: &str) -> Vec<String> {
    let line = line.replace('\t', "    ");
    // The mark keeps the spaces at its end, after which the cursor stands, and takes that one's place.
    let marked = format!("{line}_");
    let word = Word::from(&marked);
    let mut rows = Vec::from_iter(word.break_apart(width()).map(|row| row.word.to_owned()));
    rows.last_mut().and_then(String::pop);
    rows
}

/// Shows the last of these lines that fit. Their control characters must have been escaped.
pub(crate) fn draw(lines: &[String]) {
    let height = height();
    let mut wanted =
        Vec::from_iter(lines[lines.len().saturating_sub(height)..].iter().flat_map(|it| rows(it)));
    wanted.drain(..wanted.len().saturating_sub(height));
    let drawn = &mut *DRAWN.lock();
    let (old, new) = (drawn.join("\n"), wanted.join("\n"));
    // Typing only adds to it, which even a terminal that cannot move its cursor can show.
    let text = new.strip_prefix(&old).map_or_else(|| erasure(drawn.len()) + &new, str::to_owned);
    let _ = io::stderr().write_all(text.as_bytes());
    *drawn = wanted;
}

pub(crate) fn erase() {
    let rows = std::mem::take(&mut *DRAWN.lock()).len();
    let _ = io::stderr().write_all(erasure(rows).as_bytes());
}

/// Leaves what is drawn on the screen for good.
pub(crate) fn keep() {
    if !std::mem::take(&mut *DRAWN.lock()).is_empty() {
        let _ = writeln!(io::stderr());
    }
}

pub(crate) fn is_blank() -> bool {
    DRAWN.lock().is_empty()
}

fn erasure(rows: usize) -> String {
    match rows {
        0 => String::new(),
        _ if !is_capable() => "\n".into(),
        1 => "\r\x1b[J".into(),
        _ => format!("\r\x1b[{}A\x1b[J", rows - 1),
    }
}
