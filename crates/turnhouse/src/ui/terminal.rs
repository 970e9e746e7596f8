//! Printing. Text from models, tools and sidecars may hold escape sequences; they are shown, never
//! obeyed.

use std::{
    fmt::Display,
    io::{self, IsTerminal, Write},
};

use jiff::Timestamp;
use serde::Serialize;
pub(crate) use turnhouse_client::display::{escape_controls, one_line};
use turnhouse_protocol::{Costs, Subtotal, Usage};

use super::{question::Said, screen};

/// Prints a line on stdout.
pub(crate) fn line(text: impl Display) -> io::Result<()> {
    screen::erase();
    writeln!(io::stdout(), "{}", escape_controls(&text.to_string()))
}

/// As `note`, in a style if stderr is a terminal and `NO_COLOR` is not set.
pub(crate) fn styled_note(text: &str, style: console::Style) {
    screen::erase();
    let _ = writeln!(io::stderr(), "{}", style.for_stderr().apply_to(escape_controls(text)));
}

/// A line on stderr, which may be closed.
pub(crate) fn note(text: impl Display) {
    screen::erase();
    let _ = writeln!(io::stderr(), "{}", escape_controls(&text.to_string()));
}

/// Asks on the terminal. Anything but a yes is a no.
pub(crate) fn confirm(question: &str) -> io::Result<bool> {
    write!(io::stderr(), "{question} [y/N] ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(Said::of(&answer) == Said::Yes)
}

pub(crate) fn json(value: &impl Serialize) -> io::Result<()> {
    let mut json = serde_json::to_string(value)?;
    // JSON need not escape all that a terminal obeys or hides, but it may.
    if io::stdout().is_terminal() {
        let escaped = |c: char| match turnhouse_client::display::is_invisible(c) {
            true => {
                c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect()
            }
            false => c.to_string(),
        };
        json = json.chars().map(escaped).collect();
    }
    writeln!(io::stdout(), "{json}")
}

/// For the live area. The text has been escaped.
pub(super) fn dim(text: &str) -> String {
    console::Style::new().dim().for_stderr().apply_to(text).to_string()
}

/// The lines, with a count in place of each long run of one line, or of spaces.
pub(super) fn without_repeats(lines: impl Iterator<Item = String>) -> Vec<String> {
    const MAX_LINES: usize = 3;
    const MAX_SPACES: usize = 60;
    let squeezed = |line: String| {
        let chars = Vec::from_iter(line.chars());
        let runs = chars.chunk_by(|a, b| a.is_whitespace() == b.is_whitespace());
        String::from_iter(runs.map(|run| match run.len() {
            count if count > MAX_SPACES && run[0].is_whitespace() => format!(" ({count} spaces) "),
            _ => String::from_iter(run),
        }))
    };
    let lines = Vec::from_iter(lines.map(squeezed));
    let runs =
        lines.chunk_by(|a, b| a.trim_end() == b.trim_end()).flat_map(|run| match run.len() {
            ..=MAX_LINES => run.to_vec(),
            count => vec![run[0].clone(), format!("(that line {} more times)", count - 1)],
        });
    runs.collect()
}

/// Prints `value` with `--json`, and otherwise `text`.
pub(crate) fn report(as_json: bool, value: &impl Serialize, text: impl Display) -> io::Result<()> {
    if as_json { json(value) } else { line(text) }
}

/// A labelled line of a description.
pub(crate) fn field(label: &str, text: &str) -> String {
    format!("  {label:<11}{}", one_line(text, usize::MAX))
}

/// Tokens and cost, as in `120 tokens in, 30 out, cost 0.0009 USD`.
pub(crate) fn spending(usage: Usage, costs: &Costs) -> String {
    let cost = money(costs).map(|cost| format!(", cost {cost}")).unwrap_or_default();
    format!("{} tokens in, {} out{cost}", usage.all_input_tokens(), usage.output_tokens)
}

/// Such as `0.0090 USD + 0.0200 EUR`. One call often costs less than a hundredth of a unit.
pub(crate) fn money(costs: &Costs) -> Option<String> {
    let amount = |Subtotal { cost, currency, .. }: &Subtotal| {
        let decimals = if *cost == 0.0 || *cost >= 0.001 { 4 } else { 6 };
        let currency = currency.as_ref().map(|code| format!(" {code}")).unwrap_or_default();
        format!("{cost:.decimals$}{currency}")
    };
    costs.subtotals().iter().map(amount).reduce(|first, second| format!("{first} + {second}"))
}

pub(crate) fn ago(time: Timestamp) -> String {
    match Timestamp::now().duration_since(time).as_mins() {
        ..1 => "just now".into(),
        minutes @ ..60 => format!("{minutes} min ago"),
        minutes @ ..2880 => format!("{} h ago", minutes / 60),
        _ => time.strftime("%Y-%m-%d").to_string(),
    }
}

/// As [`ago`], for milliseconds since 1970.
pub(crate) fn ago_ms(time: i64) -> String {
    Timestamp::from_millisecond(time).map_or("-".into(), ago)
}

pub(crate) fn last_chars(text: &str, count: usize) -> &str {
    text.char_indices()
        .rev()
        .nth(count)
        .map_or(text, |(at, before)| &text[at + before.len_utf8()..])
}

/// Prints aligned columns under a header.
pub(crate) fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    columns([header.map(str::to_owned)].into_iter().chain(rows).map(Vec::from))
}

/// Prints rows with each column as wide as its widest cell.
pub(crate) fn columns(rows: impl IntoIterator<Item = Vec<String>>) -> io::Result<()> {
    let flatten = |row: Vec<String>| row.iter().map(|cell| one_line(cell, usize::MAX)).collect();
    let rows: Vec<Vec<_>> = rows.into_iter().map(flatten).collect();
    let width =
        |column: usize| rows.iter().filter_map(|row| Some(row.get(column)?.chars().count())).max();
    let widths: Vec<_> = (0..).map_while(width).collect();
    rows.iter().try_for_each(|row| {
        let padded = row
            .iter()
            .zip(&widths)
            .map(|(cell, width)| cell.clone() + &" ".repeat(width - cell.chars().count()));
        line(padded.collect::<Vec<_>>().join("  ").trim_end())
    })
}

pub(crate) fn yes_or_no(flag: bool) -> String {
    if flag { "yes" } else { "no" }.to_owned()
}
