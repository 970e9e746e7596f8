//! Reading the files that people edit, suggesting what a typo meant, and checking and shortening text.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use encoding_rs_io::DecodeReaderBytesBuilder;
use rustix::fs::{Mode, OFlags, open};

const MAX_SETTINGS_BYTES: u64 = 4 * 1024 * 1024;

/// Drops a byte order mark, and decodes UTF-16 if that is what the mark says.
pub fn decoded(bytes: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}

/// Text that is only to be read, with lines that end in `\n`. A byte that is not UTF-8 becomes U+FFFD.
pub fn lossy(saved: &[u8]) -> io::Result<String> {
    let mut bytes = Vec::new();
    decoded(saved).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).replace("\r\n", "\n"))
}

/// Reads a file that the user edits, such as the config or a manifest. Its lines end in `\n`,
/// since TOML would keep a `\r` in a string of several lines.
pub fn read_settings(path: &Path) -> io::Result<String> {
    decode_settings(&settings_bytes(path)?)
}

/// The first half of [`read_settings`]: the bytes as they are saved, of a regular file within the
/// size limit.
pub fn settings_bytes(path: &Path) -> io::Result<Vec<u8>> {
    // Opening a FIFO would wait.
    let file = File::from(open(path, OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?);
    let meta = file.metadata()?;
    if !meta.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    if meta.len() > MAX_SETTINGS_BYTES {
        return Err(io::Error::other("it is larger than the limit of 4 MiB"));
    }
    let mut bytes = Vec::with_capacity(meta.len() as usize + 1);
    file.take(MAX_SETTINGS_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The second half of [`read_settings`]: the saved bytes as text.
pub fn decode_settings(saved: &[u8]) -> io::Result<String> {
    let mut bytes = Vec::new();
    decoded(saved).read_to_end(&mut bytes)?;
    String::from_utf8(bytes).map(|text| text.replace("\r\n", "\n")).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        let line = valid.split(|byte| *byte == b'\n').count();
        io::Error::other(format!("line {line} is not UTF-8; save the file as UTF-8"))
    })
}

/// The number of the line that a byte is on, from 1.
pub fn line_at(text: &str, offset: usize) -> usize {
    cut(text, offset).split('\n').count()
}

/// The valid name that is most like the typed one, however unlike that is.
pub fn nearest<'a>(typed: &str, valid: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    // Comparing takes time in proportion to both lengths.
    let typed = cut(typed, 256);
    let likeness = |name: &&str| strsim::jaro_winkler(typed, name);
    valid.into_iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}

/// Rewords serde's list of expected keys as the nearest one, and takes out a string that it
/// quotes, which may be a secret. Other messages pass unchanged.
pub fn suggest_key(message: &str) -> String {
    if let Some((problem, rest)) = message.split_once(": string \"")
        && let Some((_, expected)) = rest.rsplit_once("\", expected ")
    {
        return format!("{problem}: a string, expected {expected}");
    }
    if !message.starts_with("unknown field") {
        return message.to_owned();
    }
    // serde puts each name in backticks: first the unknown one, then those that it expected.
    let mut quoted = message.split('`').skip(1).step_by(2);
    match quoted.next().and_then(|typed| Some((typed, nearest(typed, quoted)?))) {
        Some((typed, nearest)) => {
            format!("unknown key `{}`; the nearest valid key is `{nearest}`", cut(typed, 256))
        }
        None => message.to_owned(),
    }
}

/// Whether `text` is at most `max_bytes` of ASCII letters, digits and `punctuation`. A name that a
/// model, a provider or a caller wrote must pass this before a log may have it.
pub fn is_plain_word(text: &str, max_bytes: usize, punctuation: &str) -> bool {
    text.len() <= max_bytes
        && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

/// At most `max_bytes` from the start, ending between characters.
pub fn cut(text: &str, max_bytes: usize) -> &str {
    &text[..text.floor_char_boundary(max_bytes)]
}

/// The usual note of [`abridged`].
pub fn left_out(bytes: usize) -> String {
    format!("{bytes} bytes are left out.")
}

/// The start and the end of a text, `max_bytes` in all. Between them stands what `note` says, given
/// the number of bytes left out.
pub fn abridged(text: &str, max_bytes: usize, note: impl FnOnce(usize) -> String) -> String {
    if text.len() <= max_bytes {
        return text.to_owned();
    }
    let head = cut(text, max_bytes / 2);
    let tail = &text[text.ceil_char_boundary(text.len() - (max_bytes - head.len()))..];
    format!("{head}\n[{}]\n{tail}", note(text.len() - head.len() - tail.len()))
}

/// Adds `[note]` on a line of its own.
pub fn push_note(text: &mut String, note: &str) {
    let new_line = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
    text.extend([new_line, "[", note, "]"]);
}
