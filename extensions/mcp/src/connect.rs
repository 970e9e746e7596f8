//! Reaching the server, over its stdio or HTTP, in whichever revision of MCP it speaks.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::Duration};

use reqwest::header::{HeaderName, HeaderValue};
use rmcp::{
    Peer, RoleClient,
    model::ProtocolVersion,
    service::{ClientInitializeError, ClientLifecycleMode, ClientServiceExt},
    transport::{
        StreamableHttpClientTransport, async_rw::AsyncRwTransport,
        streamable_http_client::StreamableHttpClientTransportConfig,
    },
};
use serde::Deserialize;
use tokio::{process::Child, time::timeout};
use turnhouse_sdk::{Registry, protocol::extension::Initialize};

use crate::{error::BridgeError, lines, listener::Listener, signed::Signed};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a server that has closed its output has to exit.
const EXIT_TIMEOUT: Duration = Duration::from_millis(500);

/// Where the server is, as the host says in the `config` of `initialize`.
#[derive(Deserialize)]
#[serde(untagged)]
pub(crate) enum Address {
    Stdio {
        program: PathBuf,
        args: Vec<String>,
        env: BTreeMap<String, String>,
        cwd: Option<PathBuf>,
    },
    Http {
        url: String,
        headers: BTreeMap<String, String>,
    },
}

/// Starts a session with the server, trying the older handshake first.
///
/// A server of the newest revision refuses `initialize` cleanly. The other order is worse: older
/// servers exit on `server/discover`, or ignore it, which looks just like a launcher that is still
/// downloading.
pub(crate) async fn connect(
    server: &Address,
    host: &Initialize,
    registry: &Registry,
    listener: &Arc<Listener>,
) -> Result<Peer<RoleClient>, BridgeError> {
    let max_bytes = host.host.max_frame_bytes.unwrap_or(usize::MAX);
    let newest =
        ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::V_2026_07_28] };
    match server.open(listener, registry, ClientLifecycleMode::Initialize, max_bytes).await {
        Err(BridgeError::Start(first)) if !first.is_authorization_required() => server
            .open(listener, registry, newest, max_bytes)
            .await
            .map_err(|_| BridgeError::Start(first)),
        opened => opened,
    }
}

impl Address {
    async fn open(
        &self,
        listener: &Arc<Listener>,
        registry: &Registry,
        mode: ClientLifecycleMode,
        max_bytes: usize,
    ) -> Result<Peer<RoleClient>, BridgeError> {
        let (session, mut child) = match self {
            Self::Stdio { program, args, env, cwd } => {
                let mut command = turnhouse_process::command_within(program);
                command.args(args).envs(env).current_dir(cwd.as_deref().unwrap_or(".".as_ref()));
                let mut child = command.spawn().map_err(BridgeError::Spawn)?;
                let pipes = child.stdin.take().zip(child.stdout.take());
                let (stdin, stdout) =
                    pipes.ok_or(BridgeError::Spawn(std::io::ErrorKind::BrokenPipe.into()))?;
                let link = AsyncRwTransport::new(lines::repaired(stdout, max_bytes), stdin)
                    .with_max_line_length(usize::MAX);
                (listener.clone().serve_with_lifecycle(link, mode).await, Some(child))
            }
            Self::Http { url, headers } => {
                let link = http(url, headers, registry, max_bytes)?;
                (listener.clone().serve_with_lifecycle(link, mode).await, None)
            }
        };
        let session = match session {
            Ok(session) => session,
            Err(
                ClientInitializeError::ConnectionClosed(_)
                | ClientInitializeError::TransportError { .. },
            ) if child.is_some() => return Err(BridgeError::Ended(how_it_ended(child).await)),
            Err(error) => return Err(BridgeError::Start(error.into())),
        };
        let server = session.peer().clone();
        tokio::spawn(async move {
            let exited = async { Some(child.as_mut()?.wait().await) };
            // A descendant may hold the pipe open. Its last answer may still be on its way.
            tokio::select! {
                _ = session.waiting() => {}
                Some(_) = exited => tokio::time::sleep(EXIT_TIMEOUT).await,
            }
            // The host sees one sidecar die, and replaces it.
            eprintln!("{}", how_it_ended(child).await);
            std::process::exit(1)
        });
        Ok(server)
    }
}

async fn how_it_ended(child: Option<Child>) -> String {
    let exited = async { child?.wait().await.ok() };
    match timeout(EXIT_TIMEOUT, exited).await.ok().flatten() {
        Some(status) => format!("the MCP server ended: {status}"),
        None => "the MCP server closed the connection".into(),
    }
}

fn http(
    url: &str,
    headers: &BTreeMap<String, String>,
    registry: &Registry,
    max_bytes: usize,
) -> Result<StreamableHttpClientTransport<Signed>, BridgeError> {
    let header = |(name, value): (&String, &String)| {
        let parsed = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
        parsed.ok_or_else(|| BridgeError::Header(name.clone()))
    };
    // A bundle writes `${TOKEN:-}` for a header that may be left out.
    let headers = Vec::from_iter(headers.iter().filter(|(_, value)| !value.is_empty()));
    let has_a_token = headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("authorization"));
    let config = StreamableHttpClientTransportConfig::with_uri(url)
        .custom_headers(headers.into_iter().map(header).collect::<Result<_, _>>()?)
        .max_sse_event_size(max_bytes)
        .max_json_response_size(max_bytes)
        .reinit_on_expired_session(true);
    let client = reqwest::Client::builder()
        .user_agent(concat!("turnhouse/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        // A redirect would take the headers somewhere that the user did not name.
        .redirect(reqwest::redirect::Policy::none());
    Ok(StreamableHttpClientTransport::with_client(
        Signed {
            client: client.build().map_err(BridgeError::Client)?,
            host: (!has_a_token).then(|| registry.clone()),
        },
        config,
    ))
}
