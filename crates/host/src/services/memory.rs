//! An extension's notes: one JSON object a line, in Synaps's format.

use std::{
    fs,
    io::{self, Write},
    os::unix::fs::FileExt,
    path::PathBuf,
};

use turnhouse_home::files;
use turnhouse_protocol::extension::{AppendNote as Note, QueryNotes as Query};

pub(super) const MAX_CONTENT_BYTES: usize = 16 * 1024;
pub(super) const MAX_NOTE_BYTES: usize = 128 * 1024;
const MAX_FILE_BYTES: u64 = 16 * 1024 * 1024;
const DEFAULT_LIMIT: usize = 50;

/// The file that holds one extension's notes.
#[derive(Clone)]
pub(super) struct Memory(pub(super) PathBuf);

impl Memory {
    /// Returns the note's timestamp.
    pub(super) fn append(&self, mut note: Note) -> io::Result<i64> {
        note.timestamp_ms = jiff::Timestamp::now().as_millisecond();
        note.tags.get_or_insert_default();
        if let Some(folder) = self.0.parent() {
            files::create_folder(folder)?;
        }
        let mut file = files::open_to_append(&self.0)?;
        let length = file.metadata()?.len();
        // If a crash cut the last line short, end it, or this note would be unreadable too.
        let mut last = [b'\n'];
        if length > 0 {
            file.read_exact_at(&mut last, length - 1)?;
        }
        let separator = if last == *b"\n" { "" } else { "\n" };
        let line = format!("{separator}{}\n", serde_json::to_string(&note)?);
        if length + line.len() as u64 > MAX_FILE_BYTES {
            return Err(io::Error::other(
                "this extension's memory has reached its limit of 16 MiB",
            ));
        }
        file.write_all(line.as_bytes())?;
        Ok(note.timestamp_ms)
    }

    /// Newest first.
    pub(super) fn query(&self, query: &Query) -> io::Result<Vec<Note>> {
        let file = match fs::read(&self.0) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            file => file?,
        };
        let wanted_text = query.content_contains.as_deref().unwrap_or("").to_lowercase();
        let times = query.since_ms.unwrap_or(i64::MIN)..=query.until_ms.unwrap_or(i64::MAX);
        let matches = |note: &Note| {
            let has_tag =
                |prefix: &String| note.tags.iter().flatten().any(|tag| tag.starts_with(prefix));
            times.contains(&note.timestamp_ms)
                && query.tag_prefix.as_ref().is_none_or(has_tag)
                && note.content.to_lowercase().contains(&wanted_text)
        };
        let notes =
            file.rsplit(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok());
        Ok(notes.filter(matches).take(query.limit.unwrap_or(DEFAULT_LIMIT)).collect())
    }
}
