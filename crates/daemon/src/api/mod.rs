//! The socket API, on jsonrpsee's method table.

mod audit;
mod caller;
mod connection;
mod error;
mod methods;
mod request;
mod stream;
pub(crate) mod validate;

use std::sync::Arc;

pub(crate) use error::ApiError;
use jsonrpsee::core::{RegisterMethodError, server::Methods};
use tokio::sync::Semaphore;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{lifecycle::Stop, sessions::Sessions, socket::Socket};

pub(crate) struct Server {
    methods: Methods,
    sessions: Arc<Sessions>,
    closing: CancellationToken,
    connections: TaskTracker,
}

impl Server {
    pub(crate) fn new(
        sessions: Arc<Sessions>,
        stop: Arc<Stop>,
    ) -> Result<Self, RegisterMethodError> {
        Ok(Self {
            methods: methods::table(sessions.clone(), stop)?,
            sessions,
            closing: CancellationToken::new(),
            connections: TaskTracker::new(),
        })
    }

    /// Accepts clients until the future is dropped. Their connections outlive it.
    pub(crate) async fn serve(&self, mut socket: Socket<'_>) {
        let room =
            Arc::new(Semaphore::new(self.sessions.config().daemon.max_connections.get() as usize));
        for id in 0.. {
            let client = socket.accept().await;
            match room.clone().try_acquire_owned() {
                Ok(place) => {
                    let served = connection::serve(self, client, id);
                    self.connections.spawn(async move {
                        served.await;
                        drop(place);
                    })
                }
                Err(_) => self.connections.spawn(connection::turn_away(client)),
            };
        }
    }

    /// Reads no more requests, and returns when every client has been sent what it is owed.
    pub(crate) async fn close(&self) {
        self.closing.cancel();
        self.connections.close();
        self.connections.wait().await;
    }
}
