//! Repairing a server's stdout before rmcp reads it.
//!
//! rmcp silently drops a line that it cannot read, and the call that the line answered would then
//! wait out its timeout.

use serde::de::IgnoredAny;
use tokio::{
    io::{AsyncRead, AsyncWriteExt},
    process::ChildStdout,
};
use turnhouse_rpc::{Frame, FrameReader, Framing};

const PIPE_BYTES: usize = 64 * 1024;
const SHOWN_BYTES: usize = 200;

/// The server's messages as valid JSON, one a line. Any other text goes to the log.
pub(crate) fn repaired(stdout: ChildStdout, max_bytes: usize) -> impl AsyncRead + Send + Unpin {
    let (mut writer, reader) = tokio::io::duplex(PIPE_BYTES);
    tokio::spawn(async move {
        let mut lines = FrameReader::new(stdout, Framing::Lines, max_bytes);
        while let Ok(Some(frame)) = lines.next().await {
            let Frame::Message(line) = frame else {
                return eprintln!("the server sent a message of more than {max_bytes} bytes");
            };
            let line = String::from_utf8_lossy(&line);
            let start = line
                .find('{')
                .filter(|at| serde_json::from_str::<IgnoredAny>(&line[*at..]).is_ok());
            let (stray, message) = line.split_at(start.unwrap_or(line.len()));
            if !stray.trim().is_empty() {
                eprintln!("on stdout: {}", &stray[..stray.floor_char_boundary(SHOWN_BYTES)]);
            }
            let message = replace_lone_surrogates(message) + "\n";
            if start.is_some() && writer.write_all(message.as_bytes()).await.is_err() {
                return;
            }
        }
    });
    reader
}

/// Replaces each half of a surrogate pair that stands alone, as JavaScript's `slice` can leave one.
fn replace_lone_surrogates(json: &str) -> String {
    let unit = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let mut mended = String::with_capacity(json.len() + 1);
    let mut rest = json;
    while let Some(at) = rest.find('\\') {
        let (before, escape) = rest.split_at(at);
        let (length, is_sound) = match (unit(escape), escape.get(6..).and_then(unit)) {
            (Some(0xD800..=0xDBFF), Some(0xDC00..=0xDFFF)) => (12, true),
            (Some(0xD800..=0xDFFF), _) => (6, false),
            _ => (escape.ceil_char_boundary(2), true),
        };
        mended.extend([before, if is_sound { &escape[..length] } else { "\u{fffd}" }]);
        rest = &escape[length..];
    }
    mended + rest
}
