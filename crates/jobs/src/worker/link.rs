//! The worker's connection to its daemon.

use futures_util::future::BoxFuture;
use tokio::sync::Mutex;
use turnhouse_client::Client;

use super::BoxError;

/// The way to the daemon.
pub trait Daemon: Send + Sync + 'static {
    fn connect(&self) -> BoxFuture<'_, Result<Client, BoxError>>;
}

/// Connects again when the daemon has gone.
pub(super) struct DaemonLink {
    daemon: Box<dyn Daemon>,
    current: Mutex<Option<Client>>,
}

impl DaemonLink {
    pub(super) fn new(daemon: impl Daemon) -> Self {
        Self { daemon: Box::new(daemon), current: Mutex::default() }
    }

    pub(super) async fn client(&self) -> Result<Client, BoxError> {
        let mut current = self.current.lock().await;
        match &*current {
            Some(client) if !client.is_closed() => Ok(client.clone()),
            _ => Ok(current.insert(self.daemon.connect().await?).clone()),
        }
    }
}
