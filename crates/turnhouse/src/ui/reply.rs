//! A model's reply on stdout, as it is written.

use std::io::{self, IsTerminal, Write};

use super::{markdown, screen, terminal};

/// A block that is longer is printed as it stands, since it is parsed again as it grows.
const MAX_OPEN_BYTES: usize = 64 * 1024;
/// The live area keeps these rows for what comes under the reply.
const OTHER_ROWS: usize = 4;

#[derive(Clone, Copy, Default, PartialEq)]
enum Form {
    /// Each piece is printed as it comes. A pipe gets it unchanged.
    #[default]
    Stream,
    /// A line that is not finished is in the live area.
    Lines,
    /// So is a block that is not.
    Markdown,
}

#[derive(Default)]
pub(super) struct Reply {
    form: Form,
    /// What has not been printed for good.
    open: String,
    /// How many lines of the open block have been, since the live area had no room for them.
    printed: usize,
    /// A blank line is due before the next block.
    follows_a_block: bool,
    in_mid_line: bool,
}

impl Reply {
    pub(super) fn new(has_live_area: bool) -> Self {
        let form = match has_live_area && io::stdout().is_terminal() {
            true if console::colors_enabled() => Form::Markdown,
            true => Form::Lines,
            false => Form::Stream,
        };
        Self { form, ..Self::default() }
    }

    pub(super) fn push(&mut self, text: &str) -> io::Result<()> {
        if self.form == Form::Stream {
            return self.stream(text);
        }
        self.open += text;
        if self.open.len() > MAX_OPEN_BYTES {
            return self.finish();
        }
        // Nothing ends but with a line.
        let Some(end) = self.open.rfind('\n').filter(|_| text.contains('\n')) else {
            return Ok(());
        };
        let end = if self.form == Form::Markdown {
            markdown::last_block(&self.open[..=end])
        } else {
            end + 1
        };
        let closed = String::from_iter(self.open.drain(..end));
        self.close(&closed)
    }

    /// Prints all that is open, and ends its last line.
    pub(super) fn finish(&mut self) -> io::Result<()> {
        let rest = std::mem::take(&mut self.open);
        self.close(&rest)?;
        self.follows_a_block = false;
        if self.in_mid_line { self.stream("\n") } else { Ok(()) }
    }

    /// What is open, for the live area. It first prints the lines for which that has no room.
    pub(super) fn live(&mut self) -> io::Result<Vec<String>> {
        let mut lines = self.lines(&self.open);
        lines.drain(..self.printed.min(lines.len()));
        let surplus =
            lines.len().saturating_sub(screen::height().saturating_sub(OTHER_ROWS).max(2));
        print(lines.drain(..surplus))?;
        self.printed += surplus;
        Ok(lines)
    }

    fn close(&mut self, text: &str) -> io::Result<()> {
        let lines = self.lines(text);
        if lines.is_empty() {
            return Ok(());
        }
        self.follows_a_block = true;
        print(lines.into_iter().skip(std::mem::take(&mut self.printed)))
    }

    fn lines(&self, text: &str) -> Vec<String> {
        if self.form != Form::Markdown {
            return terminal::escape_controls(text).lines().map(str::to_owned).collect();
        }
        let mut lines = markdown::render(text, screen::width());
        if self.follows_a_block && !lines.is_empty() {
            lines.insert(0, String::new());
        }
        lines
    }

    fn stream(&mut self, text: &str) -> io::Result<()> {
        let mut stdout = io::stdout();
        if stdout.is_terminal() {
            stdout.write_all(terminal::escape_controls(text).as_bytes())?;
        } else {
            stdout.write_all(text.as_bytes())?;
        }
        self.in_mid_line = text.chars().next_back().map_or(self.in_mid_line, |last| last != '\n');
        stdout.flush()
    }
}

fn print(lines: impl Iterator<Item = String>) -> io::Result<()> {
    let text = String::from_iter(lines.map(|line| line + "\n"));
    if !text.is_empty() {
        screen::erase();
    }
    io::stdout().write_all(text.as_bytes())
}
