//! `mcp login` and `mcp logout`.

use std::{
    env,
    io::{self, IsTerminal},
    net::Ipv4Addr,
    time::Duration,
};

use axum::{Router, http::Uri, routing::get};
use clap::Args;
use serde_json::json;
use tokio::{net::TcpListener, sync::mpsc, time::timeout};
use turnhouse_gate::trust::Network;
use turnhouse_home::{Home, template};
use turnhouse_host::{
    HostError,
    manifest::{self, Manifest},
    sign_in::SignIn,
};
use url::Url;

use crate::{
    bundled,
    commands::ext,
    failure::{Failure, invalid_manifest},
    mcp_servers, records,
    ui::terminal,
};

const PATIENCE: Duration = Duration::from_secs(600);
const CALLBACK: &str = "/callback";

#[derive(Args)]
pub(crate) struct LoginArgs {
    /// The server's name; for a bundle that has several, ID:SERVER
    name: String,
    /// Ask for this scope in place of those that the server names; may be repeated
    #[arg(long)]
    scope: Vec<String>,
    /// Use a client that you have registered yourself
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
    /// The variable that holds that client's secret
    #[arg(long, value_name = "NAME", requires = "client_id")]
    client_secret_env: Option<String>,
    /// Where the browser comes back to, as http://127.0.0.1:PORT/callback; by default, any that is free
    #[arg(long, default_value = "0", hide_default_value = true)]
    port: u16,
}

pub(super) async fn login(home: &Home, args: LoginArgs, json: bool) -> Result<(), Failure> {
    let LoginArgs { name, scope, client_id, client_secret_env, port } = args;
    let records = records::open(home)?;
    let (id, server) =
        name.split_once(':').map_or((&*name, None), |(id, server)| (id, Some(server)));
    let (url, asked) = address(home, id, server)?;
    let named = records
        .gate
        .trust()?
        .grants
        .get(id)
        .map_or(asked, |grant| grant.access.sandbox.network.clone());
    let unset = |name: &str| Failure::Usage(format!("export {name} first"));
    let client_secret =
        client_secret_env.map(|name| env::var(&name).map_err(|_| unset(&name))).transpose()?;
    let url = &template::fill(&url, |name| env::var(name).ok()).map_err(unset)?;

    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
        .await
        .map_err(|source| Failure::Port { port, source })?;
    let redirect_uri = format!("http://{}{CALLBACK}", listener.local_addr()?);
    let sign_in = SignIn { home, gate: &records.gate, id, url, named };
    let client = json!({"redirect_uri": redirect_uri, "client_id": client_id, "client_secret": client_secret, "scopes": scope});
    let (exchange, page) = sign_in.begin(client).await.map_err(failed)?;
    let page = Url::parse(&page).ok().filter(|page| ["http", "https"].contains(&page.scheme()));
    let page = page
        .ok_or_else(|| Failure::SignIn("the server's page for it is not a web address".into()))?;
    terminal::note(format!("To sign in, open this in a browser:\n{page}"));
    open_in_a_browser(&page);

    let redirect = timeout(PATIENCE, redirect(listener, &page)).await;
    let redirect = redirect
        .map_err(|_| Failure::SignIn("the browser did not come back within 10 minutes".into()))?;
    if let Some(why) =
        parameter(&redirect, "error_description").or_else(|| parameter(&redirect, "error"))
    {
        return Err(Failure::SignIn(format!("the server said: {}", terminal::one_line(&why, 300))));
    }
    sign_in.finish(exchange, redirect.as_str()).await.map_err(failed)?;
    terminal::report(json, &json!({"signed_in": name}), format!("signed in to {name}"))?;
    ext::tell_daemon(home, id)
        .await
        .iter()
        .for_each(|failure| terminal::note(format!("warning: {failure}")));
    Ok(())
}

pub(super) async fn logout(home: &Home, name: &str, json: bool) -> Result<(), Failure> {
    let id = name.split(':').next().unwrap_or_default();
    let is_a_name = manifest::is_segment(id) && !id.contains('/') && !id.starts_with('.');
    let had_tokens = is_a_name && SignIn::forget(home, id)?;
    if !had_tokens && !manifest::is_installed(home, id) && !mcp_servers::is_configured(home, id) {
        return Err(HostError::NoExtension(id.to_owned()).into());
    }
    let text = if had_tokens {
        format!("signed out of {id}")
    } else {
        format!("{id} was not signed in to")
    };
    Ok(terminal::report(json, &json!({"signed_out": id}), text)?)
}

/// The server's URL as it is written, and the hosts that its extension asks for.
fn address(home: &Home, id: &str, server: Option<&str>) -> Result<(String, Network), Failure> {
    let manifest = match mcp_servers::configured(home)?.get(id) {
        _ if manifest::is_installed(home, id) => {
            Manifest::load(home, id, bundled::NAMES).map_err(invalid_manifest(id))?
        }
        Some(entry) => Manifest::of_server(entry),
        None => return Err(HostError::NoExtension(id.to_owned()).into()),
    };
    let meant =
        manifest.servers().into_iter().filter(|(name, _)| server.is_none_or(|it| it == name));
    match &Vec::from_iter(meant.filter_map(|(name, server)| Some((name, server.url?))))[..] {
        [(_, url)] => Ok((url.clone(), manifest.access.sandbox.network)),
        [] => Err(Failure::Usage(format!(
            "{id} has no such server with a `url`, so there is nothing to sign in to"
        ))),
        several => {
            let names = Vec::from_iter(several.iter().map(|(name, _)| format!("{id}:{name}")));
            Err(Failure::Usage(format!("name one of {}", names.join(", "))))
        }
    }
}

/// Waits for the address that the browser is sent back to. Over SSH the browser cannot reach it, so the user may
/// paste it. Any other page can call this port too, so only one with the sign-in's own `state` counts.
async fn redirect(listener: TcpListener, page: &Url) -> Url {
    let (arrived, mut addresses) = mpsc::channel(4);
    if io::stdin().is_terminal() {
        terminal::note(
            "If it ends on a page that cannot be reached, paste that page's address here.",
        );
        let pasted = arrived.clone();
        std::thread::spawn(move || {
            io::stdin()
                .lines()
                .map_while(Result::ok)
                .try_for_each(|line| pasted.blocking_send(line))
        });
    }
    let callback = move |uri: Uri| async move {
        let _ = arrived.send(format!("http://127.0.0.1{uri}")).await;
        "You can close this page, and go back to the terminal."
    };
    tokio::spawn(axum::serve(listener, Router::new().route(CALLBACK, get(callback))).into_future());
    let state = parameter(page, "state");
    loop {
        let address = addresses.recv().await.and_then(|address| Url::parse(address.trim()).ok());
        match address.filter(|address| parameter(address, "state") == state) {
            Some(address) => return address,
            None => terminal::note("note: that is not the answer to this sign-in; still waiting"),
        }
    }
}

fn open_in_a_browser(page: &Url) {
    let has_a_screen = io::stdin().is_terminal()
        && ["DISPLAY", "WAYLAND_DISPLAY"].iter().any(|name| env::var_os(name).is_some());
    if let Some(browser) = env::var("BROWSER").ok().or(has_a_screen.then(|| "xdg-open".into())) {
        let page = page.to_string();
        // It may not return until its window is closed. If it fails, the user has the address.
        std::thread::spawn(move || {
            turnhouse_process::run_in_foreground(&browser, &[page.as_ref()])
        });
    }
}

fn parameter(url: &Url, name: &str) -> Option<String> {
    url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
}

fn failed(error: HostError) -> Failure {
    match error.detail() {
        Some(why) => Failure::SignIn(terminal::one_line(why, 1000)),
        None => error.into(),
    }
}
