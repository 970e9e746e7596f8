//! The gateway: OpenAI's and Anthropic's APIs, served by an ordinary client of the daemon.
//!
//! Each request becomes one `model.stream` call, so it passes the same gate and leaves the same
//! audit records as any other. The gateway keeps no sessions and runs no tools.
//!
//! `chat`, `responses`, `messages` and `embeddings` each hold one API. An API reads its request into
//! a `request::Draft`, writes a reply as its own events, and folds such events into a whole body.
//! `reply` drives that, for translated replies and for those that a provider relays as they came.
//!
//! The program that runs it supplies the listening socket, the API key and the way to the daemon.

mod api;
mod chat;
mod daemon;
mod embeddings;
mod error;
mod messages;
mod reasoning;
mod reply;
mod request;
mod responses;
mod routes;
mod token;

use std::{io, sync::Arc};

use axum::serve::ListenerExt;
use tokio::net::TcpListener;

pub use self::{daemon::Daemon, token::Token};
use self::{daemon::Link, reasoning::ReasoningCache};

/// What all requests share.
struct Gateway {
    link: Link,
    token: Token,
    reasoning: ReasoningCache,
}

/// Serves clients that bear `token` or an application's key, for ever.
pub async fn serve(listener: TcpListener, token: Token, daemon: impl Daemon) -> io::Result<()> {
    let link = Link::new(daemon, listener.local_addr()?.port());
    let gateway = Arc::new(Gateway { link, token, reasoning: ReasoningCache::default() });
    // Otherwise each small event waits for the client to acknowledge the last one.
    let listener = listener.tap_io(|connection| drop(connection.set_nodelay(true)));
    axum::serve(listener, routes::router(gateway).into_make_service()).await
}
