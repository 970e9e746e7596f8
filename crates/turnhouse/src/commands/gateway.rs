//! `turnhouse gateway`: runs the Chat Completions bridge on loopback, and keeps its API key.

use std::{
    env, io,
    net::Ipv4Addr,
    path::{Path, PathBuf},
    time::Duration,
};

use clap::Args;
use serde_json::json;
use tokio::net::TcpListener;
use turnhouse_gateway::{Connect, Token};
use turnhouse_home::{Home, files, text};
use uuid::Uuid;

use crate::{connect, failure::Failure, ui::terminal};

const TOKEN_VARIABLE: &str = "TURNHOUSE_GATEWAY_TOKEN";
const LOCK_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Args)]
pub(crate) struct GatewayArgs {
    /// 0 takes any that is free
    #[arg(long, value_name = "N", default_value_t = 4870)]
    port: u16,
}

pub(crate) async fn run(home: &Home, args: GatewayArgs, json: bool) -> Result<(), Failure> {
    let GatewayArgs { port } = args;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
        .await
        .map_err(|source| Failure::Port { port, source })?;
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
    Ok(turnhouse_gateway::serve(listener, token, connector(home.clone())).await?)
}

fn connector(home: Home) -> Connect {
    Box::new(move || {
        let home = home.clone();
        Box::pin(async move { Ok(connect::ensure(&home, &connect::ON_DEMAND).await?.client) })
    })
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
