//! A client for the Turnhouse daemon.
//!
//! [`Client`] calls any method of the socket API. [`Agent`] runs turns in which your own functions
//! are tools and answer approvals:
//!
//! ```no_run
#![doc = include_str!("../examples/weather.rs")]
//! ```

mod agent;
#[doc(hidden)]
pub mod display;
mod launch;
mod multiplexed;

use std::{
    io,
    marker::PhantomData,
    path::{Path, PathBuf},
};

use interprocess::local_socket::{
    GenericFilePath,
    tokio::{Stream, prelude::*},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use turnhouse_home::{Home, Ownership};
pub use turnhouse_protocol as protocol;
use turnhouse_protocol::{
    Ending, Event, Method,
    api::{
        DAEMON_EVENT, DaemonEvent, DaemonSubscribe, MODEL_EVENT, ModelEvent, ModelStream,
        SESSION_EVENT, SessionSubscribe, error_code,
    },
};
use turnhouse_rpc::{CallError, Closed, Framing, Inbox, Incoming, Options, Peer, Route};

pub use self::{
    agent::{Agent, Session, Tool, Turn},
    multiplexed::ModelCall,
};

const NOT_FOUND: i64 = error_code::NOT_FOUND as i64;

/// Why a call or a subscription failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No daemon listens on the socket, or the one that does belongs to another user.
    #[error("cannot connect to the daemon at {}: {source}", socket.display())]
    #[non_exhaustive]
    Connect { socket: PathBuf, source: io::Error },
    /// Turnhouse's home folder cannot be found, and so neither can the socket.
    #[error(transparent)]
    Home(Box<dyn std::error::Error + Send + Sync>),
    /// The `turnhouse` command is missing, or could not start the daemon.
    #[error("{} cannot start the daemon: {why}", program.display())]
    #[non_exhaustive]
    Start { program: PathBuf, why: String },
    /// A turn of an [`Agent`] failed, or was canceled.
    #[error("{}", .0.error.as_ref().map_or("the turn was canceled".into(), ToString::to_string))]
    TurnFailed(Box<Ending>),
    /// The daemon refused the request. `code` is a JSON-RPC error code.
    #[error("{message}")]
    #[non_exhaustive]
    Refused { code: i64, message: String },
    /// The daemon is stopping, and takes no new sessions or turns.
    #[error("the daemon is stopping; try again in a moment")]
    Stopping,
    /// The daemon ended the subscription, as when its session is deleted.
    #[error("{0}")]
    Unsubscribed(String),
    #[error("the connection to the daemon ended")]
    Disconnected,
    #[error("a message cannot be passed to or from the daemon: {0}")]
    Malformed(#[from] serde_json::Error),
}

impl From<CallError> for Error {
    fn from(error: CallError) -> Self {
        match error {
            CallError::Remote(error) if error.data["stopping"] == true => Self::Stopping,
            CallError::Remote(error) | CallError::Closed(Closed::Complaint(error)) => {
                Self::Refused { code: error.code, message: error.message }
            }
            CallError::Shape(error) => Self::Malformed(error),
            CallError::Closed(_) | CallError::TooLarge(_) => Self::Disconnected,
        }
    }
}

/// One connection to the daemon. Clones share it, and calls may overlap.
///
/// After [`Error::Disconnected`], [`reconnect`](Self::reconnect) gives another.
#[derive(Clone)]
pub struct Client {
    peer: Peer,
    socket: PathBuf,
    /// The command that started the daemon, and can do so again.
    program: Option<PathBuf>,
}

impl Client {
    /// Connects to the user's running daemon, found as the `turnhouse` command finds it.
    pub async fn connect() -> Result<Self, Error> {
        let home = Home::locate().map_err(|error| Error::Home(error.into()))?;
        Self::connect_to(Ownership::socket(&home)).await
    }

    /// Connects to the daemon on this socket, provided that it runs as the same user.
    pub async fn connect_to(socket: impl Into<PathBuf>) -> Result<Self, Error> {
        let socket = socket.into();
        let (peer, _) = open(&socket, multiplexed::route).await?;
        Ok(Self { peer, socket, program: None })
    }

    /// Calls the method whose params these are; they are in [`protocol::api`].
    pub async fn call<M: Method>(&self, params: &M) -> Result<M::Output, Error> {
        Ok(self.peer.call(M::NAME, params).await?)
    }

    /// The session's stored events with `seq > after`, then its live ones.
    ///
    /// They come on a connection of their own, so leaving them unread holds up no call.
    pub async fn subscribe(&self, params: &SessionSubscribe) -> Result<Subscription, Error> {
        self.open_subscription(params).await
    }

    /// Makes one call to a model, outside any session. The last event is `finished`, and dropping
    /// the subscription cancels the call.
    pub async fn stream(&self, params: &ModelStream) -> Result<Subscription<ModelEvent>, Error> {
        self.open_subscription(params).await
    }

    /// The sessions, turns and approvals of the whole daemon, as they begin and end.
    pub async fn watch(&self) -> Result<Subscription<DaemonEvent>, Error> {
        self.watch_with(&DaemonSubscribe::default()).await
    }

    /// As [`watch`](Self::watch), with params, as to be the approver of every session.
    pub async fn watch_with(
        &self,
        params: &DaemonSubscribe,
    ) -> Result<Subscription<DaemonEvent>, Error> {
        self.open_subscription(params).await
    }

    /// Whether the connection has ended.
    pub fn is_closed(&self) -> bool {
        self.peer.is_closed()
    }

    async fn open_subscription<M: Method, E>(&self, params: &M) -> Result<Subscription<E>, Error> {
        let (peer, inbox) = open(&self.socket, |_, _| Route::Inbox).await?;
        peer.call::<u64>(M::NAME, params).await?;
        Ok(Subscription { inbox, _connection: peer, _events: PhantomData })
    }
}

/// A stream of events, on a connection of its own. Dropping it unsubscribes.
pub struct Subscription<E = Event> {
    inbox: Inbox,
    _connection: Peer,
    _events: PhantomData<fn() -> E>,
}

impl<E: DeserializeOwned> Subscription<E> {
    /// Waits for the next event. Cancel safe: dropping the future loses none.
    pub async fn next(&mut self) -> Result<E, Error> {
        while let Some(incoming) = self.inbox.recv().await {
            if let Incoming::Notification { method, params } = incoming
                && [SESSION_EVENT, MODEL_EVENT, DAEMON_EVENT].contains(&method.as_str())
            {
                return read_event(&params);
            }
        }
        Err(Error::Disconnected)
    }
}

fn read_event<E: DeserializeOwned>(params: &RawValue) -> Result<E, Error> {
    #[derive(Deserialize)]
    struct Notice<E> {
        result: Option<E>,
        #[serde(default)]
        error: String,
    }

    let notice: Notice<E> = serde_json::from_str(params.get())?;
    notice.result.ok_or(Error::Unsubscribed(notice.error))
}

/// Opens a connection, once the kernel has confirmed who is at the other end.
async fn open(socket: &Path, route: fn(&str, &RawValue) -> Route) -> Result<(Peer, Inbox), Error> {
    let connect = async {
        let stream = Stream::connect(socket.to_fs_name::<GenericFilePath>()?).await?;
        // Prompts and keys must not go to another user who got to the path first.
        if stream.peer_creds()?.euid() != Some(rustix::process::geteuid().as_raw()) {
            return Err(io::Error::new(
                io::ErrorKind::PermissionDenied,
                "it belongs to another user",
            ));
        }
        Ok(stream)
    };
    let stream =
        connect.await.map_err(|source| Error::Connect { socket: socket.into(), source })?;
    let (reader, writer) = tokio::io::split(stream);
    let options = Options { close_on_complaint: true, route, ..Options::new(Framing::Lines) };
    Ok(Peer::start(reader, writer, options))
}
