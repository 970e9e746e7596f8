//! `list` and `search`. Neither follows a link, or shows a file that `read` would refuse.

use std::path::{Path, PathBuf};

use grep_regex::RegexMatcherBuilder;
use grep_searcher::{BinaryDetection, SearcherBuilder, sinks::Lossy};
use ignore::{WalkBuilder, overrides::OverrideBuilder};
use turnhouse_home::text;
use turnhouse_protocol::extension::ToolOutput;

use crate::{
    call::CallLimits,
    error::OperationError,
    folder::{Folder, Resolved},
    operation::{List, Search},
};

const MAX_SHOWN_LINE_BYTES: usize = 400;
const MAX_SEARCHED_LINE_BYTES: usize = 16 * 1024 * 1024;

pub(crate) fn list(
    folder: &Folder,
    start: Resolved,
    list: List,
    call: &CallLimits,
) -> Result<ToolOutput, OperationError> {
    let mut lines = Lines::new(call);
    for (path, is_folder) in walk(folder, &start, list.glob.as_deref(), list.glob.is_some(), call)?
    {
        if !lines.push(&format!("{}{}", folder.shown(&path), if is_folder { "/" } else { "" })) {
            break;
        }
    }
    Ok(lines.into_output("There are no files, unless git ignores them."))
}

pub(crate) fn search(
    folder: &Folder,
    start: Resolved,
    input: Search,
    call: &CallLimits,
) -> Result<ToolOutput, OperationError> {
    let matcher = RegexMatcherBuilder::new()
        .multi_line(true)
        .crlf(true)
        .line_terminator(Some(b'\n'))
        .build(&input.pattern)?;
    let mut searcher = SearcherBuilder::new()
        .binary_detection(BinaryDetection::quit(0))
        .heap_limit(Some(MAX_SEARCHED_LINE_BYTES))
        .build();
    let mut lines = Lines::new(call);
    for (path, _) in walk(folder, &start, input.among.glob.as_deref(), true, call)? {
        let Ok(file) = folder.open_file(&Resolved::found(path.clone())) else { continue };
        let found = Lossy(|number, line: &str| {
            Ok(lines.push(&format!(
                "{}:{number}:{}",
                folder.shown(&path),
                text::cut(line.trim_end(), MAX_SHOWN_LINE_BYTES)
            )))
        });
        // One file that cannot be read does not spoil the search.
        let _ = searcher.search_reader(&matcher, file, found);
        if lines.is_full {
            break;
        }
    }
    Ok(lines.into_output("There are no matches, unless in files that git ignores."))
}

/// Paths in the workspace, sorted, each with whether it is a folder. A deep walk gives no folders.
fn walk(
    folder: &Folder,
    start: &Resolved,
    glob: Option<&str>,
    deep: bool,
    call: &CallLimits,
) -> Result<impl Iterator<Item = (PathBuf, bool)>, OperationError> {
    folder.has(start.relative())?;
    let start: PathBuf = folder.path().join(start.relative()).components().collect();
    let glob =
        |root: &Path| glob.map(|glob| OverrideBuilder::new(root).add(glob)?.build()).transpose();
    // Models write a glob from the workspace's root as often as from `path`.
    let globs = [glob(&start)?, glob(folder.path())?];

    let (admitting, stop) = (folder.clone(), call.stop.clone());
    let is_folder = |entry: &ignore::DirEntry| entry.file_type().is_some_and(|kind| kind.is_dir());
    let entries = WalkBuilder::new(&start)
        .hidden(false)
        // In a repository, the ignore files above it do not count. Outside one, all do.
        .require_git(start.ancestors().any(|above| above.join(".git").exists()))
        .max_depth((!deep).then_some(1))
        .sort_by_file_name(Ord::cmp)
        .filter_entry(move |entry| {
            entry.file_name() != ".git"
                && admitting.settings().admit(entry.path(), is_folder(entry)).is_ok()
        })
        .build();
    let root = folder.path().to_owned();
    Ok(entries.take_while(move |_| !stop.is_cancelled()).flatten().filter_map(move |entry| {
        let is_folder = is_folder(&entry);
        let matches = globs.iter().any(|glob| {
            glob.as_ref().is_none_or(|glob| !glob.matched(entry.path(), false).is_ignore())
        });
        let is_wanted = if is_folder { !deep && entry.depth() > 0 } else { matches };
        is_wanted.then_some((entry.path().strip_prefix(&root).ok()?.to_owned(), is_folder))
    }))
}

struct Lines {
    text: String,
    room: usize,
    is_full: bool,
}

impl Lines {
    fn new(call: &CallLimits) -> Self {
        Self { text: String::new(), room: call.room(), is_full: false }
    }

    /// Whether there was room.
    fn push(&mut self, line: &str) -> bool {
        self.is_full = self.text.len() + line.len() >= self.room;
        if !self.is_full {
            self.text.extend([line, "\n"]);
        }
        !self.is_full
    }

    fn into_output(self, when_empty: &str) -> ToolOutput {
        ToolOutput::new(match self {
            Self { text, is_full: true, .. } => {
                text + "[There is more. Narrow the path, the glob or the pattern.]"
            }
            Self { text, .. } if text.is_empty() => when_empty.to_owned(),
            Self { text, .. } => text,
        })
    }
}
