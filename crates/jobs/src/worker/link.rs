//! The worker's connection to its daemon.

use std::error::Error;

use futures_util::future::BoxFuture;
use tokio::sync::Mutex;
use turnhouse_client::Client;

pub(super) type NoDaemon = Box<dyn Error + Send + Sync>;

/// The way to the daemon.
pub trait Daemon: Send + Sync + 'static {
    fn connect(&self) -> BoxFuture<'_, Result<Client, NoDaemon>>;
}

/// Connects again when the daemon has gone.
pub(super) struct Link {
    daemon: Box<dyn Daemon>,
    current: Mutex<Option<Client>>,
}

impl Link {
    pub(super) fn new(daemon: impl Daemon) -> Self {
        Self { daemon: Box::new(daemon), current: Mutex::default() }
    }

    pub(super) async fn client(&self) -> Result<Client, NoDaemon> {
        let mut current = self.current.lock().await;
        match &*current {
            Some(client) if !client.is_closed() => Ok(client.clone()),
            _ => Ok(current.insert(self.daemon.connect().await?).clone()),
        }
    }
}
