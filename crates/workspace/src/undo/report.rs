//! Listing and rewinding some turns' changes, in the terms that clients are told them.

use std::path::Path;

use serde::{Deserialize, Serialize};
use turnhouse_protocol::{ChangeKind, FileChange, KeptFile, Rewind, api::FileChanges};
use turnhouse_undo::{Changes, Gap, Kind, NetChange, Restored, Undo};

use super::{ChangeLog, recover};
use crate::{error::OperationError, files::diff, folder::Folder, query::Query};

/// Of all of an answer's diffs together.
const MAX_DIFF_BYTES: usize = 4 * 1024 * 1024;
/// So that an answer fits in a message.
const MAX_PATHS: usize = 20_000;
const REMOVED_COPIES: &str = "Something that was deleted cannot be put back. If a removed file was a copy \
                              of it, such as an archive, a redo brings that back.";

#[derive(Serialize, Deserialize)]
pub(crate) struct ListChanges {
    pub(crate) turn_ids: Vec<String>,
    pub(crate) with_diffs: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct RewindFiles {
    pub(crate) turn_ids: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Reported<T> {
    pub report: T,
    /// The turns of which nothing is kept: they changed nothing, or that has expired.
    pub unknown_turns: Vec<String>,
}

impl Query for ListChanges {
    const METHOD: &'static str = "node.changes";
    type Answer = Reported<FileChanges>;

    fn answer(self, folder: &Folder) -> Result<Self::Answer, OperationError> {
        let changes = load(folder, &self.turn_ids)?;
        let net = Vec::from_iter(changes.net());
        let mut report = FileChanges::default();
        let mut room = if self.with_diffs { MAX_DIFF_BYTES } else { 0 };
        for (at, change) in net.iter().enumerate() {
            let NetChange { path, before, after, gap } = change;
            let is_folder =
                [before, after].iter().all(|it| matches!(it.kind(), Kind::Folder | Kind::Absent));
            let name = shown(folder, path, is_folder);
            report.uncovered.extend(gap.map(|gap| KeptFile::new(name.clone(), gap)));
            let kind = match (before.kind(), after.kind()) {
                (Kind::Absent, _) => ChangeKind::Created,
                (_, Kind::Absent) => ChangeKind::Deleted,
                _ => ChangeKind::Modified,
            };
            let is_implied = is_folder
                && kind != ChangeKind::Modified
                && net.get(at + 1).is_some_and(|next| next.path.starts_with(path));
            if is_implied || matches!(gap, Some(Gap::Ignored | Gap::Apart | Gap::AfterCrash)) {
                continue;
            }
            let mut file = FileChange::new(name, kind);
            if gap.is_none() && room > 0 {
                file.diff = diff_of(&folder.log().undo, &file.path, change);
                room = room.saturating_sub(file.diff.as_ref().map_or(0, String::len));
            }
            report.files.push(file);
        }
        if self.with_diffs && room == 0 {
            report.notes.push("The diffs stop at 4 MiB. Ask for one turn at a time.".into());
        }
        report.notes.extend(shorten(&mut report.files, "changed"));
        report.notes.extend(shorten(&mut report.uncovered, "not covered"));
        report.notes.extend(changes.notes.iter().cloned());
        Ok(Reported { report, unknown_turns: changes.unknown_turns.clone() })
    }
}

impl Query for RewindFiles {
    const METHOD: &'static str = "node.rewind";
    type Answer = Reported<Rewind>;

    fn answer(self, folder: &Folder) -> Result<Self::Answer, OperationError> {
        let changes = load(folder, &self.turn_ids)?;
        let ChangeLog { undo, author } = folder.log();
        let rewound = undo.rewind(author, &changes)?;
        let mut report = Rewind::default();
        for (at, Restored { path, is_folder, is_removed }) in rewound.restored.iter().enumerate() {
            let next = rewound.restored.get(at + 1);
            if !(*is_folder && next.is_some_and(|next| next.path.starts_with(path))) {
                let name = shown(folder, path, *is_folder);
                report.removed.extend(is_removed.then(|| name.clone()));
                report.restored.push(name);
            }
        }
        let kept = rewound.kept.iter();
        report.kept = kept
            .map(|(path, why)| KeptFile::new(shown(folder, path, path.is_dir()), why))
            .collect();
        let is_lost = |it: NetChange<'_>| it.gap.is_some() && it.after.kind() == Kind::Absent;
        let may_have_copies = !report.removed.is_empty() && changes.net().any(is_lost);
        report.notes = changes.notes;
        report.notes.extend(may_have_copies.then(|| REMOVED_COPIES.into()));
        report.removed.truncate(MAX_PATHS);
        report.notes.extend(shorten(&mut report.restored, "restored"));
        report.notes.extend(shorten(&mut report.kept, "kept"));
        Ok(Reported { report, unknown_turns: changes.unknown_turns })
    }
}

/// A configured workspace reaches nothing outside its root, whatever that was before.
fn load(folder: &Folder, turn_ids: &[String]) -> Result<Changes, OperationError> {
    recover(folder)?;
    let within = if folder.restrictions().is_some() { folder.path() } else { Path::new("/") };
    let ChangeLog { undo, author } = folder.log();
    Ok(undo.changes(&author.session_id, turn_ids, within)?)
}

fn shown(folder: &Folder, path: &Path, is_folder: bool) -> String {
    let name = path.strip_prefix(folder.path()).unwrap_or(path).display().to_string();
    match (&*name, is_folder) {
        ("", _) => "./".into(),
        (_, true) => name + "/",
        _ => name,
    }
}

/// A link's text is its target. A change of mode comes first, as git writes it.
fn diff_of(
    undo: &Undo,
    name: &str,
    NetChange { before, after, .. }: &NetChange<'_>,
) -> Option<String> {
    let mut text = String::new();
    if before.kind() == after.kind() && before.permissions() != after.permissions() {
        text = format!("old mode {:o}\nnew mode {:o}\n", before.permissions(), after.permissions());
    }
    text.extend(diff::unified(name, &undo.content(before).ok()?, &undo.content(after).ok()?));
    Some(text).filter(|text| !text.is_empty())
}

/// Gives a note on what it has left out.
fn shorten<T>(list: &mut Vec<T>, what: &str) -> Option<String> {
    let more = list.len().checked_sub(MAX_PATHS).filter(|more| *more > 0)?;
    list.truncate(MAX_PATHS);
    Some(format!("{more} more paths are {what}, and not listed."))
}
