//! The unified diff of a change, for clients to show.

use std::{fmt::Write, ops::Range, time::Duration};

use similar::TextDiff;

const CONTEXT_LINES: usize = 3;
const PATIENCE: Duration = Duration::from_millis(200);
/// Comparing takes about thirty times this in memory.
const MAX_COMPARED_BYTES: usize = 2 * 1024 * 1024;

/// Only the stretch from the first difference to the last is compared. None if that is too long, or
/// is not text.
pub(crate) fn unified(name: &str, old: &[u8], new: &[u8]) -> Option<String> {
    let (start, tail) = unchanged_ends(old, new);
    let [old_part, new_part] = [old, new].map(|file| &file[start..file.len() - tail]);
    if old_part.len() + new_part.len() > MAX_COMPARED_BYTES
        || old_part.contains(&0)
        || new_part.contains(&0)
    {
        return None;
    }
    let [old_part, new_part] = [old_part, new_part].map(String::from_utf8_lossy);
    let diff = TextDiff::configure().timeout(PATIENCE).diff_lines(&old_part, &new_part);
    let lines_before = memchr::memchr_iter(b'\n', &old[..start]).count();

    let mut text = String::new();
    for hunk in diff.unified_diff().context_radius(CONTEXT_LINES).iter_hunks() {
        if text.is_empty() {
            text = format!("--- {name}\n+++ {name}\n");
        }
        let (first, last) = hunk.ops().first().zip(hunk.ops().last())?;
        let old_lines = lines(first.old_range().start..last.old_range().end, lines_before);
        let new_lines = lines(first.new_range().start..last.new_range().end, lines_before);
        // Its own header counts lines from the start of the stretch.
        let hunk = hunk.to_string();
        write!(text, "@@ -{old_lines} +{new_lines} @@\n{}", hunk.split_once('\n')?.1).ok()?;
    }
    Some(text)
}

/// How many bytes at the start, and at the end, are whole lines that no hunk needs.
fn unchanged_ends(old: &[u8], new: &[u8]) -> (usize, usize) {
    let head = old.iter().zip(new).take_while(|(a, b)| a == b).count();
    let ends = old[head..].iter().rev().zip(new[head..].iter().rev());
    let tail = ends.take_while(|(a, b)| a == b).count();
    let start = memchr::memrchr_iter(b'\n', &old[..head]).nth(CONTEXT_LINES).map_or(0, |at| at + 1);
    let needed = memchr::memchr_iter(b'\n', &old[old.len() - tail..]).nth(CONTEXT_LINES);
    (start, needed.map_or(0, |at| tail - at - 1))
}

/// A range of lines, as a hunk's header has it.
fn lines(range: Range<usize>, before: usize) -> String {
    match (range.start + before, range.len()) {
        (start, 0) => format!("{start},0"),
        (start, 1) => format!("{}", start + 1),
        (start, count) => format!("{},{count}", start + 1),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_the_diff_of_the_whole_files() {
        let old: String = (1..=40).map(|number| format!("line {number}.\n")).collect();
        let changes = [
            old.clone(),
            String::new(),
            old.replace("line 1.", "first"),
            old.replace("line 20.", "middle\nof it"),
            old.replace("line 20.\n", ""),
            old.replace("line 9.", "two").replace("line 31.", "hunks"),
            old.replace("line 40.\n", "no newline"),
            format!("{old}line 41.\n"),
        ];
        for new in changes {
            for (old, new) in [(&old, &new), (&new, &old)] {
                let whole =
                    TextDiff::from_lines(old, new).unified_diff().header("f", "f").to_string();
                assert_eq!(unified("f", old.as_bytes(), new.as_bytes()), Some(whole));
            }
        }
    }
}
