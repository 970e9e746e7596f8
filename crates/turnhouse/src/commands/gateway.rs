//! `turnhouse gateway`: runs the gateway on loopback, and keeps its API key.

use std::{
    env,
    error::Error,
    io,
    net::Ipv4Addr,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use clap::Args;
use futures_util::future::BoxFuture;
use serde_json::json;
use tokio::net::{TcpListener, TcpSocket};
use turnhouse_client::Client;
use turnhouse_gateway::{Daemon, Token};
use turnhouse_home::{Home, files, text};
use turnhouse_protocol::api::Environment;
use uuid::Uuid;

use crate::{connect, failure::Failure, ui::terminal};

const TOKEN_VARIABLE: &str = "TURNHOUSE_GATEWAY_TOKEN";
/// The connections that may wait to be accepted. The usual number would turn away part of a burst.
const BACKLOG: u32 = 4096;
const LOCK_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Args)]
pub(crate) struct GatewayArgs {
    /// 0 takes any that is free
    #[arg(long, value_name = "N", default_value_t = 4870)]
    port: u16,
}

pub(crate) async fn run(home: &Home, args: GatewayArgs, json: bool) -> Result<(), Failure> {
    let GatewayArgs { port } = args;
    let listener = listen(port).map_err(|source| Failure::Port { port, source })?;
    turnhouse_daemon::allow_many_open_files();
    // Now, so that a daemon which cannot start is reported here and not to the first request.
    connect::client(home).await?;
    let (token, token_file) = load_token(home)?;

    let url = format!("http://{}/v1", listener.local_addr()?);
    let place = match &token_file {
        Some(file) => file.display().to_string(),
        None => TOKEN_VARIABLE.to_owned(),
    };
    let greeting = format!("listening on {url}; the API key is in {place}");
    terminal::report(json, &json!({"url": url, "token_file": token_file}), greeting)?;
    Ok(turnhouse_gateway::serve(listener, token, OnDemand(home.clone())).await?)
}

/// The daemon of this home.
struct OnDemand(Home);

impl Daemon for OnDemand {
    fn connect(
        &self,
        env: Environment,
    ) -> BoxFuture<'_, Result<Client, Box<dyn Error + Send + Sync>>> {
        Box::pin(async move {
            let client = connect::ensure(&self.0, &connect::ON_DEMAND).await?.client;
            connect::reload_config_or_warn(&client, env).await;
            Ok(client)
        })
    }

    fn config_changed(&self) -> Option<SystemTime> {
        self.0.config_file().metadata().and_then(|file| file.modified()).ok()
    }
}

fn listen(port: u16) -> io::Result<TcpListener> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind((Ipv4Addr::LOCALHOST, port).into())?;
    socket.listen(BACKLOG)
}

/// The API key, with the file that holds it unless it came from the environment.
fn load_token(home: &Home) -> Result<(Token, Option<PathBuf>), Failure> {
    if let Ok(secret) = env::var(TOKEN_VARIABLE)
        && !secret.trim().is_empty()
    {
        return Ok((Token::new(&secret), None));
    }
    let path = home.gateway_token();
    match read_or_create_secret(home, &path) {
        Ok(secret) => Ok((Token::new(&secret), Some(path))),
        Err(source) => Err(Failure::Token { path, source }),
    }
}

fn read_or_create_secret(home: &Home, path: &Path) -> io::Result<String> {
    // Two gateways that start together must end up with the same key.
    let _lock = files::lock(&home.lock_file("gateway"), LOCK_TIMEOUT)?;
    match text::read_settings(path) {
        Ok(secret) if !secret.trim().is_empty() => Ok(secret),
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => {
            let secret = format!("th-{}{}\n", Uuid::new_v4().simple(), Uuid::new_v4().simple());
            files::replace(path, secret.as_bytes())?;
            Ok(secret)
        }
    }
}
