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

use crate::Fault;

const MAX_TASK_BYTES: usize = 200;

pub enum Delta {
    Text(String),
    Thinking(String),
    Progress { task: String, done: u64, total: u64 },
}

#[derive(Clone, Copy)]
pub struct StreamLimits {
    pub first_event: Duration,
    pub idle: Duration,
    pub max_bytes: u64,
}

/// Watches one call's events for silence and for floods.
pub(crate) struct Stream {
    limits: StreamLimits,
    progress: Mutex<Progress>,
    changed: Notify,
}

struct Progress {
    first: Option<Instant>,
    latest: Instant,
    bytes: u64,
}

impl Stream {
    pub(crate) fn new(limits: StreamLimits) -> Self {
        let progress = Mutex::new(Progress { first: None, latest: Instant::now(), bytes: 0 });
        Self { limits, progress, changed: Notify::new() }
    }

    pub(crate) fn first_event(&self) -> Option<Instant> {
        self.progress.lock().first
    }

    pub(crate) fn listener(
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
                _ => params.get().len(),
            };
            let is_reply = !matches!(delta, Some(Delta::Progress { .. }));
            if let (true, Some(delta)) = (self.count(bytes as u64, is_reply), delta) {
                show(delta);
            }
        })
    }

    /// Whether the call is still within its limit.
    fn count(&self, bytes: u64, is_reply: bool) -> bool {
        let mut progress = self.progress.lock();
        progress.latest = Instant::now();
        progress.bytes = progress.bytes.saturating_add(bytes);
        let within = progress.bytes <= self.limits.max_bytes;
        if (is_reply && progress.first.is_none()) || !within {
            progress.first = progress.first.or(Some(progress.latest));
            self.changed.notify_one();
        }
        within
    }

    pub(crate) async fn broken_limit(&self) -> Fault {
        loop {
            let (patience, deadline) = {
                let progress = self.progress.lock();
                if progress.bytes > self.limits.max_bytes {
                    return Fault::Flood(self.limits.max_bytes);
                }
                let patience = progress.first.map_or(self.limits.first_event, |_| self.limits.idle);
                (patience, progress.latest + patience)
            };
            if deadline <= Instant::now() {
                return Fault::Idle(patience);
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
        "progress" => Some(Delta::Progress {
            task: cut(&text, MAX_TASK_BYTES).to_owned(),
            done: event.done?,
            total: event.total?,
        }),
        _ => None,
    }
}
