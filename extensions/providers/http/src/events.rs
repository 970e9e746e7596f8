//! From the bytes of a stream to a reply.

use std::{
    io, mem,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use eventsource_stream::{EventStreamError, Eventsource};
use futures_util::{
    Stream, StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use serde_json::Value;
use tokio_util::{
    bytes::Buf,
    codec::{FramedRead, LinesCodec, LinesCodecError},
    io::StreamReader,
};
use turnhouse_sdk::protocol::{Block, BlockKind, extension::Reply};

use crate::{Failure, ServerError};

const MAX_EVENT_MIB: usize = 16;
/// The host has a limit of its own, but it sees tool calls only at the end.
const MAX_REPLY_MIB: usize = 16;
const WORKING_INTERVAL: Duration = Duration::from_secs(1);

/// Puts the events of one API together.
pub trait Assembly {
    /// Takes an event that is not an error.
    fn add(&mut self, event: &Value) -> Result<Delta, Failure>;

    /// `ended` is whether the stream was closed by `[DONE]` or by an event that `is_last`.
    fn finish(self, ended: bool) -> Result<Reply, Failure>;
}

/// What one event adds. The default is no progress, as with a ping.
#[derive(Default)]
pub struct Delta {
    pub text: String,
    pub thinking: String,
    /// The size of what the model wrote that is not shown, such as a tool's input.
    pub hidden_bytes: usize,
    pub is_last: bool,
}

/// For a finished reply that also had a whole piece of output of a kind that is not known. The user
/// is told, and if that was all there was, the reply fails.
pub fn not_kept(reply: &mut Reply, kind: &str) -> Result<(), Failure> {
    let says_something =
        |block: &Block| matches!(block.kind, BlockKind::Text { .. } | BlockKind::ToolUse(_));
    if reply.stop_detail.is_none() && !reply.content.iter().any(says_something) {
        return Err(Failure::Unreadable(format!("only `{kind}`")));
    }
    reply
        .notices
        .push(format!("the reply also had `{kind}`, which cannot be read and is left out"));
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
pub enum Framing {
    /// Server-sent events.
    Sse,
    /// One JSON object a line.
    Lines,
}

impl Framing {
    pub(crate) fn media_type(self) -> &'static str {
        match self {
            Self::Sse => "text/event-stream",
            Self::Lines => "application/x-ndjson",
        }
    }
}

/// A reply's events, bounded in size.
pub struct Events {
    data: BoxStream<'static, Result<String, Failure>>,
    reply_bytes: usize,
    ended: bool,
}

impl Events {
    /// Reads server-sent events.
    pub fn new<B: AsRef<[u8]>>(
        bytes: impl Stream<Item = Result<B, Failure>> + Send + 'static,
    ) -> Self {
        // The parser has no limit of its own.
        let unparsed_bytes = Arc::new(AtomicUsize::new(0));
        let counter = unparsed_bytes.clone();
        let (mut unfinished, mut at_start) = (Vec::new(), true);
        let bounded = bytes.map(move |chunk| {
            let chunk = chunk?;
            if counter.fetch_add(chunk.as_ref().len(), Relaxed) > MAX_EVENT_MIB << 20 {
                return Err(Failure::TooLarge("an event", MAX_EVENT_MIB));
            }
            let mut lines = whole_lines(&mut unfinished, chunk.as_ref());
            // The parser panics on a byte order mark at the start. Anywhere else it is text.
            if !lines.is_empty() && mem::take(&mut at_start) {
                lines = lines.trim_start_matches('\u{feff}').to_owned();
            }
            Ok(lines)
        });
        // Some servers leave out the blank line after their last event. After a `\r`, the first
        // newline only ends that line.
        let events = bounded.chain(stream::iter([Ok("\n\n".to_owned())])).boxed().eventsource();
        let data = events.map(move |event| {
            unparsed_bytes.store(0, Relaxed);
            event.map(|event| event.data).map_err(|error| match error {
                EventStreamError::Transport(failure) => failure,
                EventStreamError::Utf8(_) | EventStreamError::Parser(_) => Failure::NotAStream,
            })
        });
        Self { data: data.boxed(), reply_bytes: 0, ended: false }
    }

    pub fn from_lines<B: Buf + Send + 'static>(
        bytes: impl Stream<Item = Result<B, Failure>> + Send + 'static,
    ) -> Self {
        let reader = StreamReader::new(bytes.map_err(io::Error::other));
        let lines = FramedRead::new(reader, LinesCodec::new_with_max_length(MAX_EVENT_MIB << 20));
        let data = lines.map_err(|error| match error {
            LinesCodecError::MaxLineLengthExceeded => Failure::TooLarge("an event", MAX_EVENT_MIB),
            LinesCodecError::Io(error) => error.downcast().unwrap_or(Failure::NotAStream),
        });
        Self { data: data.boxed(), reply_bytes: 0, ended: false }
    }

    /// Shows the reply as it comes, and gives the whole of it.
    pub async fn relay(
        mut self,
        mut assembly: impl Assembly,
        stream: &turnhouse_sdk::Stream,
    ) -> Result<Reply, Failure> {
        let mut next_report = Instant::now();
        while let Some(delta) = self.advance(&mut assembly).await? {
            if !delta.thinking.is_empty() {
                stream.thinking(&delta.thinking).await;
            }
            if !delta.text.is_empty() {
                stream.text(&delta.text).await;
            }
            if delta.hidden_bytes > 0 && Instant::now() >= next_report {
                next_report = Instant::now() + WORKING_INTERVAL;
                stream.working().await;
            }
        }
        self.finish(assembly)
    }

    /// Adds the next event to the assembly. None at the end of the stream.
    pub async fn advance(
        &mut self,
        assembly: &mut impl Assembly,
    ) -> Result<Option<Delta>, Failure> {
        let Some(data) = self.next_data().await? else { return Ok(None) };
        let delta = match data.trim() {
            "" => Delta::default(),
            "[DONE]" => Delta { is_last: true, ..Delta::default() },
            json => {
                let event = serde_json::from_str(json).map_err(Failure::Event)?;
                if let Some(error) = ServerError::within(&event) {
                    return Err(error.into());
                }
                assembly.add(&event)?
            }
        };
        self.reply_bytes += delta.text.len() + delta.thinking.len() + delta.hidden_bytes;
        if self.reply_bytes > MAX_REPLY_MIB << 20 {
            return Err(Failure::TooLarge("the reply", MAX_REPLY_MIB));
        }
        self.ended = delta.is_last;
        Ok(Some(delta))
    }

    pub fn finish(self, assembly: impl Assembly) -> Result<Reply, Failure> {
        assembly.finish(self.ended)
    }

    async fn next_data(&mut self) -> Result<Option<String>, Failure> {
        if self.ended { Ok(None) } else { self.data.try_next().await }
    }
}

/// Holds back an unfinished line, which the parser would read again from its start with each
/// chunk. The parser also stalls on a byte that is not UTF-8.
fn whole_lines(unfinished: &mut Vec<u8>, chunk: &[u8]) -> String {
    let Some(last_end) = chunk.iter().rposition(|byte| matches!(byte, b'\n' | b'\r')) else {
        unfinished.extend_from_slice(chunk);
        return String::new();
    };
    let (ended, rest) = chunk.split_at(last_end + 1);
    let mut lines = mem::replace(unfinished, rest.to_vec());
    lines.extend_from_slice(ended);
    String::from_utf8_lossy(&lines).into_owned()
}

// The path is given for the sake of scripts/fuzz, which includes this file.
#[cfg(test)]
#[path = "events/properties.rs"]
mod properties;

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn framing_survives_every_split() {
        let bytes =
            ["\u{feff}data: é\r\n\r\n: ping\n\ndata:a\ndata: b\r\rdata: ".as_bytes(), b"\xff\n"]
                .concat();
        for at in 0..bytes.len() {
            let (head, tail) = bytes.split_at(at);
            let mut events = Events::new(stream::iter([Ok(head.to_vec()), Ok(tail.to_vec())]));
            let next = || events.next_data().now_or_never().unwrap().unwrap();
            assert_eq!(std::iter::from_fn(next).collect::<Vec<_>>(), ["é", "a\nb", "\u{fffd}"]);
        }
    }
}
