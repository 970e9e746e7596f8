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

use crate::{Omissions, RequestError, ServerError};

const MAX_EVENT_MIB: usize = 16;
/// The host has a limit of its own, but it sees tool calls only at the end.
const MAX_REPLY_MIB: usize = 16;
const WORKING_INTERVAL: Duration = Duration::from_secs(1);

/// Builds a reply from a stream's events. Each API has one, and [`Events`] drives it.
pub trait Assembly {
    /// Takes an event that is not an error.
    fn add(&mut self, event: &Value) -> Result<Delta, RequestError>;

    /// `ended` is whether the stream was closed by `[DONE]` or by an event that `is_last`.
    fn finish(self, ended: bool) -> Result<Reply, RequestError>;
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

/// Deals with a finished reply that also had output of an unknown kind, which is dropped. The user
/// gets a notice, and if there was no other output, the reply fails.
pub fn note_dropped_output(reply: &mut Reply, kind: &str) -> Result<(), RequestError> {
    let says_something =
        |block: &Block| matches!(block.kind, BlockKind::Text { .. } | BlockKind::ToolUse(_));
    if reply.stop_detail.is_none() && !reply.content.iter().any(says_something) {
        return Err(RequestError::OnlyUnknown(kind.to_owned(), reply.clone().into()));
    }
    reply
        .notices
        .push(format!("the reply also had `{kind}`, which cannot be read and is left out"));
    Ok(())
}

/// How a server marks the end of each event.
#[derive(Clone, Copy, PartialEq)]
pub enum StreamFormat {
    /// Server-sent events.
    Sse,
    /// One JSON object a line.
    Lines,
}

impl StreamFormat {
    pub(crate) fn media_type(self) -> &'static str {
        match self {
            Self::Sse => "text/event-stream",
            Self::Lines => "application/x-ndjson",
        }
    }
}

/// A reply's events, bounded in size.
pub struct Events {
    data: BoxStream<'static, Result<String, RequestError>>,
    reply_bytes: usize,
    ended: bool,
}

impl Events {
    /// Reads server-sent events.
    pub fn new<B: AsRef<[u8]>>(
        bytes: impl Stream<Item = Result<B, RequestError>> + Send + 'static,
    ) -> Self {
        // The parser has no limit of its own.
        let unparsed_bytes = Arc::new(AtomicUsize::new(0));
        let counter = unparsed_bytes.clone();
        let mut unfinished = Vec::new();
        let mut at_start = true;
        let bounded = bytes.map(move |chunk| {
            let chunk = chunk?;
            if counter.fetch_add(chunk.as_ref().len(), Relaxed) > MAX_EVENT_MIB << 20 {
                return Err(RequestError::TooLarge("an event", MAX_EVENT_MIB));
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
                EventStreamError::Utf8(_) | EventStreamError::Parser(_) => RequestError::NotAStream,
            })
        });
        Self { data: data.boxed(), reply_bytes: 0, ended: false }
    }

    /// Reads one JSON object a line. It is public for the fuzzer.
    pub fn from_lines<B: Buf + Send + 'static>(
        bytes: impl Stream<Item = Result<B, RequestError>> + Send + 'static,
    ) -> Self {
        let reader = StreamReader::new(bytes.map_err(io::Error::other));
        let lines = FramedRead::new(reader, LinesCodec::new_with_max_length(MAX_EVENT_MIB << 20));
        let data = lines.map_err(|error| match error {
            LinesCodecError::MaxLineLengthExceeded => {
                RequestError::TooLarge("an event", MAX_EVENT_MIB)
            }
            LinesCodecError::Io(error) => error.downcast().unwrap_or(RequestError::NotAStream),
        });
        Self { data: data.boxed(), reply_bytes: 0, ended: false }
    }

    /// Shows the reply as it comes, and gives the whole of it.
    pub async fn relay(
        mut self,
        mut assembly: impl Assembly,
        omissions: Omissions,
        stream: &turnhouse_sdk::Stream,
    ) -> Result<Reply, RequestError> {
        let mut next_report = Instant::now();
        while let Some(data) = self.next_data().await? {
            let delta = match self.add(&data, &mut assembly) {
                Err(RequestError::Unreadable(_)) if omissions.is_original => Delta::default(),
                delta => delta?,
            };
            if omissions.is_original {
                if data.trim_start().starts_with('{') {
                    stream.raw(&data).await;
                }
                continue;
            }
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
        let mut reply = match self.finish(assembly) {
            Err(RequestError::OnlyUnknown(_, reply)) if omissions.is_original => *reply,
            reply => reply?,
        };
        omissions.add_to(&mut reply);
        Ok(reply)
    }

    /// Adds the next event to the assembly. None at the end of the stream.
    pub async fn advance(
        &mut self,
        assembly: &mut impl Assembly,
    ) -> Result<Option<Delta>, RequestError> {
        self.next_data().await?.map(|data| self.add(&data, assembly)).transpose()
    }

    fn add(&mut self, data: &str, assembly: &mut impl Assembly) -> Result<Delta, RequestError> {
        let delta = match data.trim() {
            "" => Delta::default(),
            "[DONE]" => Delta { is_last: true, ..Delta::default() },
            json => {
                let event = serde_json::from_str(json).map_err(RequestError::Event)?;
                if let Some(error) = ServerError::within(&event) {
                    return Err(error.into());
                }
                assembly.add(&event)?
            }
        };
        self.reply_bytes += delta.text.len() + delta.thinking.len() + delta.hidden_bytes;
        if self.reply_bytes > MAX_REPLY_MIB << 20 {
            return Err(RequestError::TooLarge("the reply", MAX_REPLY_MIB));
        }
        self.ended = delta.is_last;
        Ok(delta)
    }

    pub fn finish(self, assembly: impl Assembly) -> Result<Reply, RequestError> {
        assembly.finish(self.ended)
    }

    async fn next_data(&mut self) -> Result<Option<String>, RequestError> {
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

#[cfg(test)]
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
