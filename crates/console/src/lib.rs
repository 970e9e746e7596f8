//! The console: one page on loopback, served by an ordinary client of the daemon.
//!
//! The page is in `page/`, and starts at `main.js`. This crate serves its files, and carries its requests to the
//! daemon. It keeps nothing but who is signed in. A request passes, in this order:
//!
//! | Module | What it sees to |
//! |---|---|
//! | `origin` | The request is for this address, and comes from the page itself |
//! | `sign_in` | It bears the secret of the one browser that used the link |
//! | `socket`, `export` | The page's WebSocket, and downloads of the audit log |
//! | `methods`, `team` | It is one of the few methods that the page needs |
//!
//! The program that runs it supplies the listening socket, the way to the daemon, and the team if there is one.

mod assets;
mod error;
mod export;
mod methods;
mod origin;
mod routes;
mod sign_in;
mod socket;
mod team;

use std::{io, sync::Arc};

use axum::{BoxError, serve::ListenerExt};
use futures_util::future::BoxFuture;
use tokio::net::TcpListener;
use turnhouse_client::Client;

pub use self::team::{Team, TeamRequest};
use self::{error::ConsoleError, sign_in::SignIn};

/// The way to the daemon.
pub trait Daemon: Send + Sync + 'static {
    /// Starts the daemon, unless it is running.
    fn start(&self) -> BoxFuture<'_, Result<(), BoxError>>;

    /// None if it is not running.
    fn connect(&self) -> BoxFuture<'_, Result<Option<Client>, BoxError>>;
}

/// A console that is ready to serve.
pub struct Console {
    listener: TcpListener,
    link: String,
    shared: Arc<Shared>,
}

/// What all requests share.
struct Shared {
    port: u16,
    sign_in: SignIn,
    daemon: Box<dyn Daemon>,
    team: Option<Box<dyn Team>>,
}

impl Console {
    /// `listener` has to be on 127.0.0.1.
    pub fn new(
        listener: TcpListener,
        daemon: impl Daemon,
        team: Option<impl Team>,
    ) -> io::Result<Self> {
        let address = listener.local_addr()?;
        let (sign_in, token) = SignIn::new();
        // A browser sends no fragment, so nothing that only fetches or logs the link can use it up.
        let link = format!("http://{address}/#sign-in={token}");
        let team = team.map(|team| Box::new(team) as Box<dyn Team>);
        let shared = Shared { port: address.port(), sign_in, daemon: Box::new(daemon), team };
        Ok(Self { listener, link, shared: shared.into() })
    }

    /// The address that signs one browser in, once.
    pub fn link(&self) -> &str {
        &self.link
    }

    /// Serves for ever.
    pub async fn serve(self) -> io::Result<()> {
        // Otherwise each small event waits for the browser to acknowledge the last one.
        let listener = self.listener.tap_io(|connection| drop(connection.set_nodelay(true)));
        axum::serve(listener, routes::router(self.shared).into_make_service()).await
    }
}

impl Shared {
    async fn client(&self) -> Result<Client, ConsoleError> {
        let running = self.daemon.connect().await.map_err(ConsoleError::Outside)?;
        running.ok_or(ConsoleError::Stopped)
    }
}
