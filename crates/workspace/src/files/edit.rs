//! `edit` matches on a view with LF endings and splices the file's own bytes, so all that is outside
//! a match stays as it was, whatever its encoding.

use std::borrow::Cow;

use memchr::memmem;
use turnhouse_undo::Kind;

use super::{
    change::{Locked, Plan},
    near,
};
use crate::{
    error::OperationError,
    folder::{Folder, Resolved},
    operation::Edit,
};

pub(crate) fn plan_edit(
    folder: &Folder,
    path: Resolved,
    input: Edit,
) -> Result<Plan<'_>, OperationError> {
    let locked = Locked::file(folder, path, &input.path)?;
    if locked.old.state.kind() == Kind::Absent {
        return Err(OperationError::NotFound);
    }
    let file = &locked.old.bytes;
    if file.contains(&0) {
        return Err(OperationError::Binary);
    }
    let view = View::of(file);
    let (old, new) = (input.old.replace("\r\n", "\n"), input.new.replace("\r\n", "\n"));
    let starts: Vec<_> = memmem::find_iter(&view.text, &old).collect();
    let overlaps = |start: usize| memmem::find(&view.text[start + 1..], old.as_bytes()).is_some();
    match starts[..] {
        [] => return Err(OperationError::NoMatch(near::passage(&view.text, &old))),
        [first, ..] if !input.all && overlaps(first) => {
            return Err(OperationError::Ambiguous(starts.len().max(2)));
        }
        _ => {}
    }
    let limit = folder.settings().max_file_bytes();
    if (starts.len() as u64).saturating_mul(new.len() as u64) > limit {
        return Err(OperationError::TooLarge(limit));
    }

    let with_crlf = new.replace('\n', "\r\n");
    let (mut edited, mut copied) = (Vec::new(), 0);
    for &start in &starts {
        edited.extend_from_slice(&file[copied..view.in_file(start)]);
        edited
            .extend_from_slice(if view.uses_crlf_at(start) { &with_crlf } else { &new }.as_bytes());
        copied = view.in_file(start + old.len());
    }
    edited.extend_from_slice(&file[copied..]);
    let places =
        if starts.len() == 1 { "1 place".to_owned() } else { format!("{} places", starts.len()) };
    locked.replace_with(edited, format!("Edited {} in {places}.", input.path))
}

struct View<'a> {
    text: Cow<'a, [u8]>,
    /// The offset in `text` of each LF that had a CR before it.
    crlf_ends: Vec<usize>,
    /// The same of each LF, but only in a file that has a CRLF.
    line_ends: Vec<usize>,
}

impl<'a> View<'a> {
    fn of(file: &'a [u8]) -> Self {
        let (mut text, mut crlf_ends, mut copied) = (Vec::new(), Vec::new(), 0);
        for at in memmem::find_iter(file, b"\r\n") {
            text.extend_from_slice(&file[copied..at]);
            crlf_ends.push(text.len());
            copied = at + 1;
        }
        if crlf_ends.is_empty() {
            return Self { text: file.into(), crlf_ends, line_ends: Vec::new() };
        }
        text.extend_from_slice(&file[copied..]);
        Self {
            line_ends: memchr::memchr_iter(b'\n', &text).collect(),
            text: text.into(),
            crlf_ends,
        }
    }

    fn in_file(&self, offset: usize) -> usize {
        offset + self.crlf_ends.partition_point(|end| *end < offset)
    }

    /// New text takes the ending of the line where it starts, or of the last line that has one.
    fn uses_crlf_at(&self, offset: usize) -> bool {
        let line = self.line_ends.partition_point(|end| *end < offset);
        self.line_ends
            .get(line)
            .or(self.line_ends.last())
            .is_some_and(|end| self.crlf_ends.binary_search(end).is_ok())
    }
}
