//! `turnhouse acp`: an agent of the Agent Client Protocol on stdio, as a client of the daemon.

mod agent;
mod calls;
mod content;
mod diff;
mod editor;
mod error;
mod permission;
mod settings;
mod turn;
mod updates;

use std::{io::IsTerminal, sync::Arc, time::Duration};

use agent_client_protocol_schema::v1::CancelNotification;
use futures_util::{FutureExt, future::BoxFuture};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json, value::RawValue};
use tokio::{
    io::{stdin, stdout},
    signal::unix::{SignalKind, signal},
    time::timeout,
};
use tokio_util::task::TaskTracker;
use turnhouse_home::Home;
use turnhouse_rpc::{Closed, Framing, Inbox, Incoming, Options, Peer};

use self::{agent::Agent, error::Error};
use crate::{cli::TurnOptions, failure::Failure, terminal};

/// Above the daemon's limit, so that a prompt which is too large fails alone.
const MAX_LINE_BYTES: usize = 64 << 20;
const MAX_OPEN_REQUESTS: usize = 256;
/// How long the daemon has to end the turns of an editor that has gone.
const LAST_CANCELS: Duration = Duration::from_secs(5);

type Answer = BoxFuture<'static, Result<Value, Error>>;

pub(crate) async fn run(home: &Home, options: TurnOptions) -> Result<(), Failure> {
    if options.session.is_some() {
        return Err(Failure::Usage("the editor chooses the session; leave out --session".into()));
    }
    if std::io::stdin().is_terminal() {
        terminal::note("note: this is for an editor to start; in a terminal, use `turnhouse chat`");
    }
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    let link = Options { max_frame_bytes: MAX_LINE_BYTES, ..Options::new(Framing::Lines) };
    let (peer, inbox) = Peer::start(stdin(), stdout(), link);
    let agent = Arc::new(Agent::new(home.clone(), options, peer.clone()));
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
    let _ = timeout(LAST_CANCELS, requests.wait()).await;
    match peer.closed().await {
        Closed::Ended => Ok(()),
        breach => Err(Failure::Unintelligible(breach)),
    }
}

async fn serve(agent: &Arc<Agent>, peer: &Peer, mut inbox: Inbox, requests: &TaskTracker) {
    while let Some(incoming) = inbox.recv().await {
        match incoming {
            Incoming::Request { id, .. } if requests.len() >= MAX_OPEN_REQUESTS => {
                let _ = peer.respond::<()>(&id, Err(Error::Busy(MAX_OPEN_REQUESTS).into())).await;
            }
            Incoming::Request { id, method, params } => {
                let (accepted, peer) = (accept(agent.clone(), &method, &params), peer.clone());
                requests.spawn(async move {
                    let outcome = async { accepted?.await }.await;
                    let _ = peer.respond(&id, outcome.map_err(Into::into)).await;
                });
            }
            Incoming::Notification { method, params } if method == "session/cancel" => {
                match parse::<CancelNotification>(&params) {
                    Ok(cancel) => agent.cancel(&cancel.session_id),
                    Err(error) => terminal::note(format!("note: nothing is canceled: {error}")),
                }
            }
            Incoming::Notification { .. } => {}
            Incoming::Stray(_) => terminal::note("note: skipped a line that is not JSON-RPC"),
        }
    }
}

/// Does at once what must come before the next message: a cancel has to find the prompt before it.
fn accept(agent: Arc<Agent>, method: &str, params: &RawValue) -> Result<Answer, Error> {
    Ok(match method {
        "initialize" => answer(agent.initialize(parse(params)?)),
        "session/new" => answer(agent.create(parse(params)?)),
        "session/load" => answer(agent.load(parse(params)?)),
        "session/list" => answer(agent.list(parse(params)?)),
        "session/close" => answer(agent.close(parse(params)?)),
        "session/set_mode" => answer(agent.set_mode(parse(params)?)),
        "session/set_config_option" => answer(agent.set_option(parse(params)?)),
        "session/prompt" => {
            let turn = agent.accept_prompt(parse(params)?)?;
            answer(async move { turn.run(&agent.client().await?).await })
        }
        _ => return Err(Error::NoMethod(method.to_owned())),
    })
}

fn answer<T: Serialize>(work: impl Future<Output = Result<T, Error>> + Send + 'static) -> Answer {
    work.map(|outcome| outcome.map(|result| json!(result))).boxed()
}

fn parse<T: DeserializeOwned>(params: &RawValue) -> Result<T, Error> {
    let text = Some(params.get()).filter(|text| *text != "null").unwrap_or("{}");
    Ok(serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(text))?)
}
