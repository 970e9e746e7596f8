//! From the events of `model.stream` to a response, whole or streamed.

use std::{convert::Infallible, io::Write, time::Duration};

use axum::{
    Json,
    body::{Body, Bytes},
    http::{
        HeaderValue,
        header::{CACHE_CONTROL, CONTENT_TYPE},
    },
    response::{IntoResponse, Response},
};
use futures_util::{FutureExt, StreamExt, stream};
use serde_json::Value;
use tokio::time::timeout;
use turnhouse_client::ModelCall;
use turnhouse_protocol::{
    BlockKind,
    api::{ModelEnding, ModelEvent},
    extension::ErrorKind,
};

use crate::{
    api::{Api, Finish, Piece, Relay},
    error::ApiError,
    reasoning::Memo,
    request::ReplyOptions,
};

/// A stream that is silent for this long gets a comment, so that no proxy takes it for dead.
const KEEP_ALIVE: Duration = Duration::from_secs(15);
/// Events that are waiting go in one write, up to this many.
const MAX_BATCH: usize = 256;

/// One reply on its way to a client.
pub(crate) struct Reply<A> {
    writer: A,
    options: ReplyOptions,
    call: ModelCall,
    memo: Memo,
    call_id: Option<String>,
    source: Source,
    /// The API's events that have not been sent yet.
    events: Vec<Value>,
    /// Present once the call has ended well.
    ending: Option<Box<ModelEnding>>,
}

enum Source {
    Unknown,
    /// With the text and the thinking that have been written so far.
    Translated {
        text: String,
        thinking: String,
    },
    /// With the server's last event, once that has come.
    Relayed {
        last: Option<Value>,
    },
}

impl<A: Api> Reply<A> {
    pub(crate) fn new(writer: A, options: ReplyOptions, call: ModelCall, memo: Memo) -> Box<Self> {
        Box::new(Self {
            writer,
            options,
            call,
            memo,
            call_id: None,
            source: Source::Unknown,
            events: Vec::new(),
            ending: None,
        })
    }

    /// The HTTP head waits for the first event, so that a call which fails at once has the status
    /// that says why.
    pub(crate) async fn respond(mut self: Box<Self>) -> Response {
        let mut outcome = Ok(());
        while outcome.is_ok()
            && self.ending.is_none()
            && (self.events.is_empty() || !self.options.is_streamed)
        {
            outcome = self.advance().await;
        }
        let ending = self.ending.as_deref();
        let headers = [
            ("x-turnhouse-call-id", self.call_id.take()),
            ("x-turnhouse-losses", ending.map(|ending| ending.losses.join(", "))),
            ("x-turnhouse-notices", ending.map(|ending| ending.notices.join("; "))),
        ];
        let mut response = match outcome {
            Err(error) => error.respond(A::DIALECT),
            Ok(()) if self.options.is_streamed => self.into_stream(),
            Ok(()) => Json(A::fold(self.events)).into_response(),
        };
        for (name, text) in headers {
            let text = text.unwrap_or_default();
            let plain = text.chars().filter(|it| (' '..='~').contains(it)).take(1024);
            if let (false, Ok(value)) =
                (text.is_empty(), HeaderValue::try_from(String::from_iter(plain)))
            {
                response.headers_mut().insert(name, value);
            }
        }
        response
    }

    fn into_stream(self: Box<Self>) -> Response {
        let chunks = stream::unfold(Some(self), async |this| {
            let mut this = this?;
            let (chunk, is_last) = this.next_chunk().await;
            Some((chunk, (!is_last).then_some(this)))
        });
        let headers = [(CONTENT_TYPE, "text/event-stream"), (CACHE_CONTROL, "no-cache")];
        (headers, Body::from_stream(chunks.map(Ok::<_, Infallible>))).into_response()
    }

    /// All the events that have come, or else the next, and whether they end the stream.
    async fn next_chunk(&mut self) -> (Bytes, bool) {
        let mut is_over = self.ending.is_some();
        while !is_over && self.events.len() < MAX_BATCH {
            let advanced = if self.events.is_empty() {
                timeout(KEEP_ALIVE, self.advance()).await.ok()
            } else {
                self.advance().now_or_never()
            };
            match advanced {
                Some(Ok(())) => is_over = self.ending.is_some(),
                Some(Err(error)) => {
                    self.events.push(self.writer.fail(&error));
                    is_over = true;
                }
                None if self.events.is_empty() => return (":\n\n".into(), false),
                None => break,
            }
        }
        // Writing to a vector cannot fail.
        let mut chunk = Vec::new();
        for event in std::mem::take(&mut self.events) {
            let name = event["type"].as_str().filter(|it| !it.contains(char::is_control));
            if let (None, Some(name)) = (A::DONE, name) {
                let _ = writeln!(chunk, "event: {name}");
            }
            chunk.extend(b"data: ");
            let _ = serde_json::to_writer(&mut chunk, &event);
            chunk.extend(b"\n\n");
        }
        if let (true, Some(done)) = (is_over, A::DONE) {
            let _ = write!(chunk, "data: {done}\n\n");
        }
        (chunk.into(), is_over)
    }

    /// Takes in the call's next event. Cancel safe.
    async fn advance(&mut self) -> Result<(), ApiError> {
        let is_streamed = self.options.is_streamed;
        match self.call.next().await? {
            ModelEvent::Started { call_id, .. } => self.call_id = Some(call_id),
            ModelEvent::Raw { data, .. } => self.relay(&data),
            ModelEvent::TextDelta { text, .. } if is_streamed => self.write(Piece::Text(&text)),
            ModelEvent::ThinkingDelta { text, .. } if is_streamed => {
                self.write(Piece::Thinking(&text));
            }
            ModelEvent::Finished(ending) => self.finish(ending)?,
            _ => {}
        }
        Ok(())
    }

    fn relay(&mut self, data: &str) {
        if let Source::Unknown = self.source {
            self.source = Source::Relayed { last: None };
        }
        let Source::Relayed { last } = &mut self.source else { return };
        let Ok(mut event @ Value::Object(_)) = serde_json::from_str(data) else { return };
        match self.writer.relay(&mut event, &self.options.model) {
            Relay::Now => self.events.push(event),
            Relay::Last => *last = Some(event),
            Relay::Never => {}
        }
    }

    fn open_translation(&mut self) {
        if let Source::Unknown = self.source {
            let call_id = self.call_id.as_deref().unwrap_or_default();
            self.events.extend(self.writer.open(&self.options.model, call_id));
            self.source = Source::Translated { text: String::new(), thinking: String::new() };
        }
    }

    fn write(&mut self, piece: Piece<'_>) {
        self.open_translation();
        match (&mut self.source, &piece) {
            (Source::Translated { text: written, .. }, Piece::Text(more))
            | (Source::Translated { thinking: written, .. }, Piece::Thinking(more)) => {
                *written += more;
            }
            _ => {}
        }
        self.events.extend(self.writer.write(piece));
    }

    /// A model's refusal to answer is no error here, since each API has a way to end a reply so.
    fn finish(&mut self, ending: Box<ModelEnding>) -> Result<(), ApiError> {
        let is_whole = matches!(self.source, Source::Relayed { last: Some(_) });
        if let Some(error) = &ending.error
            && Finish::of(&ending) != Finish::Refusal
            && !is_whole
        {
            let reported = ending.reported.clone().unwrap_or_default();
            let own =
                self.options.untranslatable.take_if(|_| reported.kind == ErrorKind::Untranslatable);
            return Err(own.unwrap_or_else(|| ApiError::Call(error.clone(), reported.into())));
        }
        self.memo.keep(&ending.content);
        if let Source::Relayed { last } = &mut self.source {
            self.events.extend(last.take());
        } else {
            self.write_the_rest(&ending);
            self.events.extend(self.writer.close(&ending));
        }
        self.ending = Some(ending);
        Ok(())
    }

    /// What has not been streamed: the calls, and all that a model which cannot stream says.
    fn write_the_rest(&mut self, ending: &ModelEnding) {
        self.open_translation();
        let Source::Translated { text, thinking } = &self.source else { return };
        let [mut text, mut thinking] = [text.clone(), thinking.clone()];
        for block in &ending.content {
            match &block.kind {
                BlockKind::Text { text: whole, .. } => match unwritten(whole, &mut text) {
                    "" => {}
                    rest => self.write(Piece::Text(rest)),
                },
                BlockKind::Thinking { thinking: whole, .. } => {
                    match unwritten(whole, &mut thinking) {
                        "" => {}
                        rest => self.write(Piece::Thinking(rest)),
                    }
                    self.write(Piece::Block(block));
                }
                _ => self.write(Piece::Block(block)),
            }
        }
    }
}

/// The end of a block that is not yet in `written`, from which the rest of the block is taken off.
/// If the two differ, what was written stands.
fn unwritten<'a>(block: &'a str, written: &mut String) -> &'a str {
    if let Some(rest) = block.strip_prefix(written.as_str()) {
        written.clear();
        return rest;
    }
    if written.starts_with(block) {
        written.drain(..block.len());
    }
    ""
}
