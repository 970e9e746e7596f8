//! What `run` reads before it starts a turn.

use std::{
    borrow::Cow,
    fmt::Display,
    fs::File,
    io::{self, IsTerminal, Read},
    path::{Path, PathBuf},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Map, Value};
use turnhouse_home::text;
use turnhouse_protocol::{Block, Content, Document};

use super::terminal;
use crate::failure::Failure;

const MAX_INPUT_BYTES: u64 = 32 * 1024 * 1024;
const MAX_ATTACHMENT_BYTES: u64 = 20 * 1024 * 1024;

/// The prompt: the attached files, then the words, then what is piped in.
pub(crate) fn read(words: &[String], files: &[PathBuf]) -> Result<Content, Failure> {
    let mut blocks = files.iter().map(|path| attachment(path)).collect::<Result<Vec<_>, _>>()?;
    let text = text(words)?;
    if blocks.is_empty() {
        let missing =
            || Failure::Usage("give a prompt, as an argument or on standard input".into());
        return text.map(Into::into).ok_or_else(missing);
    }
    blocks.extend(text.map(Block::text));
    Ok(blocks.into())
}

/// The words, and then what is piped in.
pub(crate) fn text(words: &[String]) -> Result<Option<String>, Failure> {
    let parts = [words.join(" "), piped_input()?];
    let parts: Vec<_> = parts.into_iter().filter(|part| !part.trim().is_empty()).collect();
    Ok((!parts.is_empty()).then(|| parts.join("\n\n")))
}

pub(crate) fn schema(path: &Path) -> Result<Map<String, Value>, Failure> {
    let json = text::read_settings(path).map_err(|error| unusable(path, error))?;
    serde_json::from_str(&json)
        .map_err(|error| unusable(path, format!("it is not a JSON object: {error}")))
}

pub(super) fn attachment(path: &Path) -> Result<Block, Failure> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_ATTACHMENT_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| unusable(path, error))?;
    if bytes.len() as u64 > MAX_ATTACHMENT_BYTES {
        return Err(unusable(path, "it is larger than the limit of 20 MiB"));
    }
    let media_type = turnhouse_workspace::attachment_type(&bytes)
        .ok_or_else(|| unusable(path, "it is not a PNG, JPEG, GIF or WebP image, or a PDF"))?;
    let data = STANDARD.encode(bytes);
    Ok(if media_type == Document::MEDIA_TYPE {
        Block::pdf(path.file_name().map(|name| name.to_string_lossy().into_owned()), data)
    } else {
        Block::image(media_type, data)
    })
}

pub(crate) fn unusable(path: &Path, why: impl Display) -> Failure {
    Failure::Usage(format!("cannot use {}: {why}", path.display()))
}

fn piped_input() -> Result<String, Failure> {
    let mut bytes = Vec::new();
    if !io::stdin().is_terminal() {
        text::decoded(io::stdin()).take(MAX_INPUT_BYTES + 1).read_to_end(&mut bytes)?;
    }
    if bytes.len() as u64 > MAX_INPUT_BYTES {
        return Err(Failure::Usage("the piped input is larger than the limit of 32 MiB".into()));
    }
    if turnhouse_workspace::attachment_type(&bytes).is_some() {
        let advice = "the piped input is a PDF or an image; give it as --attach /dev/stdin";
        return Err(Failure::Usage(advice.into()));
    }
    if bytes.contains(&0) && str::from_utf8(&bytes).is_err() {
        return Err(Failure::Usage(
            "the piped input is binary, not UTF-8 text; convert it, as with iconv".into(),
        ));
    }
    Ok(piped_text(&bytes))
}

/// With lines that end in `\n`. The user is told if a byte had to be replaced.
pub(crate) fn piped_text(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(bytes);
    if let Cow::Owned(_) = text {
        terminal::note(
            "note: the piped input is not all UTF-8, so some bytes are sent as \u{fffd}",
        );
    }
    text.replace("\r\n", "\n")
}
