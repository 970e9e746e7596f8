//! Model calls that share the client's connection, for a program that makes many at once.

use serde::Deserialize;
use serde_json::{
    json,
    value::{RawValue, to_raw_value},
};
use tokio::{runtime::Handle, sync::mpsc};
use turnhouse_protocol::{
    Method,
    api::{MODEL_EVENT, MODEL_UNSUBSCRIBE, ModelEvent, ModelStream},
};
use turnhouse_rpc::{Peer, Route};

use crate::{Client, Error, read_event};

/// No call may hold up another, so events wait here for as long as they are unread. What bounds
/// them is `max_response_bytes`, which ends a call long before it has this many.
const MAX_UNREAD: usize = 1 << 28;

/// The events of one call. Dropping it before `finished` cancels the call.
pub struct ModelCall {
    peer: Peer,
    id: u64,
    events: mpsc::Receiver<Box<RawValue>>,
    is_finished: bool,
}

impl Client {
    /// As [`stream`](Self::stream), on this client's own connection. A request that is larger than
    /// the daemon's `max_frame_bytes` closes that, for every call on it.
    pub async fn multiplex(&self, params: &ModelStream) -> Result<ModelCall, Error> {
        let (peer, params) = (self.peer.clone(), to_raw_value(params)?);
        // A task of its own, so that a caller who gives up while it waits still cancels the call.
        let opened = tokio::spawn(async move {
            let (sender, events) = mpsc::channel(MAX_UNREAD);
            let listener = move |_: &str, event: &RawValue| drop(sender.try_send(event.to_owned()));
            let id = peer.subscribe(ModelStream::NAME, &params, Box::new(listener)).await?;
            Ok(ModelCall { peer, id, events, is_finished: false })
        });
        opened.await.unwrap_or(Err(Error::Disconnected))
    }
}

impl ModelCall {
    /// Waits for the next event. Cancel safe: dropping the future loses none.
    pub async fn next(&mut self) -> Result<ModelEvent, Error> {
        let event = read_event(&self.events.recv().await.ok_or(Error::Disconnected)?)?;
        self.is_finished |= matches!(event, ModelEvent::Finished(_));
        Ok(event)
    }
}

impl Drop for ModelCall {
    fn drop(&mut self) {
        self.peer.unsubscribe(self.id);
        if let (false, Ok(runtime)) = (self.is_finished, Handle::try_current()) {
            let (peer, params) = (self.peer.clone(), json!({"subscription": self.id}));
            runtime.spawn(async move { peer.call::<bool>(MODEL_UNSUBSCRIBE, &params).await });
        }
    }
}

pub(crate) fn route(method: &str, params: &RawValue) -> Route {
    #[derive(Deserialize)]
    struct Addressed {
        subscription: u64,
    }

    match serde_json::from_str(params.get()) {
        Ok(Addressed { subscription }) if method == MODEL_EVENT => {
            Route::Subscription(subscription)
        }
        _ => Route::Inbox,
    }
}
