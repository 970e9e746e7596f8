//! Changes to files: as diffs, as the line that ends a turn, and as the outcome of a rewind.

use std::io::{self, IsTerminal, Write};

use console::Style;
use turnhouse_client::display::{self, reveal};
use turnhouse_protocol::{Rewind, api::FileChanges};

use super::terminal;

const MAX_LISTED: usize = 40;

/// Prints a diff's hunks on stderr, up to `max_lines`. The caller has named the file. Gives how many lines
/// that took.
pub(super) fn show_diff(diff: &str, max_lines: usize) -> usize {
    let lines = terminal::without_repeats(hunk_lines(diff).map(reveal));
    for line in lines.iter().take(max_lines) {
        terminal::styled_note(&format!("  {line}"), style(line));
    }
    if let Some(left @ 1..) = lines.len().checked_sub(max_lines) {
        terminal::note(format!("  ({left} more lines)"));
    }
    lines.len().min(max_lines)
}

/// A pipe gets a patch that `patch -p0` takes. `names_only` leaves the diffs out.
pub(crate) fn print(changes: &FileChanges, names_only: bool) -> io::Result<()> {
    if changes.files.is_empty() {
        terminal::note("no file has changed");
    }
    let mut stdout = io::stdout();
    for file in &changes.files {
        let name = terminal::one_line(&file.path, usize::MAX);
        writeln!(stdout, "{}", Style::new().bold().apply_to(format!("{} {name}", file.change)))?;
        let Some(diff) = file.diff.as_ref().filter(|_| !names_only) else { continue };
        if !stdout.is_terminal() {
            stdout.write_all(diff.as_bytes())?;
            continue;
        }
        for line in hunk_lines(diff) {
            writeln!(stdout, "{}", style(line).apply_to(reveal(line)))?;
        }
    }
    display::caveats("not covered", &changes.uncovered, &changes.notes, MAX_LISTED)
        .iter()
        .for_each(terminal::note);
    Ok(())
}

pub(crate) fn print_rewind(rewind: &Rewind) -> io::Result<()> {
    display::rewind(rewind, MAX_LISTED).iter().try_for_each(terminal::line)
}

/// Without the header that names the file.
fn hunk_lines(diff: &str) -> impl Iterator<Item = &str> {
    diff.lines().skip_while(|line| line.starts_with("--- ") || line.starts_with("+++ "))
}

fn style(line: &str) -> Style {
    match line.chars().next() {
        Some('+') => Style::new().green(),
        Some('-') => Style::new().red(),
        _ => Style::new().dim(),
    }
}
