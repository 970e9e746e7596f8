//! The gateway's connection to the daemon, which all requests share.

use std::time::SystemTime;

use axum::BoxError;
use futures_util::future::BoxFuture;
use tokio::sync::Mutex;
use turnhouse_client::{Client, Error as ClientError, ModelCall};
use turnhouse_protocol::{
    Method,
    api::{Environment, ModelStream},
};

use crate::error::ApiError;

/// A larger request gets a connection of its own, where it can hold up no other.
const MAX_SHARED_BYTES: usize = 1 << 20;
/// The variables that lead a client to the gateway, each with those of its key.
const CLIENT_VARIABLES: [&[&str]; 2] = [
    &["OPENAI_BASE_URL", "OPENAI_API_KEY"],
    &["ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"],
];

/// The way to the daemon.
pub trait Daemon: Send + Sync + 'static {
    /// Starts the daemon if need be, has it read config.toml, and makes `env` the connection's own.
    fn connect(&self, env: Environment) -> BoxFuture<'_, Result<Client, BoxError>>;

    /// When config.toml was last changed.
    fn config_changed(&self) -> Option<SystemTime>;
}

/// Connects again when the daemon has stopped, or its config has changed.
pub(crate) struct Link {
    daemon: Box<dyn Daemon>,
    /// Where providers find the keys of the shell that started the gateway.
    pub(crate) env: Environment,
    current: Mutex<Option<(Client, Option<SystemTime>)>>,
}

impl Link {
    pub(crate) fn new(daemon: impl Daemon, port: u16) -> Self {
        Self { daemon: Box::new(daemon), env: environment(port), current: Mutex::default() }
    }

    pub(crate) async fn call<M: Method>(&self, params: &M) -> Result<M::Output, ApiError> {
        match self.client().await?.call(params).await {
            // The daemon may have stopped a moment ago. None of these methods changes anything.
            Err(ClientError::Disconnected) => Ok(self.client().await?.call(params).await?),
            answered => Ok(answered?),
        }
    }

    /// A connection on which a request of about this size can go.
    pub(crate) async fn client_for(&self, bytes: usize) -> Result<Client, ApiError> {
        if bytes <= MAX_SHARED_BYTES { self.client().await } else { self.connect().await }
    }

    pub(crate) async fn stream(
        &self,
        call: &ModelStream,
        bytes: usize,
    ) -> Result<ModelCall, ApiError> {
        match self.client_for(bytes).await?.multiplex(call).await {
            // A call begins only once it has been accepted, so this one has not.
            Err(ClientError::Disconnected) => {
                Ok(self.client_for(bytes).await?.multiplex(call).await?)
            }
            accepted => Ok(accepted?),
        }
    }

    async fn client(&self) -> Result<Client, ApiError> {
        let changed = self.daemon.config_changed();
        let mut current = self.current.lock().await;
        match &*current {
            Some((client, seen)) if *seen == changed && !client.is_closed() => Ok(client.clone()),
            _ => Ok(current.insert((self.connect().await?, changed)).0.clone()),
        }
    }

    async fn connect(&self) -> Result<Client, ApiError> {
        self.daemon.connect(self.env.clone()).await.map_err(ApiError::NoDaemon)
    }
}

/// This process's environment, less any settings that point at the gateway itself. A shell that is
/// set up for the gateway's clients would otherwise make it call itself.
fn environment(port: u16) -> Environment {
    let env = Environment::current();
    let is_own = |url: &str| {
        let authority = url.strip_prefix("http://").and_then(|rest| rest.split('/').next());
        ["127.0.0.1", "localhost"].iter().any(|host| authority == Some(&format!("{host}:{port}")))
    };
    let own = CLIENT_VARIABLES.into_iter().filter(|names| env.get(names[0]).is_some_and(is_own));
    let own = Vec::from_iter(own.flatten().copied());
    env.iter().filter(|(name, _)| !own.contains(name)).collect()
}
