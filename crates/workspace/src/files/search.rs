use std::{io, path::Path};

use grep_matcher::Matcher;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{
    BinaryDetection, Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch, sinks::Lossy,
};
use turnhouse_protocol::extension::ToolOutput;

use super::{
    near,
    walk::{Lines, Walk},
};
use crate::{
    call::CallLimits,
    error::OperationError,
    folder::{Folder, Resolved},
    operation::Search,
};

const MAX_SHOWN_LINE_BYTES: usize = 400;
const MAX_SEARCHED_LINE_BYTES: usize = 16 * 1024 * 1024;

pub(crate) fn search(
    folder: &Folder,
    start: Resolved,
    input: Search,
    call: &CallLimits,
) -> Result<ToolOutput, OperationError> {
    let matcher = &compile(&input.pattern)?;
    let context = input.context.unwrap_or(0);
    let mut searcher = searcher().before_context(context).after_context(context).build();
    let glob = input.among.glob.as_deref();
    let walk = Walk::new(folder, &start, glob, call)?;
    let mut lines = Lines::new(call);
    for (path, _) in walk.entries(true) {
        let file = match folder.open_file(&Resolved::found(path.clone())) {
            Ok(file) => file,
            Err(OperationError::Io(error)) if error.kind() == io::ErrorKind::PermissionDenied => {
                walk.pass_over(&path, "it cannot be read");
                continue;
            }
            // A link, which the walk has noted, or no file any more.
            Err(_) => continue,
        };
        let name = folder.shown(&path);
        let mut found = Found {
            name: &name,
            matcher,
            lines: &mut lines,
            is_binary: false,
            hides_a_match: false,
        };
        // One file that cannot be read does not spoil the search.
        match searcher.search_reader(matcher, file, &mut found) {
            Ok(()) if found.hides_a_match => walk.pass_over(&path, "it matches, and is binary"),
            Ok(()) => {}
            Err(error) if error.raw_os_error().is_some() => {
                walk.pass_over(&path, "it cannot be read")
            }
            Err(_) => walk.pass_over(&path, "all from its first line of over 16 MiB"),
        }
        if lines.is_full {
            break;
        }
    }
    let mut nothing = "There are no matches, unless in files that git ignores.".to_owned();
    if lines.is_empty() {
        nothing.extend(lookalike(folder, &Walk::new(folder, &start, glob, call)?, &input.pattern));
    }
    Ok(walk.output(lines, &nothing))
}

fn compile(pattern: &str) -> Result<RegexMatcher, grep_regex::Error> {
    RegexMatcherBuilder::new()
        .multi_line(true)
        .crlf(true)
        .line_terminator(Some(b'\n'))
        .build(pattern)
}

fn searcher() -> SearcherBuilder {
    let mut builder = SearcherBuilder::new();
    builder.binary_detection(BinaryDetection::convert(0)).heap_limit(Some(MAX_SEARCHED_LINE_BYTES));
    builder
}

/// Writes one file's lines as grep does.
struct Found<'a> {
    name: &'a str,
    matcher: &'a RegexMatcher,
    lines: &'a mut Lines,
    is_binary: bool,
    hides_a_match: bool,
}

impl Found<'_> {
    fn push(&mut self, mark: char, number: Option<u64>, line: &[u8], focus: usize) -> bool {
        let focus = String::from_utf8_lossy(&line[..focus]).len();
        let shown = excerpt(String::from_utf8_lossy(line).trim_end(), focus, MAX_SHOWN_LINE_BYTES);
        self.lines.push(&format!("{}{mark}{}{mark}{shown}", self.name, number.unwrap_or(0)))
    }
}

impl Sink for Found<'_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, line: &SinkMatch<'_>) -> io::Result<bool> {
        self.hides_a_match = self.is_binary;
        let at = self.matcher.find(line.bytes()).ok().flatten().map_or(0, |found| found.start());
        Ok(!self.is_binary && self.push(':', line.line_number(), line.bytes(), at))
    }

    fn context(&mut self, _: &Searcher, line: &SinkContext<'_>) -> io::Result<bool> {
        Ok(self.is_binary || self.push('-', line.line_number(), line.bytes(), 0))
    }

    fn context_break(&mut self, _: &Searcher) -> io::Result<bool> {
        Ok(self.is_binary || self.lines.push("--"))
    }

    fn binary_data(&mut self, _: &Searcher, _: u64) -> io::Result<bool> {
        self.is_binary = true;
        Ok(true)
    }
}

/// At most `max_bytes` of the text, with the byte at `focus` near their start. `…` marks each cut.
pub(super) fn excerpt(text: &str, focus: usize, max_bytes: usize) -> String {
    let latest = text.len().saturating_sub(max_bytes);
    let start = if focus < max_bytes / 2 { 0 } else { (focus - max_bytes / 4).min(latest) };
    let start = text.ceil_char_boundary(start);
    let end = text.floor_char_boundary(start + max_bytes);
    let mark = |is_cut| if is_cut { "…" } else { "" };
    format!("{}{}{}", mark(start > 0), &text[start..end], mark(end < text.len()))
}

/// Tells of the first line that would match if characters which look alike were the same.
fn lookalike(folder: &Folder, walk: &Walk<'_>, pattern: &str) -> Option<String> {
    // Other patterns are nearly always names in code, and this reads every file again.
    if pattern.is_ascii() && !pattern.contains([' ', '\'', '"', '-']) {
        return None;
    }
    let plain = compile(&near::in_ascii(pattern)).ok()?;
    let candidates = compile(if pattern.is_ascii() { r"(?-u:[\x80-\xff])" } else { "." }).ok()?;
    let mut searcher = searcher().binary_detection(BinaryDetection::quit(0)).build();
    let mut in_file = |path: &Path| {
        let mut found = None;
        let sink = Lossy(|number, line: &str| {
            if let Ok(Some(at)) = plain.find(near::in_ascii(line).as_bytes()) {
                let shown = excerpt(line.trim_end(), at.start(), MAX_SHOWN_LINE_BYTES);
                let odd = near::odd_characters(&shown, pattern);
                found = Some(format!(
                    " This line looks like one.{odd}\n{}:{number}:{shown}",
                    folder.shown(path)
                ));
            }
            Ok(found.is_none())
        });
        let file = folder.open_file(&Resolved::found(path.to_owned())).ok()?;
        searcher.search_reader(&candidates, file, sink).ok()?;
        found
    };
    walk.entries(true).find_map(|(path, _)| in_file(&path))
}
