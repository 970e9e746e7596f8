//! A page's WebSocket, which has a connection to the daemon of its own, and ends with that.
//!
//! The page sends `{id, method, params}`. A call is answered with `{id, result}` or `{id, error}`. A subscription
//! gives `{id, subscribed}`, and then `{id, event}` until it fails, or until the page sends `{cancel: id}`.

use std::{collections::HashMap, sync::Arc};

use axum::{
    extract::{
        State, WebSocketUpgrade,
        ws::{Message, WebSocket},
    },
    response::Response,
};
use futures_util::{
    StreamExt,
    stream::{self, AbortHandle, BoxStream, SelectAll},
};
use serde::Deserialize;
use serde_json::{Value, json};
use turnhouse_client::{Client, Error as ClientError};

use crate::{
    Shared,
    error::ConsoleError,
    methods::{self, Reply},
};

const PROTOCOL: &str = "turnhouse";
/// Far more than a page has under way.
const MAX_REQUESTS: usize = 64;
/// Room for a long prompt, and less than the daemon takes.
const MAX_REQUEST_BYTES: usize = 16 << 20;

#[derive(Deserialize)]
#[serde(untagged)]
enum Incoming {
    Request { id: u64, method: String, params: Value },
    Cancel { cancel: u64 },
}

/// The calls and subscriptions that are under way. The next answer is taken only when the last has been sent, so
/// what a slow page has not read waits in the daemon, which bounds it.
struct Requests {
    shared: Arc<Shared>,
    client: Client,
    answers: SelectAll<BoxStream<'static, (u64, Result<Reply, ConsoleError>)>>,
    by_id: HashMap<u64, AbortHandle>,
}

pub(crate) async fn open(
    State(shared): State<Arc<Shared>>,
    upgrade: WebSocketUpgrade,
) -> Result<Response, ConsoleError> {
    let client = shared.client().await?;
    let upgrade = upgrade.protocols([PROTOCOL]).max_message_size(MAX_REQUEST_BYTES);
    Ok(upgrade.on_upgrade(|socket| serve(socket, Requests::new(shared, client))))
}

async fn serve(mut socket: WebSocket, mut requests: Requests) {
    loop {
        let outgoing = tokio::select! {
            incoming = socket.recv() => match incoming {
                Some(Ok(Message::Text(text))) => requests.take(&text),
                Some(Ok(_)) => None,
                Some(Err(_)) | None => return,
            },
            Some((id, answer)) = requests.answers.next() => match answer {
                // The page connects again, and then asks anew for all that it shows.
                Err(ConsoleError::Daemon(ClientError::Disconnected)) => return,
                answer => Some(requests.pass_on(id, answer)),
            },
        };
        if let Some(message) = outgoing
            && socket.send(message.to_string().into()).await.is_err()
        {
            return;
        }
    }
}

impl Requests {
    fn new(shared: Arc<Shared>, client: Client) -> Self {
        Self { shared, client, answers: SelectAll::new(), by_id: HashMap::new() }
    }

    /// Gives the reply to a message that is refused at once.
    fn take(&mut self, text: &str) -> Option<Value> {
        match serde_json::from_str(text) {
            Err(error) => Some(json!({"id": null, "error": ConsoleError::from(error).to_json()})),
            Ok(Incoming::Cancel { cancel }) => {
                self.by_id.remove(&cancel).iter().for_each(AbortHandle::abort);
                None
            }
            Ok(Incoming::Request { id, .. }) if self.by_id.len() >= MAX_REQUESTS => {
                Some(self.pass_on(id, Err(ConsoleError::Busy)))
            }
            Ok(Incoming::Request { id, method, params }) => {
                let answers =
                    methods::answer(self.shared.clone(), self.client.clone(), method, params);
                let (answers, handle) = stream::abortable(answers);
                self.by_id.insert(id, handle).iter().for_each(AbortHandle::abort);
                self.answers.push(answers.map(move |answer| (id, answer)).boxed());
                None
            }
        }
    }

    fn pass_on(&mut self, id: u64, answer: Result<Reply, ConsoleError>) -> Value {
        let (key, value) = match answer {
            Ok(Reply::Event(event)) => return json!({"id": id, "event": event}),
            Ok(Reply::Subscribed) => return json!({"id": id, "subscribed": true}),
            Ok(Reply::Result(result)) => ("result", result),
            Err(error) => ("error", error.to_json()),
        };
        self.by_id.remove(&id).iter().for_each(AbortHandle::abort);
        json!({"id": id, key: value})
    }
}
