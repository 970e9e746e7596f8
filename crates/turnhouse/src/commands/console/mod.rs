//! `turnhouse console`: serves the console on loopback.

mod team;

use std::net::Ipv4Addr;

use axum::BoxError;
use clap::Args;
use futures_util::future::BoxFuture;
use serde_json::json;
use tokio::net::TcpListener;
use turnhouse_client::Client;
use turnhouse_console::{Console, Daemon};
use turnhouse_home::Home;
use turnhouse_protocol::api::Environment;

use self::team::OwnTeam;
use crate::{connect, failure::Failure, ui::terminal};

#[derive(Args)]
pub(crate) struct ConsoleArgs {
    /// By default any that is free, so that no other program can have left a page at its address
    #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true)]
    port: u16,
}

pub(crate) async fn run(home: &Home, args: ConsoleArgs, json: bool) -> Result<(), Failure> {
    let ConsoleArgs { port } = args;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    let listener = listener.map_err(|source| Failure::Port { port, source })?;
    // Now, so that a daemon which cannot start is reported here and not in the browser.
    connect::client(home).await?;
    let team = OwnTeam::of(home).unwrap_or_else(|why| {
        terminal::note(format!("warning: the console shows no team: {why}"));
        None
    });
    let console = Console::new(listener, OwnDaemon(home.clone()), team)?;
    terminal::report(json, &json!({"url": console.link()}), console.link())?;
    if !json {
        terminal::note("Open that link. It signs one browser in, once. Ctrl-C ends the console.");
    }
    Ok(console.serve().await?)
}

/// The daemon of this home.
struct OwnDaemon(Home);

impl Daemon for OwnDaemon {
    fn start(&self) -> BoxFuture<'_, Result<(), BoxError>> {
        Box::pin(async { Ok(connect::ensure(&self.0, &connect::ON_DEMAND).await.map(drop)?) })
    }

    fn connect(&self) -> BoxFuture<'_, Result<Option<Client>, BoxError>> {
        Box::pin(async {
            let Some(daemon) = connect::running(&self.0).await? else { return Ok(None) };
            connect::reload_config_or_warn(&daemon.client, Environment::current()).await;
            Ok(Some(daemon.client))
        })
    }
}
