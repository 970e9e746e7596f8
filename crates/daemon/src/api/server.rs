use std::sync::Arc;

use futures_util::FutureExt;
use jsonrpsee::core::{RegisterMethodError, server::Methods};
use tokio::sync::Semaphore;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{connection, methods};
use crate::{daemon::Daemon, socket::Socket};

/// Beyond `max_connections`, for a client that only wants to stop the daemon.
const SPARE_CONNECTIONS: usize = 32;

/// Gives each client a task, up to `max_connections`.
pub(crate) struct Server {
    daemon: Arc<Daemon>,
    methods: Methods,
    closing: CancellationToken,
    connections: TaskTracker,
}

impl Server {
    pub(crate) fn new(daemon: Arc<Daemon>) -> Result<Self, RegisterMethodError> {
        Ok(Self {
            methods: methods::all(daemon.clone())?,
            daemon,
            closing: CancellationToken::new(),
            connections: TaskTracker::new(),
        })
    }

    /// Accepts clients until the future is dropped. Their connections outlive it.
    pub(crate) async fn serve(&self, mut socket: Socket<'_>) {
        let max_connections = self.daemon.config().daemon.max_connections.get();
        let room = Arc::new(Semaphore::new(max_connections as usize));
        let spare = Arc::new(Semaphore::new(SPARE_CONNECTIONS));
        for id in 0.. {
            let client = socket.accept().await;
            let Ok(place) = room.clone().try_acquire_owned() else {
                let place = spare.clone().try_acquire_owned().ok();
                let turned_away =
                    connection::turn_away(client, place.as_ref().map(|_| self.methods.clone()));
                self.connections.spawn(turned_away.map(|()| drop(place)));
                continue;
            };
            let limits = &self.daemon.config().daemon;
            let served =
                connection::serve(client, id, self.methods.clone(), limits, self.closing.clone());
            self.connections.spawn(async move {
                served.await;
                drop(place);
            });
        }
    }

    /// Reads no more requests, and returns when every client has been sent what it is owed.
    pub(crate) async fn close(&self) {
        self.closing.cancel();
        self.connections.close();
        self.connections.wait().await;
    }
}
