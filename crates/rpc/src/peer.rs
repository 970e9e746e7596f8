//! One end of a JSON-RPC connection: the calls that are open, and the tasks that read and write.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::{mpsc, oneshot},
};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{
    Frame, FrameReader, Framing, Incoming, RemoteError, RequestId,
    message::{self, Outgoing, Parsed},
    outbox::Outbox,
};

/// After a write fails, how long the reader has to deliver what was already sent.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

/// How a [`Peer`] frames, limits and routes messages.
pub struct Options {
    pub framing: Framing,
    /// The limit on one message, in both directions.
    pub max_frame_bytes: usize,
    /// Says where each notification goes. It runs on the reader's task.
    pub route: fn(method: &str, params: &RawValue) -> Route,
    /// Whether an error with a null id closes the connection. Such an error answers no particular
    /// call, so the call that caused it would otherwise wait for ever.
    pub close_on_complaint: bool,
}

/// Where a notification goes.
pub enum Route {
    Inbox,
    /// To the listener of the request of ours with this id.
    Request(u64),
    /// To the listener of the subscription with this id.
    Subscription(u64),
    /// To the listener of every open request.
    Every,
}

impl Options {
    /// No limit on size, and every notification goes to the inbox.
    pub fn new(framing: Framing) -> Self {
        Self {
            framing,
            max_frame_bytes: usize::MAX,
            route: |_, _| Route::Inbox,
            close_on_complaint: false,
        }
    }
}

/// Takes a request's notifications, in order and before its response.
///
/// It runs on the reader's task, so it must not wait. In return there is no queue to fill, and one
/// request can never hold up another.
pub type Listener = Box<dyn FnMut(&str, &RawValue) + Send>;

/// The other side's requests, and whatever else belongs to no open call. Reading pauses while it is
/// full.
pub type Inbox = mpsc::Receiver<Incoming>;

/// Why a connection ended. The first reason is kept for every later caller.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Closed {
    #[error("the connection ended")]
    Ended,
    #[error("it sent a message larger than the limit of {0} bytes")]
    Oversized(usize),
    #[error("it sent a message that is not JSON")]
    NotJson,
    /// The other side sent an error with a null id: see [`Options::close_on_complaint`].
    #[error(transparent)]
    Complaint(RemoteError),
}

/// Why a message was not sent, or a request got no result.
#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error(transparent)]
    Closed(Closed),
    /// The other side answered with an error.
    #[error(transparent)]
    Remote(RemoteError),
    /// Nothing was sent, and the connection stays open.
    #[error("the message is larger than the limit of {0} bytes")]
    TooLarge(usize),
    #[error("a message has the wrong shape: {0}")]
    Shape(#[from] serde_json::Error),
}

/// One end of a connection. Clones share it, and dropping the last one closes it.
///
/// It owns a task that reads and one that writes. A message is sent whole or not at all, and when
/// the connection ends, every open call fails with the reason.
#[derive(Clone)]
pub struct Peer(Arc<Shared>);

/// What the clones of a peer share. The two tasks do not hold it, so they keep nothing open.
struct Shared {
    calls: Arc<Calls>,
    outbox: Outbox,
    next_id: AtomicU64,
    max_frame_bytes: usize,
    _stop_on_drop: DropGuard,
}

/// The requests that await a response, shared with the reader's task.
struct Calls {
    /// The open calls by id, or why the connection ended.
    open: Mutex<Result<HashMap<u64, OpenCall>, Closed>>,
    /// The listeners of subscriptions, by the ids that the other side gave those.
    subscriptions: Mutex<HashMap<u64, Listener>>,
    closed: CancellationToken,
}

struct OpenCall {
    response: oneshot::Sender<Result<Box<RawValue>, RemoteError>>,
    listener: Option<Listener>,
    /// Its result is a subscription's id, and its listener goes on as that of the subscription.
    subscribes: bool,
}

impl Peer {
    /// Starts the reader's and the writer's tasks on the current runtime.
    pub fn start(
        reader: impl AsyncRead + Unpin + Send + 'static,
        writer: impl AsyncWrite + Unpin + Send + 'static,
        options: Options,
    ) -> (Self, Inbox) {
        let closed = CancellationToken::new();
        let calls = Arc::new(Calls {
            open: Mutex::new(Ok(HashMap::new())),
            subscriptions: Mutex::default(),
            closed: closed.clone(),
        });
        let (outbox, write) = Outbox::new(writer, options.framing);
        let (incoming, inbox) = mpsc::channel(8);
        let peer = Self(Arc::new(Shared {
            calls: calls.clone(),
            outbox,
            next_id: AtomicU64::new(1),
            max_frame_bytes: options.max_frame_bytes,
            _stop_on_drop: closed.clone().drop_guard(),
        }));

        let writer_calls = calls.clone();
        tokio::spawn(closed.clone().run_until_cancelled_owned(async move {
            let _ = write.await;
            tokio::time::sleep(DRAIN_TIMEOUT).await;
            writer_calls.close(Closed::Ended);
        }));
        tokio::spawn(closed.run_until_cancelled_owned(async move {
            let frames = FrameReader::new(reader, options.framing, options.max_frame_bytes);
            calls.close(calls.read(frames, &options, &incoming).await);
        }));
        (peer, inbox)
    }

    /// An id for [`request`](Self::request). It is taken first because some params repeat it.
    pub fn new_id(&self) -> u64 {
        self.0.next_id.fetch_add(1, Ordering::Relaxed)
    }

    /// Sends a request under an id from `new_id`. Cancel safe: it is sent whole or not at all.
    pub async fn request(
        &self,
        id: u64,
        method: &str,
        params: &(impl Serialize + ?Sized),
        listener: Option<Listener>,
    ) -> Result<Pending, CallError> {
        self.open((id, method, params), listener, false).await
    }

    /// Calls a method that gives a subscription's id. `listener` misses none of its notifications,
    /// and is dropped by [`unsubscribe`](Self::unsubscribe) or when the connection ends.
    pub async fn subscribe(
        &self,
        method: &str,
        params: &RawValue,
        listener: Listener,
    ) -> Result<u64, CallError> {
        let mut pending = self.open((self.new_id(), method, params), Some(listener), true).await?;
        Ok(serde_json::from_str(pending.response().await?.get())?)
    }

    /// Stops listening. Telling the other side is up to the caller.
    pub fn unsubscribe(&self, subscription: u64) {
        self.0.calls.subscriptions.lock().remove(&subscription);
    }

    async fn open(
        &self,
        (id, method, params): (u64, &str, &(impl Serialize + ?Sized)),
        listener: Option<Listener>,
        subscribes: bool,
    ) -> Result<Pending, CallError> {
        let (sender, response) = oneshot::channel();
        if let Ok(open) = &mut *self.0.calls.open.lock() {
            open.insert(id, OpenCall { response: sender, listener, subscribes });
        }
        let pending = Pending { id, response, calls: self.0.calls.clone() };
        self.send(Outgoing::Request { id, method, params }).await?;
        Ok(pending)
    }

    /// Sends a request and waits for its result, with no deadline.
    pub async fn call<T: DeserializeOwned>(
        &self,
        method: &str,
        params: &(impl Serialize + ?Sized),
    ) -> Result<T, CallError> {
        let result = self.request(self.new_id(), method, params, None).await?.response().await?;
        Ok(serde_json::from_str(result.get())?)
    }

    pub async fn notify(&self, method: &str, params: &impl Serialize) -> Result<(), CallError> {
        self.send(Outgoing::Notification { method, params }).await
    }

    /// Answers a request from the inbox.
    pub async fn respond<T: Serialize>(
        &self,
        id: &RequestId,
        outcome: Result<T, RemoteError>,
    ) -> Result<(), CallError> {
        let message = match &outcome {
            Ok(result) => Outgoing::Result { id, result },
            Err(error) => Outgoing::Error { id, error },
        };
        self.send(message).await
    }

    /// Closes both streams and fails every open call.
    pub fn close(&self) {
        self.0.calls.close(Closed::Ended);
    }

    pub fn is_closed(&self) -> bool {
        self.0.calls.closed.is_cancelled()
    }

    /// Waits until the connection ends, and says why it did.
    pub async fn closed(&self) -> Closed {
        self.0.calls.closed().await
    }

    async fn send<T: Serialize + ?Sized>(&self, message: Outgoing<'_, T>) -> Result<(), CallError> {
        let bytes = message.to_bytes()?;
        if bytes.len() > self.0.max_frame_bytes {
            return Err(CallError::TooLarge(self.0.max_frame_bytes));
        }
        match self.0.calls.closed.run_until_cancelled(self.0.outbox.send(bytes)).await {
            Some(()) => Ok(()),
            None => Err(CallError::Closed(self.closed().await)),
        }
    }
}

impl Calls {
    /// The reader's task. It returns why the connection must end.
    async fn read(
        &self,
        mut frames: FrameReader<impl AsyncRead + Unpin>,
        options: &Options,
        inbox: &mpsc::Sender<Incoming>,
    ) -> Closed {
        loop {
            let incoming = match frames.next().await {
                Ok(None) | Err(_) => return Closed::Ended,
                Ok(Some(Frame::Oversized)) => return Closed::Oversized(options.max_frame_bytes),
                Ok(Some(Frame::Stray(text))) => Incoming::Stray(text),
                Ok(Some(Frame::Message(frame))) => match self.receive(&frame, options) {
                    Ok(Some(incoming)) => incoming,
                    Ok(None) => continue,
                    Err(reason) => return reason,
                },
            };
            // An owner that dropped its inbox wants only responses.
            let _ = inbox.send(incoming).await;
        }
    }

    /// Delivers what belongs to an open call, and returns anything else.
    fn receive(&self, frame: &[u8], options: &Options) -> Result<Option<Incoming>, Closed> {
        Ok(match message::parse(frame) {
            Parsed::Response { id, outcome } => {
                if let Some(call) = self.forget(id) {
                    if let (true, Some(listener), Ok(result)) =
                        (call.subscribes, call.listener, &outcome)
                        && let Ok(subscription) = result.get().parse()
                    {
                        self.subscriptions.lock().insert(subscription, listener);
                    }
                    let _ = call.response.send(outcome.map(ToOwned::to_owned));
                }
                None
            }
            Parsed::Notification { method, params } => {
                let tell = |call: &mut OpenCall| {
                    if let Some(listener) = &mut call.listener {
                        listener(&method, params);
                    }
                };
                match (options.route)(&method, params) {
                    Route::Request(id) => self.with_call(id, tell),
                    Route::Subscription(id) => {
                        if let Some(listener) = self.subscriptions.lock().get_mut(&id) {
                            listener(&method, params);
                        }
                    }
                    Route::Every => {
                        if let Ok(open) = &mut *self.open.lock() {
                            open.values_mut().for_each(tell);
                        }
                    }
                    Route::Inbox => {
                        return Ok(Some(Incoming::Notification {
                            method,
                            params: params.to_owned(),
                        }));
                    }
                }
                None
            }
            Parsed::Request { id, method, params } => {
                Some(Incoming::Request { id, method, params: params.to_owned() })
            }
            Parsed::Complaint(error) if options.close_on_complaint => {
                return Err(Closed::Complaint(error));
            }
            Parsed::Complaint(_) | Parsed::NotRpc => Some(Incoming::Stray(frame.to_vec())),
            Parsed::NotJson => return Err(Closed::NotJson),
        })
    }

    fn with_call(&self, id: u64, act: impl FnOnce(&mut OpenCall)) {
        if let Some(call) = self.open.lock().as_mut().ok().and_then(|open| open.get_mut(&id)) {
            act(call);
        }
    }

    fn forget(&self, id: u64) -> Option<OpenCall> {
        self.open.lock().as_mut().ok()?.remove(&id)
    }

    fn close(&self, reason: Closed) {
        let mut open = self.open.lock();
        if open.is_ok() {
            *open = Err(reason);
        }
        self.closed.cancel();
        self.subscriptions.lock().clear();
    }

    async fn closed(&self) -> Closed {
        self.closed.cancelled().await;
        self.open.lock().as_ref().err().cloned().unwrap_or(Closed::Ended)
    }
}

/// A request that was sent. Once this is dropped, its notifications and response are discarded.
pub struct Pending {
    id: u64,
    response: oneshot::Receiver<Result<Box<RawValue>, RemoteError>>,
    calls: Arc<Calls>,
}

impl Pending {
    pub fn id(&self) -> u64 {
        self.id
    }

    /// Stops passing on the request's notifications. When this returns, the listener has been
    /// called for the last time.
    pub fn mute(&self) {
        self.calls.with_call(self.id, |call| call.listener = None);
    }

    /// Waits for the response. Cancel safe, but it must not be called again once it has returned.
    pub async fn response(&mut self) -> Result<Box<RawValue>, CallError> {
        tokio::select! {
            biased;
            Ok(response) = &mut self.response => response.map_err(CallError::Remote),
            reason = self.calls.closed() => Err(CallError::Closed(reason)),
        }
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        self.calls.forget(self.id);
    }
}
