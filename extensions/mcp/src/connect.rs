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
use turnhouse_sdk::protocol::extension::Initialize;

use crate::{fault::Fault, lines, listener::Listener};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a server that has closed its output has to exit.
const MOMENT: Duration = Duration::from_millis(500);

#[derive(Deserialize)]
#[serde(untagged)]
enum Server {
    Stdio { program: PathBuf, args: Vec<String> },
    Http { url: String, headers: BTreeMap<String, String> },
}

/// It tries `initialize` first, which a server of the newest revision refuses cleanly. The other
/// order fares worse: older servers exit on `server/discover`, or ignore it, which cannot be told
/// from a launcher that is still downloading.
pub(crate) async fn connect(
    host: &Initialize,
    listener: &Arc<Listener>,
) -> Result<Peer<RoleClient>, Fault> {
    let server = Server::deserialize(&host.config).map_err(|_| Fault::NoServer)?;
    let max_bytes = host.host.max_frame_bytes.unwrap_or(usize::MAX);
    let newest =
        ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::V_2026_07_28] };
    match server.open(listener, ClientLifecycleMode::Initialize, max_bytes).await {
        Err(Fault::Start(first)) if !first.is_authorization_required() => {
            server.open(listener, newest, max_bytes).await.map_err(|_| Fault::Start(first))
        }
        opened => opened,
    }
}

impl Server {
    async fn open(
        &self,
        listener: &Arc<Listener>,
        mode: ClientLifecycleMode,
        max_bytes: usize,
    ) -> Result<Peer<RoleClient>, Fault> {
        let (session, mut child) = match self {
            Self::Stdio { program, args } => {
                let (child, stdin, stdout) =
                    turnhouse_process::spawn_within(program, args).map_err(Fault::Spawn)?;
                let link = AsyncRwTransport::new(lines::mended(stdout, max_bytes), stdin)
                    .with_max_line_length(usize::MAX);
                (listener.clone().serve_with_lifecycle(link, mode).await, Some(child))
            }
            Self::Http { url, headers } => {
                let link = http(url, headers, max_bytes)?;
                (listener.clone().serve_with_lifecycle(link, mode).await, None)
            }
        };
        let session = match session {
            Ok(session) => session,
            Err(
                ClientInitializeError::ConnectionClosed(_)
                | ClientInitializeError::TransportError { .. },
            ) if child.is_some() => return end_with(child).await,
            Err(error) => return Err(Fault::Start(error.into())),
        };
        let server = session.peer().clone();
        tokio::spawn(async move {
            let exited = async { Some(child.as_mut()?.wait().await) };
            // A descendant may hold the pipe open. Its last answer may still be on its way.
            tokio::select! {
                _ = session.waiting() => {}
                Some(_) = exited => tokio::time::sleep(MOMENT).await,
            }
            end_with::<()>(child).await;
        });
        Ok(server)
    }
}

/// Ends the bridge too, so that the host sees one sidecar die, and replaces it.
async fn end_with<T>(child: Option<Child>) -> T {
    let exited = async { child?.wait().await.ok() };
    match timeout(MOMENT, exited).await.ok().flatten() {
        Some(status) => eprintln!("the MCP server ended: {status}"),
        None => eprintln!("the MCP server closed the connection"),
    }
    std::process::exit(1)
}

fn http(
    url: &str,
    headers: &BTreeMap<String, String>,
    max_bytes: usize,
) -> Result<StreamableHttpClientTransport<reqwest::Client>, Fault> {
    let header = |(name, value): (&String, &String)| {
        let parsed = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
        parsed.ok_or_else(|| Fault::Header(name.clone()))
    };
    let config = StreamableHttpClientTransportConfig::with_uri(url)
        .custom_headers(headers.iter().map(header).collect::<Result<_, _>>()?)
        .max_sse_event_size(max_bytes)
        .max_json_response_size(max_bytes)
        .reinit_on_expired_session(true);
    let client = reqwest::Client::builder()
        .user_agent(concat!("turnhouse/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        // A redirect would take the headers somewhere that the user did not name.
        .redirect(reqwest::redirect::Policy::none());
    Ok(StreamableHttpClientTransport::with_client(client.build().map_err(Fault::Client)?, config))
}
