//! The daemon's end of a link to a node.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::{io::AsyncReadExt, process::ChildStderr, sync::SetOnce, time::timeout};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};
use turnhouse_home::text;
use turnhouse_process::{Child, Program, Tail, new_scratch};
use turnhouse_protocol::{
    Block, ErrorCode, TurnError,
    api::ProcessInfo,
    extension::{ToolOutput, ToolProgress},
};
use turnhouse_rpc::{
    CallError, Inbox, Incoming, Listener, Options, Peer, Route, nests_deeper_than,
};
use turnhouse_undo::Author;

use super::{
    oversight::OversightServer,
    pulse::Pulse,
    wire::{self, Greeting, Opening, PROTOCOL, Reply, Request, VERSION},
};
use crate::{
    call::{CallContext, CallIds, CallLimits, Ran},
    commands::environment,
    local::Approved,
    operation::Operation,
    query::{Query, QueryError},
    session::Overseer,
    settings::{Remote, WorkspaceSettings},
};

/// How long a node has to end its commands, and itself, once its input has closed.
const EXIT_GRACE: Duration = Duration::from_secs(2);
const MAX_DETAIL_BYTES: usize = 2048;
const MAX_PROGRESS_BYTES: usize = 1024;
const MAX_REPLY_DEPTH: usize = 100;
/// How many of a node's questions are answered at once.
const MAX_QUESTIONS: usize = 1024;

/// A link to a node, over the stdio of the workspace's `via` command. Dropping it ends that command.
pub(crate) struct Connection {
    peer: Peer,
    ending: Arc<SetOnce<LinkEnding>>,
    /// The command that it was started with.
    via: Vec<String>,
    oversight: Arc<OversightServer>,
    /// Whether the node has processes that outlasted their calls, as its latest reply said.
    has_processes: AtomicBool,
    _close: DropGuard,
}

/// What a workspace is opened with.
pub(super) struct Opener<'a> {
    pub(super) settings: &'a WorkspaceSettings,
    pub(super) remote: &'a Remote,
    pub(super) ids: &'a CallIds,
    pub(super) author: &'a Author,
    pub(super) session_id: &'a str,
}

#[derive(Clone)]
struct LinkEnding {
    how: String,
    /// The end of what the command printed, apart from its messages.
    said: String,
}

#[derive(Debug, thiserror::Error)]
enum LinkError {
    #[error("its `via` command could not be started: {0}")]
    Spawn(#[from] std::io::Error),
    #[error("the link was lost ({how})")]
    Lost { how: String, said: String },
    #[error(
        "the node is version {version} (node protocol {protocol}), and this is version {VERSION} \
         (node protocol {PROTOCOL}); install the same version on both machines"
    )]
    Version { version: String, protocol: u32 },
    #[error("the node refused")]
    Refused(String),
    #[error("the node sent a reply that {0}")]
    BadReply(&'static str),
    #[error("the request is too large to send")]
    TooLarge,
}

impl Connection {
    pub(super) async fn start(
        opener: &Opener<'_>,
        overseer: &Arc<Overseer>,
        commands: &TaskTracker,
    ) -> Result<Self, TurnError> {
        let connection = Self::spawn(opener, overseer, commands)
            .await
            .map_err(|error| error.into_turn_error(opener.remote))?;
        connection.open(opener).await.map(|()| connection)
    }

    /// Gives the node a turn's settings.
    pub(super) async fn open(&self, opener: &Opener<'_>) -> Result<(), TurnError> {
        let silence = opener.remote.silence;
        let opened = match timeout(silence, self.greet(opener)).await {
            Ok(greeted) => greeted,
            Err(_) => {
                self.peer.close();
                let said = self.ending.wait().await.said.clone();
                Err(LinkError::Lost { how: format!("no node answered within {silence:?}"), said })
            }
        };
        opened.map_err(|error| error.into_turn_error(opener.remote))
    }

    pub(super) fn is_open(&self) -> bool {
        !self.peer.is_closed()
    }

    pub(super) fn leads_to(&self, remote: &Remote) -> bool {
        self.is_open() && self.via == remote.command
    }

    pub(super) fn has_processes(&self) -> bool {
        self.has_processes.load(Ordering::Relaxed)
    }

    /// Empty if the link is lost, since the node's processes end with it.
    pub(super) async fn processes(&self) -> Vec<ProcessInfo> {
        self.read(self.peer.call(wire::PROCESSES, &()).await).await.unwrap_or_default()
    }

    pub(super) async fn kill(&self, process_id: &str) -> bool {
        self.read(self.peer.call(wire::KILL, process_id).await).await.unwrap_or(false)
    }

    pub(crate) async fn ask<Q: Query>(
        &self,
        query: &Q,
        remote: &Remote,
    ) -> Result<Q::Answer, QueryError> {
        let answer: Result<Result<_, String>, _> =
            self.read(self.peer.call(Q::METHOD, query).await).await;
        answer.map_err(|error| error.into_turn_error(remote))?.map_err(QueryError::Refused)
    }

    pub(crate) async fn run(
        &self,
        operation: &Operation,
        approved: Approved,
        timeout: Duration,
        CallContext { limits, ids, granted, .. }: CallContext,
    ) -> Ran {
        self.oversight.expect(&ids);
        let request = Request {
            ids,
            tool: operation.kind(),
            input: serde_json::json!(operation),
            approved,
            granted,
            max_bytes: limits.max_bytes,
            shows_output: limits.shows_output,
            timeout,
        };
        let failed = |text: String| Ran::Done(ToolOutput::error(text.trim_end()));
        match self.call(&request, limits).await {
            Ok(ran) => ran,
            Err(error @ LinkError::TooLarge) => failed(format!("The call did not run: {error}.")),
            Err(error) => {
                failed(format!("The call's outcome is unknown: {error}.\n{}", error.detail()))
            }
        }
    }

    async fn spawn(
        Opener { settings, remote, .. }: &Opener<'_>,
        overseer: &Arc<Overseer>,
        commands: &TaskTracker,
    ) -> Result<Self, LinkError> {
        // It is the user's own command, so it is not confined.
        let env = environment::for_via(settings);
        let program = Program::on_path(&remote.command, env, new_scratch(&settings.scratch));
        let (child, pipes) = Child::spawn(program).await?;
        let (pulse, stdout) = Pulse::of(pipes.stdout);
        let (peer, inbox) =
            Peer::start(Box::pin(stdout), pipes.stdin, Options { route, ..wire::options() });
        let (close, ending) = (CancellationToken::new(), Arc::new(SetOnce::new()));
        let oversight = Arc::new(OversightServer::new(overseer.clone()));
        let connection = Self {
            peer: peer.clone(),
            ending: ending.clone(),
            via: remote.command.clone(),
            oversight: oversight.clone(),
            has_processes: false.into(),
            _close: close.clone().drop_guard(),
        };
        let silence = remote.silence;
        commands.spawn(async move {
            let said = Mutex::new(Tail::new(MAX_DETAIL_BYTES));
            let supervised = supervise(child, &peer, &pulse, silence, &close);
            let (how, ..) = tokio::join!(
                supervised,
                drain(pipes.stderr, &said),
                listen(inbox, &peer, &oversight, &said)
            );
            let _ = ending.set(LinkEnding { how, said: said.lock().after(0) });
        });
        Ok(connection)
    }

    async fn greet(
        &self,
        &Opener { settings, remote, ids, author, session_id }: &Opener<'_>,
    ) -> Result<(), LinkError> {
        let opening = Opening {
            session_id: session_id.to_owned(),
            author: author.clone(),
            root: settings.root.clone(),
            restrictions: settings.restrictions.clone().unwrap_or_default(),
            shell: settings.shell.clone(),
            secret_files: settings.secret_files.patterns().to_vec(),
            env: environment::for_node(settings),
            silence: remote.silence,
        };
        let greeting =
            Greeting::new(ids.clone(), serde_json::to_value(opening).unwrap_or_default());
        let answer: Greeting = self.read(self.peer.call(wire::OPEN, &greeting).await).await?;
        match answer {
            Greeting { protocol, version, .. } if protocol != PROTOCOL => {
                let version = text::cut(&version, 64).escape_debug().to_string();
                Err(LinkError::Version { version, protocol })
            }
            answer if answer.ids != *ids => Err(LinkError::BadReply("names another call")),
            _ => Ok(()),
        }
    }

    async fn call(
        &self,
        request: &Request,
        CallLimits { stop, progress, .. }: CallLimits,
    ) -> Result<Ran, LinkError> {
        let listener: Listener = Box::new(move |_, params| {
            if let Ok(ToolProgress { message, .. }) = serde_json::from_str(params.get()) {
                progress(text::cut(&message, MAX_PROGRESS_BYTES).to_owned());
            }
        });
        // Without a sound reply, only closing the link is sure to end what the call started.
        let close_on_drop = CloseOnDrop(Some(&self.peer));
        let sent = async {
            let mut pending =
                self.peer.request(self.peer.new_id(), wire::CALL, request, Some(listener)).await?;
            if let Some(response) = stop.run_until_cancelled(pending.response()).await {
                return response;
            }
            self.peer.notify(wire::CANCEL, &request.ids).await?;
            pending.response().await
        };
        let Reply { ids, mut outcome, has_processes } = self.read(sent.await).await?;
        if ids != request.ids {
            return Err(LinkError::BadReply("names another call"));
        }
        if let Ran::Done(output) = &mut outcome {
            if !output.content.blocks().iter().all(Block::is_plain) {
                return Err(LinkError::BadReply(
                    "has a block that is neither text nor an image nor a PDF",
                ));
            }
            // Only an extension's tool may end a turn, or add to its usage.
            output.terminate = false;
            output.usage = None;
        }
        self.has_processes.store(has_processes, Ordering::Relaxed);
        close_on_drop.disarm();
        Ok(outcome)
    }

    async fn read<T: DeserializeOwned>(
        &self,
        response: Result<Box<RawValue>, CallError>,
    ) -> Result<T, LinkError> {
        let wrong_shape = LinkError::BadReply("has the wrong shape");
        match response {
            Ok(json) if nests_deeper_than(json.get().as_bytes(), MAX_REPLY_DEPTH) => {
                Err(wrong_shape)
            }
            Ok(json) => serde_json::from_str(json.get()).map_err(|_| wrong_shape),
            Err(CallError::Shape(_)) => Err(wrong_shape),
            Err(CallError::TooLarge(_)) => Err(LinkError::TooLarge),
            Err(CallError::Remote(error)) => Err(LinkError::Refused(error.message)),
            Err(CallError::Closed(_)) => {
                let LinkEnding { how, said } = self.ending.wait().await.clone();
                Err(LinkError::Lost { how, said })
            }
        }
    }
}

/// Closes the link when it is dropped, unless it has been disarmed.
struct CloseOnDrop<'a>(Option<&'a Peer>);

impl CloseOnDrop<'_> {
    fn disarm(mut self) {
        self.0 = None;
    }
}

impl Drop for CloseOnDrop<'_> {
    fn drop(&mut self) {
        self.0.inspect(|peer| peer.close());
    }
}

impl LinkError {
    /// What the other end said.
    fn detail(&self) -> &str {
        match self {
            Self::Lost { said, .. } | Self::Refused(said) => {
                text::cut(said.trim(), MAX_DETAIL_BYTES)
            }
            _ => "",
        }
    }

    fn into_turn_error(self, Remote { name, .. }: &Remote) -> TurnError {
        let fix = match self {
            Self::Spawn(_) | Self::Lost { .. } | Self::BadReply(_) => {
                "; check that its `via` command, followed by `turnhouse node`, runs with no prompt"
            }
            _ => "",
        };
        let message = format!("the workspace {name} cannot be opened: {self}{fix}");
        let mut error = TurnError::new(ErrorCode::WorkspaceUnavailable, message);
        error.detail = Some(self.detail().to_owned()).filter(|detail| !detail.is_empty());
        error
    }
}

/// Owns the `via` command until it has ended, and says how the link was lost.
async fn supervise(
    mut child: Child,
    peer: &Peer,
    pulse: &Pulse,
    silence: Duration,
    close: &CancellationToken,
) -> String {
    let is_silent = tokio::select! {
        _ = peer.closed() => false,
        () = close.cancelled() => false,
        () = pulse.keep(peer, silence) => true,
    };
    peer.close();
    if !is_silent {
        let _ = timeout(EXIT_GRACE, child.wait()).await;
    }
    match child.terminate(Duration::ZERO).await {
        Some(status) if !is_silent => format!("`via` ended with {status}"),
        _ => format!("nothing came for {silence:?}"),
    }
}

/// Answers the node's questions, and keeps any output that is not JSON-RPC for the error message.
async fn listen(mut inbox: Inbox, peer: &Peer, oversight: &OversightServer, tail: &Mutex<Tail>) {
    let handle = async |incoming| match incoming {
        Incoming::Request { id, method, params } => tokio::select! {
            () = oversight.answer(peer, &id, &method, &params) => {}
            _ = peer.closed() => {}
        },
        Incoming::Notification { method, params } if method == wire::CLOSED => {
            oversight.close(&params)
        }
        Incoming::Notification { .. } => {}
        Incoming::Stray(line) => tail.lock().push(&[&line[..], b"\n"].concat()),
    };
    stream::poll_fn(|context| inbox.poll_recv(context))
        .for_each_concurrent(MAX_QUESTIONS, handle)
        .await;
}

async fn drain(mut stderr: ChildStderr, tail: &Mutex<Tail>) {
    let mut buffer = [0; 4096];
    while let Ok(read @ 1..) = stderr.read(&mut buffer).await {
        tail.lock().push(&buffer[..read]);
    }
}

fn route(method: &str, params: &RawValue) -> Route {
    match serde_json::from_str(params.get()) {
        Ok(ToolProgress { request_id, .. }) if method == wire::PROGRESS => {
            Route::Request(request_id)
        }
        _ => Route::Inbox,
    }
}
