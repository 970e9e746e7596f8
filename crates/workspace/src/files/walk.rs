//! The walk behind `list` and `search`. It follows no link, gives no file that `read` would refuse, and
//! remembers what it passed over, so that neither ever says "nothing" of what it did not look at.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use ignore::{DirEntry, WalkBuilder};
use parking_lot::Mutex;
use turnhouse_home::text::push_note;
use turnhouse_protocol::extension::ToolOutput;

use super::{glob::Glob, near};
use crate::{
    call::CallLimits,
    error::OperationError,
    folder::{Folder, Resolved},
    repository::repository_top,
};

const MAX_NAMED: usize = 5;

pub(super) struct Walk<'a> {
    folder: &'a Folder,
    start: PathBuf,
    glob: Option<Arc<Glob>>,
    call: &'a CallLimits,
    passed: Arc<Mutex<PassedOver>>,
}

#[derive(Default)]
struct PassedOver {
    /// These are always named, each with its cause.
    faults: Vec<String>,
    /// The rest are only mentioned if nothing is found.
    links: Vec<String>,
    secrets: usize,
    /// A file that the glob would match if it were spelled otherwise.
    nearly: Option<String>,
}

/// A result's lines, up to its limit.
pub(super) struct Lines {
    text: String,
    room: usize,
    pub(super) is_full: bool,
}

impl<'a> Walk<'a> {
    pub(super) fn new(
        folder: &'a Folder,
        start: &Resolved,
        glob: Option<&str>,
        call: &'a CallLimits,
    ) -> Result<Self, OperationError> {
        folder.has(start.relative())?;
        let start: PathBuf = folder.path().join(start.relative()).components().collect();
        let glob = glob.map(|glob| Glob::new(glob, &start, folder.path())).transpose()?;
        Ok(Self { folder, start, glob: glob.map(Arc::new), call, passed: Arc::default() })
    }

    /// Paths in the workspace, sorted, each with whether it is a folder. A deep walk gives no folders.
    pub(super) fn entries(&self, deep: bool) -> impl Iterator<Item = (PathBuf, bool)> {
        let (admitting, glob, passed) =
            (self.folder.clone(), self.glob.clone(), self.passed.clone());
        let entries = WalkBuilder::new(&self.start)
            .hidden(false)
            // In a repository, the ignore files above it do not count. Outside one, all do.
            .require_git(repository_top(&self.start).is_some())
            .max_depth((!deep).then_some(1))
            .sort_by_file_name(Ord::cmp)
            .filter_entry(move |entry| {
                let admitted = admitting.settings().admit(entry.path(), is_folder(entry));
                if let Err(OperationError::Secret) = admitted
                    && (is_folder(entry) || glob.as_ref().is_none_or(|it| it.matches(entry.path())))
                {
                    passed.lock().secrets += 1;
                }
                entry.file_name() != ".git" && admitted.is_ok()
            })
            .build();
        entries.take_while(|_| !self.call.stop.is_cancelled()).filter_map(move |entry| {
            let entry = entry.inspect_err(|error| self.note_unreadable(error)).ok()?;
            let path = self.relative(entry.path());
            let is_wanted = match is_folder(&entry) {
                true => !deep && entry.depth() > 0,
                false => self.matches(entry.path()),
            };
            if deep && entry.path_is_symlink() && (is_wanted || entry.path().is_dir()) {
                self.passed.lock().links.push(self.folder.shown(path));
            }
            is_wanted.then(|| (path.to_owned(), is_folder(&entry)))
        })
    }

    /// Has the result name a file that was not looked at, or not to its end.
    pub(super) fn pass_over(&self, path: &Path, why: &str) {
        self.passed.lock().faults.push(format!("{} ({why})", self.folder.shown(path)));
    }

    pub(super) fn output(&self, lines: Lines, when_empty: &str) -> ToolOutput {
        let PassedOver { faults, links, secrets, nearly } = &*self.passed.lock();
        let Lines { mut text, is_full, .. } = lines;
        if is_full {
            text += "[There is more. Narrow the path, the glob or the pattern.]";
        } else if text.is_empty() {
            text = when_empty.to_owned();
            let notes = [
                nearly.as_ref().map(|path| format!("The glob nearly matches {path}.")),
                (!links.is_empty()).then(|| {
                    format!("Links are not followed: {}. Give one as the path.", few(links))
                }),
                (*secrets > 0).then(|| format!("Passed over: {secrets} that may hold secrets.")),
            ];
            notes.iter().flatten().for_each(|note| push_note(&mut text, note));
        }
        if !faults.is_empty() {
            push_note(&mut text, &format!("Passed over: {}.", few(faults)));
        }
        ToolOutput::new(text)
    }

    fn matches(&self, file: &Path) -> bool {
        let Some(glob) = self.glob.as_ref().filter(|glob| !glob.matches(file)) else { return true };
        let nearly = &mut self.passed.lock().nearly;
        if nearly.is_none() {
            let relative = self.relative(file).to_string_lossy();
            let plain = near::in_ascii(&relative);
            let spellings = [plain.to_lowercase(), plain].map(|it| self.folder.path().join(it));
            if glob.matches_beneath(file)
                || spellings.iter().any(|it| it != file && glob.matches(it))
            {
                *nearly = Some(self.folder.shown(self.relative(file)));
            }
        }
        false
    }

    /// A fault in an ignore file hides nothing, so only what has a path and cannot be read counts.
    fn note_unreadable(&self, error: &ignore::Error) {
        match error {
            ignore::Error::WithDepth { err, .. } => self.note_unreadable(err),
            ignore::Error::WithPath { path, err } if err.is_io() => {
                self.pass_over(self.relative(path), "it cannot be read");
            }
            _ => {}
        }
    }

    fn relative<'p>(&self, path: &'p Path) -> &'p Path {
        path.strip_prefix(self.folder.path()).unwrap_or(path)
    }
}

impl Lines {
    pub(super) fn new(call: &CallLimits) -> Self {
        Self { text: String::new(), room: call.room(), is_full: false }
    }

    /// Whether there was room.
    pub(super) fn push(&mut self, line: &str) -> bool {
        self.is_full |= self.text.len() + line.len() >= self.room;
        if !self.is_full {
            self.text.extend([line, "\n"]);
        }
        !self.is_full
    }

    pub(super) fn is_empty(&self) -> bool {
        self.text.is_empty() && !self.is_full
    }
}

fn is_folder(entry: &DirEntry) -> bool {
    entry.file_type().is_some_and(|kind| kind.is_dir())
}

fn few(names: &[String]) -> String {
    let named = names[..names.len().min(MAX_NAMED)].join(", ");
    match names.len().saturating_sub(MAX_NAMED) {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}
