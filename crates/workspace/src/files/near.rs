//! Help for a model that has retyped what it saw, and not quite as it is: with a plain space for a
//! no-break one, straight quotes for curly ones, or another indentation.

use std::path::{Path, PathBuf};

use similar::get_close_matches;
use turnhouse_home::text;

const MAX_SHOWN_BYTES: usize = 1200;
const MAX_ODD_NAMED: usize = 6;
/// The likeliest line is looked for only among this many, and only by its start.
const MAX_COMPARED_LINES: usize = 20_000;
const MAX_COMPARED_BYTES: usize = 160;
const MAX_FOLDER_ENTRIES: usize = 10_000;

/// The text in ASCII, so that characters which look alike are the same.
pub(super) fn in_ascii(text: &str) -> String {
    let mut folded = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            _ if c.is_ascii() => folded.push(c),
            _ if c.is_whitespace() => folded.push(' '),
            '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}' => {}
            '\u{2010}'..='\u{2015}' | '\u{2212}' => folded.push('-'),
            _ => folded += deunicode::deunicode_char(c).unwrap_or(""),
        }
    }
    folded
}

/// As `in_ascii`, and with no regard for spaces or case.
fn loosely(text: &str) -> String {
    in_ascii(text).to_ascii_lowercase().replace(char::is_whitespace, "").replace("--", "-")
}

/// Says where the file has something like `wanted`, and shows it as it is. Empty if it has nothing.
pub(super) fn passage(file: &[u8], wanted: &str) -> String {
    let is_utf8 = str::from_utf8(file).is_ok();
    let file = String::from_utf8_lossy(file);
    let lines = Vec::from_iter(file.lines());
    let Some((first, count)) =
        same_but_for_looks(&lines, wanted).or_else(|| most_alike(&lines, wanted))
    else {
        return String::new();
    };
    let found = lines[first..lines.len().min(first + count)].join("\n");
    let start = wanted.split_whitespace().next().and_then(|word| found.find(word)).unwrap_or(0);
    let shown = super::search::excerpt(&found, start, MAX_SHOWN_BYTES);
    let encoding = if !is_utf8 && shown.contains('\u{fffd}') {
        " Each \u{fffd} is a byte that is not UTF-8, so leave those out of `old`."
    } else {
        ""
    };
    let line = first + 1;
    format!(
        " The nearest text is at line {line}.{}{encoding}\n{shown}",
        odd_characters(&shown, wanted)
    )
}

/// The first line of such a passage, and how many it has.
fn same_but_for_looks(lines: &[&str], wanted: &str) -> Option<(usize, usize)> {
    let mut whole = String::new();
    let ends = Vec::from_iter(lines.iter().map(|line| {
        whole += &loosely(line);
        whole.len()
    }));
    let wanted = Some(loosely(wanted)).filter(|wanted| !wanted.is_empty())?;
    let start = whole.find(&wanted)?;
    let first = ends.partition_point(|end| *end <= start);
    Some((first, ends.partition_point(|end| *end < start + wanted.len()) - first + 1))
}

/// As above, for the passage around the line that is most like the longest of `wanted`.
fn most_alike(lines: &[&str], wanted: &str) -> Option<(usize, usize)> {
    fn start(line: &str) -> &str {
        text::cut(line.trim(), MAX_COMPARED_BYTES)
    }
    let (offset, longest) = wanted.lines().map(start).enumerate().max_by_key(|(_, it)| it.len())?;
    let starts = Vec::from_iter(lines.iter().take(MAX_COMPARED_LINES).map(|line| start(line)));
    let best = get_close_matches(longest, &starts, 1, 0.7).pop().filter(|it| !it.is_empty())?;
    let at = starts.iter().position(|line| *line == best)?;
    Some((at.saturating_sub(offset), wanted.lines().count()))
}

/// Names the characters of `found` that are easily taken for others, and that `wanted` lacks.
pub(super) fn odd_characters(found: &str, wanted: &str) -> String {
    let is_odd = |c: &char| {
        (*c == '\t' || !c.is_ascii()) && !wanted.contains(*c) && !"\u{fffd}…".contains(*c)
    };
    let mut odd = Vec::from_iter(found.chars().filter(is_odd));
    odd.sort_unstable();
    odd.dedup();
    let named = odd.iter().take(MAX_ODD_NAMED).map(|c| match c {
        '\t' => "a tab".to_owned(),
        _ => format!("U+{:04X}", u32::from(*c)),
    });
    if odd.is_empty() {
        String::new()
    } else {
        format!(" It has {}.", Vec::from_iter(named).join(", "))
    }
}

/// The path beneath `root` that looks like `relative`, which does not exist.
pub(crate) fn path(root: &Path, relative: &Path) -> Option<PathBuf> {
    let mut found = PathBuf::new();
    for part in relative {
        let folder = root.join(&found);
        if folder.join(part).symlink_metadata().is_ok() {
            found.push(part);
            continue;
        }
        let wanted = loosely(&part.to_string_lossy());
        let names =
            folder.read_dir().ok()?.take(MAX_FOLDER_ENTRIES).flatten().map(|it| it.file_name());
        found.push(names.filter(|name| loosely(&name.to_string_lossy()) == wanted).min()?);
    }
    (found != relative).then_some(found)
}

/// The words that tell a model of it.
pub(crate) fn did_you_mean(found: &str, wanted: &str) -> String {
    format!(" There is {found}, which looks like it.{}", odd_characters(found, wanted))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_passage_that_was_meant_is_shown_with_what_sets_it_apart() {
        let file = "one\nSay \u{201c}hi\u{201d} to 5\u{a0}kg\n\tif x:\n\t\treturn total(prices)\ncafe\u{301}\n";
        let rows = [
            (
                "\"hi\" to 5 kg",
                "line 2. It has U+00A0, U+201C, U+201D.\nSay \u{201c}hi\u{201d} to 5\u{a0}kg",
            ),
            (
                "    if x:\n        return",
                "line 3. It has a tab.\n\tif x:\n\t\treturn total(prices)",
            ),
            ("caf\u{e9}", "line 5. It has U+0301.\ncafe\u{301}"),
            ("4\treturn total(price)", "line 4.\n\t\treturn total(prices)"),
        ];
        for (wanted, expected) in rows {
            assert_eq!(
                passage(file.as_bytes(), wanted),
                format!(" The nearest text is at {expected}")
            );
        }
        assert_eq!(passage(file.as_bytes(), "nothing of the kind"), "");
    }
}
