//! `turnhouse acp`: runs the editors' bridge, with JSON-RPC on stdio.

use std::{io::IsTerminal, path::Path, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use serde_json::{Value, value::RawValue};
use tokio::{
    io::{stdin, stdout},
    signal::unix::{SignalKind, signal},
    time::timeout,
};
use tokio_util::task::TaskTracker;
use turnhouse_acp::{
    Agent, BoxError, EditorServer, Error, Launcher, SentRequest, SessionDefaults, Transport,
};
use turnhouse_client::Client;
use turnhouse_home::Home;
use turnhouse_protocol::api::TurnStart;
use turnhouse_rpc::{Closed, Framing, Inbox, Incoming, Options, Peer, RemoteError};

use super::{mcp, turn::TurnOptions};
use crate::{connect, failure::Failure, ui::terminal};

/// Above the daemon's limit, so that a prompt which is too large fails alone, and not the link.
const MAX_LINE_BYTES: usize = 64 << 20;
const MAX_OPEN_REQUESTS: usize = 256;
/// How long the daemon has to end the turns of an editor that has gone.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) async fn run(home: &Home, options: TurnOptions) -> Result<(), Failure> {
    if options.session.is_some() || options.resume {
        return Err(Failure::Usage(
            "the editor chooses the session; leave out --session and --continue".into(),
        ));
    }
    if std::io::stdin().is_terminal() {
        terminal::note("note: this is for an editor to start; in a terminal, use `turnhouse chat`");
    }
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;

    let link = Options { max_frame_bytes: MAX_LINE_BYTES, ..Options::new(Framing::Lines) };
    let (peer, inbox) = Peer::start(stdin(), stdout(), link);
    let defaults = SessionDefaults {
        model: options.model.clone(),
        approval: options.approval.map(Into::into),
        plan: options.plan,
        workspace: options.workspace.clone(),
    };
    let launcher = CommandLine { home: home.clone(), options };
    let agent = Agent::new(launcher, StdioTransport(peer.clone()), defaults);

    let requests = TaskTracker::new();
    tokio::select! {
        () = serve(&agent, &peer, inbox, &requests) => {}
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
        _ = hangup.recv() => {}
    }
    agent.cancel_all();
    peer.close();
    requests.close();
    let _ = timeout(CANCEL_TIMEOUT, requests.wait()).await;
    match peer.closed().await {
        Closed::Ended => Ok(()),
        violation => Err(Failure::EditorProtocol(violation)),
    }
}

/// Hands each of the editor's messages to the agent, in order, until the link ends.
async fn serve(agent: &Arc<Agent>, peer: &Peer, mut inbox: Inbox, requests: &TaskTracker) {
    while let Some(incoming) = inbox.recv().await {
        match incoming {
            Incoming::Request { id, .. } if requests.len() >= MAX_OPEN_REQUESTS => {
                let busy = remote_error(Error::Busy(MAX_OPEN_REQUESTS));
                let _ = peer.respond::<()>(&id, Err(busy)).await;
            }
            Incoming::Request { id, method, params } => {
                let response = agent.handle_request(&method, &params);
                let peer = peer.clone();
                requests.spawn(async move {
                    let _ = peer.respond(&id, response.await.map_err(remote_error)).await;
                });
            }
            Incoming::Notification { method, params } => {
                // `session/cancel` is the only notification that the agent reads.
                if let Err(error) = agent.handle_notification(&method, &params) {
                    terminal::note(format!("note: nothing is canceled: {error}"));
                }
            }
            Incoming::Stray(_) => terminal::note("note: skipped a line that is not JSON-RPC"),
        }
    }
}

fn remote_error(error: Error) -> RemoteError {
    RemoteError { code: error.code(), message: error.to_string(), data: error.data() }
}

struct CommandLine {
    home: Home,
    options: TurnOptions,
}

impl Launcher for CommandLine {
    fn connect(&self) -> BoxFuture<'_, Result<Client, Error>> {
        Box::pin(async {
            connect::client(&self.home).await.map_err(|failure| Error::NoDaemon(failure.into()))
        })
    }

    fn configure_turn<'a>(
        &'a self,
        client: &'a Client,
        start: &'a mut TurnStart,
    ) -> BoxFuture<'a, Result<(), Error>> {
        Box::pin(async { Ok(self.options.apply(client, start).await?) })
    }

    fn review_server<'a>(
        &'a self,
        name: &'a str,
        entry: Value,
        cwd: &'a Path,
    ) -> BoxFuture<'a, Result<EditorServer, BoxError>> {
        Box::pin(async move { Ok(mcp::editor::review(&self.home, name, entry, cwd).await?) })
    }
}

struct StdioTransport(Peer);

impl Transport for StdioTransport {
    fn notify(&self, method: &'static str, params: Box<RawValue>) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            let _ = self.0.notify(method, &params).await;
        })
    }

    fn request(
        &self,
        method: &'static str,
        params: Box<RawValue>,
    ) -> BoxFuture<'_, Option<SentRequest>> {
        Box::pin(async move {
            let id = self.0.new_id();
            let mut pending = self.0.request(id, method, &params, None).await.ok()?;
            let result = Box::pin(async move { pending.response().await.ok() });
            Some(SentRequest { id, result })
        })
    }
}
