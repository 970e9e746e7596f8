//! A provider call's live events.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::{
    sync::Notify,
    time::{Instant, sleep_until},
};
use turnhouse_home::text::cut;
use turnhouse_protocol::extension::STREAM_EVENT;
use turnhouse_rpc::Listener;

use crate::error::Fault;

const MAX_TASK_BYTES: usize = 200;
/// A server's own event is mostly envelope, so only one in this many of its bytes counts as reply.
const RAW_OVERHEAD: usize = 8;

/// A piece of a reply, as it is being written.
pub enum Delta {
    Text(String),
    Thinking(String),
    /// The JSON of one of the server's own events.
    Raw(String),
    /// Work that comes before the reply, such as downloading a model.
    Progress {
        task: String,
        done: u64,
        total: u64,
    },
}

/// When to give up on a provider call.
#[derive(Clone, Copy)]
pub struct StreamLimits {
    /// The longest silence before the reply begins.
    pub first_event: Duration,
    /// The longest silence after that.
    pub idle: Duration,
    pub max_bytes: u64,
}

/// Watches one call's events for silence and for floods.
pub(super) struct StreamWatch {
    limits: StreamLimits,
    received: Mutex<Received>,
    changed: Notify,
}

struct Received {
    first: Option<Instant>,
    latest: Instant,
    bytes: u64,
}

impl StreamWatch {
    pub(super) fn new(limits: StreamLimits) -> Self {
        let received = Mutex::new(Received { first: None, latest: Instant::now(), bytes: 0 });
        Self { limits, received, changed: Notify::new() }
    }

    pub(super) fn first_event(&self) -> Option<Instant> {
        self.received.lock().first
    }

    pub(super) fn bytes(&self) -> usize {
        self.received.lock().bytes as usize
    }

    /// Counts each event, and passes those that are within the limit to `show`.
    pub(super) fn listener(
        self: Arc<Self>,
        mut show: impl FnMut(Delta) + Send + 'static,
    ) -> Listener {
        Box::new(move |method, params| {
            if method != STREAM_EVENT {
                return;
            }
            let delta = read_delta(params);
            // An event with no text counts in full, or a flood of them would never end.
            let bytes = match &delta {
                Some(Delta::Text(text) | Delta::Thinking(text)) => text.len(),
                Some(Delta::Raw(_)) => params.get().len() / RAW_OVERHEAD,
                _ => params.get().len(),
            };
            let is_reply = !matches!(delta, Some(Delta::Progress { .. }));
            let is_within_limit = self.count(bytes as u64, is_reply);
            if is_within_limit && let Some(delta) = delta {
                show(delta);
            }
        })
    }

    /// Counts an event, and returns whether the call is still within `max_bytes`. Progress events
    /// keep a call alive, but do not begin its reply.
    fn count(&self, bytes: u64, is_reply: bool) -> bool {
        let mut received = self.received.lock();
        received.latest = Instant::now();
        received.bytes = received.bytes.saturating_add(bytes);
        let within = received.bytes <= self.limits.max_bytes;
        if (is_reply && received.first.is_none()) || !within {
            received.first = received.first.or(Some(received.latest));
            self.changed.notify_one();
        }
        within
    }

    /// Resolves when the call has been silent for too long, or has sent too much.
    pub(super) async fn broken_limit(&self) -> Fault {
        loop {
            let (time_limit, deadline) = {
                let received = self.received.lock();
                if received.bytes > self.limits.max_bytes {
                    return Fault::Flood(self.limits.max_bytes);
                }
                let time_limit =
                    received.first.map_or(self.limits.first_event, |_| self.limits.idle);
                (time_limit, received.latest + time_limit)
            };
            if deadline <= Instant::now() {
                return Fault::Idle(time_limit);
            }
            tokio::select! {
                () = sleep_until(deadline) => {}
                () = self.changed.notified() => {}
            }
        }
    }
}

fn read_delta(params: &RawValue) -> Option<Delta> {
    #[derive(Deserialize)]
    struct Event {
        event: Option<Box<Event>>,
        #[serde(rename = "type")]
        kind: Option<String>,
        delta: Option<String>,
        text: Option<String>,
        done: Option<u64>,
        total: Option<u64>,
    }

    let mut event: Event = serde_json::from_str(params.get()).ok()?;
    if let Some(nested) = event.event.take() {
        event = *nested;
    }
    let text = event.delta.or(event.text).filter(|text| !text.is_empty())?;
    match event.kind?.as_str() {
        "text" => Some(Delta::Text(text)),
        "thinking" => Some(Delta::Thinking(text)),
        "raw" => Some(Delta::Raw(text)),
        "progress" => Some(Delta::Progress {
            task: cut(&text, MAX_TASK_BYTES).to_owned(),
            done: event.done?,
            total: event.total?,
        }),
        _ => None,
    }
}
