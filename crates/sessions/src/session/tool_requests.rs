//! The calls that wait for a result from the session's client.

use std::collections::HashMap;

use tokio::sync::oneshot;
use turnhouse_engine::TurnId;
use turnhouse_protocol::{Event, EventKind, extension::ToolOutput};

use crate::error::SessionError;

/// By the call's id.
#[derive(Default)]
pub(super) struct ToolRequests(HashMap<String, Waiting>);

struct Waiting {
    /// It is closed once the call has been given up.
    result: oneshot::Sender<ToolOutput>,
    /// None until it is stored.
    request: Option<Event>,
}

impl ToolRequests {
    pub(super) fn expect(&mut self, call_id: String) -> oneshot::Receiver<ToolOutput> {
        let (result, received) = oneshot::channel();
        self.0.insert(call_id, Waiting { result, request: None });
        received
    }

    pub(super) fn answer(&mut self, call_id: &str, output: ToolOutput) -> Result<(), SessionError> {
        let waiting = self.0.remove(call_id).ok_or(SessionError::NoToolRequest)?;
        waiting.result.send(output).map_err(|_| SessionError::NoToolRequest)
    }

    /// Follows the log.
    pub(super) fn observe(&mut self, event: &Event) {
        self.0.retain(|_, waiting| !waiting.result.is_closed());
        if let EventKind::ToolRequested { call_id, .. } = &event.kind
            && let Some(waiting) = self.0.get_mut(call_id)
        {
            waiting.request = Some(event.clone());
        }
    }

    /// The open requests that a replay of the events after `after` would not bring, in their order.
    pub(super) fn unanswered(&self, after: u64) -> impl Iterator<Item = (TurnId, EventKind)> {
        let open = self.0.values().filter(|waiting| !waiting.result.is_closed());
        let requests = open.filter_map(|waiting| waiting.request.as_ref());
        let mut skipped = Vec::from_iter(requests.filter(|request| request.seq <= Some(after)));
        skipped.sort_by_key(|request| request.seq);
        skipped.into_iter().map(|request| (request.turn_id.as_str().into(), request.kind.clone()))
    }
}
