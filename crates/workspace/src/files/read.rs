use std::{
    fs::File,
    io::{BufRead, BufReader, Read as _},
    path::Path,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use turnhouse_home::text;
use turnhouse_protocol::{Block, Document, extension::ToolOutput};
use turnhouse_undo::Place;

use crate::{
    call::CallLimits,
    error::OperationError,
    folder::{Folder, Resolved},
    operation::Read,
    undo::ChangeLog,
};

/// In base64 this is the 5 MiB that providers take.
const MAX_IMAGE_BYTES: u64 = 5 * 1024 * 1024 / 4 * 3;
const MAX_PDF_BYTES: u64 = 16 * 1024 * 1024;

pub(crate) fn read(
    folder: &Folder,
    path: Resolved,
    input: Read,
    call: &CallLimits,
) -> Result<ToolOutput, OperationError> {
    // First, so that a change while it is being read counts as one that the session has not seen.
    mark_seen(folder, &path);
    let mut file = BufReader::new(folder.open_file(&path)?.into_std());
    let Some(media_type) = attachment_type(file.fill_buf()?) else {
        return page(BufReader::new(text::decoded(file)), &input, call);
    };
    let is_pdf = media_type == Document::MEDIA_TYPE;
    let limit = if is_pdf { MAX_PDF_BYTES } else { MAX_IMAGE_BYTES };
    let limit = limit.min(folder.settings().max_file_bytes());
    let mut bytes = Vec::new();
    if file.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        return Err(OperationError::TooLarge(limit));
    }
    let size = bytes.len();
    let data = BASE64_STANDARD.encode(bytes);
    if !is_pdf {
        let caption = Block::text(format!("An image: {media_type}, {size} bytes."));
        return Ok(ToolOutput::new(vec![caption, Block::image(media_type, data)]));
    }
    let mut caption = format!("A PDF: {size} bytes.");
    if input.offset.or(input.limit).is_some() {
        caption += " It is read whole, whatever the offset and limit.";
    }
    let name = Path::new(&input.path).file_name().map(|name| name.to_string_lossy().into_owned());
    Ok(ToolOutput::new(vec![Block::text(caption), Block::pdf(name, data)]))
}

/// Reads a file for Turnhouse itself.
pub(crate) fn read_text(
    folder: &Folder,
    path: &Resolved,
    input: &Read,
    call: &CallLimits,
) -> Result<ToolOutput, OperationError> {
    page(BufReader::new(text::decoded(folder.open_file(path)?)), input, call)
}

/// Without this mark, a later `write` is only less well guarded.
fn mark_seen(folder: &Folder, path: &Resolved) {
    let ChangeLog { undo, author } = folder.log();
    let limit = folder.settings().max_file_bytes();
    let image =
        folder.open_parent(path).and_then(|(parent, name)| Place::new(parent, name).read(limit));
    if let Some(image) = image.ok().filter(|image| image.state.digest.is_some()) {
        let _ =
            undo.mark_seen(&author.session_id, &folder.path().join(path.relative()), &image.state);
    }
}

pub(crate) fn read_spilled(
    path: &Path,
    input: &Read,
    call: &CallLimits,
) -> Result<ToolOutput, OperationError> {
    page(BufReader::new(File::open(path)?), input, call)
}

/// The media type of a PDF, or of an image that models take, from its first bytes.
pub fn attachment_type(start: &[u8]) -> Option<&'static str> {
    match start {
        [0x89, b'P', b'N', b'G', ..] => Some("image/png"),
        [0xff, 0xd8, 0xff, ..] => Some("image/jpeg"),
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => Some("image/gif"),
        _ if start.trim_ascii_start().starts_with(b"%PDF-") => Some(Document::MEDIA_TYPE),
        _ if start.starts_with(b"RIFF") && start.get(8..12) == Some(b"WEBP") => Some("image/webp"),
        _ => None,
    }
}

fn page(
    mut file: impl BufRead,
    input: &Read,
    call: &CallLimits,
) -> Result<ToolOutput, OperationError> {
    let first = input.offset.unwrap_or(1).max(1);
    for number in (1..first).take_while(|_| !call.stop.is_cancelled()) {
        let skipped = file.skip_until(b'\n')? > 0;
        if file.fill_buf()?.is_empty() {
            return Err(OperationError::PastEnd(number - 1 + u64::from(skipped)));
        }
    }

    let room = call.room().max(1);
    let end = first.saturating_add(input.limit.unwrap_or(u64::MAX).max(1));
    let mut page = String::new();
    for number in first.. {
        let Some(mut line) = next_line(&mut file, room)? else { break };
        if input.line_numbers {
            line.insert_str(0, &format!("{number}\t"));
        }
        let fits = page.len() + line.len() <= room;
        if number == first && !fits {
            let next = number + 1;
            page = format!(
                "{}\n[Line {number} is cut. The next has offset {next}.]",
                text::cut(&line, room)
            );
            break;
        }
        if number == end || !fits {
            page += &format!("[There is more. Read on with offset {number}.]");
            break;
        }
        page += &line;
    }
    Ok(ToolOutput::new(page))
}

/// A line with CRLF as LF. Of one longer than `room`, only enough is read to show that it is.
fn next_line(file: &mut impl BufRead, room: usize) -> Result<Option<String>, OperationError> {
    let mut line = Vec::new();
    if file.take((room as u64).saturating_add(4)).read_until(b'\n', &mut line)? == 0 {
        return Ok(None);
    }
    if line.contains(&0) {
        return Err(OperationError::Binary);
    }
    if line.ends_with(b"\r\n") {
        line.remove(line.len() - 2);
    }
    Ok(Some(String::from_utf8_lossy(&line).into_owned()))
}
