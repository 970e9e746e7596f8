//! `turnhouse node`: one workspace's tools, served on stdio.

use std::{
    collections::HashMap,
    fs::{self, File},
    io,
    path::PathBuf,
    pin::pin,
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::{Value, json, value::RawValue};
use tokio::sync::SetOnce;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use turnhouse_home::{Home, files, paths, text};
use turnhouse_process::{new_scratch, remove_scratch};
use turnhouse_protocol::{
    api::Environment,
    extension::{ToolOutput, ToolProgress},
};
use turnhouse_rpc::{CallError, Inbox, Incoming, Peer, RemoteError, RequestId};
use turnhouse_undo::Undo;

use super::{
    oversight::RemoteOverseer,
    policy::NodePolicy,
    pulse::Pulse,
    wire::{self, Greeting, Opening, PROTOCOL, Reply, Request},
};
use crate::{
    call::{CallContext, CallIds, CallLimits, Ran, timed_out},
    clock::Clock,
    commands::Commands,
    error::OperationError,
    folder::Folder,
    local,
    operation::Operation,
    query::{self, FindInstructions, PreviewCall, Query},
    settings::{SecretFiles, WorkspaceSettings},
    undo::{ChangeLog, ListChanges, RewindFiles},
};

/// Begins the name of a session's temporary folder, which its next link finds again.
const SESSION_PREFIX: &str = "s";
/// Such a folder that has not been used for this long is removed.
const ABANDONED: Duration = Duration::from_secs(24 * 60 * 60);

/// What this machine's own config says.
pub struct Node {
    pub home: Home,
    pub policy: NodePolicy,
    pub key_files: Vec<PathBuf>,
    pub undo: Arc<Undo>,
}

#[derive(Debug, thiserror::Error)]
enum RequestError {
    #[error(transparent)]
    Params(#[from] serde_json::Error),
    #[error(transparent)]
    Pattern(#[from] ignore::Error),
    #[error("{} cannot be opened on the node: {source}", root.display())]
    Root { root: PathBuf, source: io::Error },
    #[error("{} is not within `roots` under [node] in the node's config.toml", .0.display())]
    NotWithinRoots(PathBuf),
    #[error("a node serves one workspace, which is opened before any call")]
    Order,
    #[error("a call with those ids is running")]
    Repeated,
}

struct Server {
    node: Node,
    /// Where sessions' folders are kept, unless the node has no home.
    scratch: Option<PathBuf>,
    peer: Peer,
    overseer: Arc<RemoteOverseer>,
    /// As the latest turn has opened it.
    folder: Mutex<Option<Folder>>,
    commands: SetOnce<Commands>,
    silence: SetOnce<Duration>,
    running: Mutex<HashMap<CallIds, CancellationToken>>,
    calls: TaskTracker,
    ending: CancellationToken,
}

/// Returns when the link has ended, and every command with it.
pub async fn serve(node: Node) {
    // Its own folders must exist to be kept from the tools. Where they cannot, as in a read-only
    // container, no tool can make them either.
    let claim =
        node.home.create().map_err(io::Error::other).and_then(|()| claim_scratch(&node.home));
    let scratch = claim.is_ok().then(|| node.home.node_scratch());
    let (pulse, stdin) = Pulse::of(tokio::io::stdin());
    let (peer, inbox) = Peer::start(Box::pin(stdin), tokio::io::stdout(), wire::options());
    let overseer =
        RemoteOverseer { peer: peer.clone(), policy: node.policy.clone(), clock: Clock::default() }
            .into();
    let server = Arc::new(Server {
        node,
        scratch,
        peer,
        overseer,
        folder: Mutex::default(),
        commands: SetOnce::default(),
        silence: SetOnce::default(),
        running: Mutex::default(),
        calls: TaskTracker::default(),
        ending: CancellationToken::default(),
    });
    tokio::select! {
        () = server.listen(inbox) => {}
        () = async { pulse.keep(&server.peer, *server.silence.wait().await).await } => {}
    }
    server.peer.close();
    server.ending.cancel();
    server.calls.close();
    server.calls.wait().await;
    if let Some(commands) = server.commands.get() {
        commands.end().await;
        if server.scratch.is_none() {
            commands.remove_scratch().await;
        }
    }
    // No daemon here prunes the undo records. If this fails, the next node tries again.
    let _ = server.node.undo.prune();
}

impl Server {
    async fn listen(self: &Arc<Self>, mut inbox: Inbox) {
        while let Some(incoming) = inbox.recv().await {
            match incoming {
                Incoming::Request { id, method, params } => {
                    let answer = match method.as_str() {
                        wire::OPEN => {
                            self.greet(&params).map(|greeting| json!(greeting)).map_err(refused)
                        }
                        wire::PROCESSES => Ok(json!(
                            self.commands.get().map(Commands::processes).unwrap_or_default()
                        )),
                        wire::KILL => Ok(self.kill(&params).await.into()),
                        wire::CALL => match self.start(&id, &params) {
                            Ok(()) => continue,
                            Err(refusal) => Err(refused(refusal)),
                        },
                        other => match self.start_query(other, &id, &params) {
                            Some(Ok(())) => continue,
                            Some(Err(refusal)) => Err(refused(refusal)),
                            None => Err(RemoteError::method_not_found()),
                        },
                    };
                    let _ = self.peer.respond(&id, answer).await;
                }
                Incoming::Notification { method, params } if method == wire::CANCEL => {
                    let stop = parse(&params)
                        .ok()
                        .and_then(|ids: CallIds| self.running.lock().get(&ids).cloned());
                    stop.inspect(CancellationToken::cancel);
                }
                Incoming::Notification { .. } | Incoming::Stray(_) => {}
            }
        }
    }

    /// Opens the workspace. If the daemon speaks another protocol, it only answers with its own, and
    /// the daemon reports the mismatch.
    fn greet(&self, params: &RawValue) -> Result<Greeting, RequestError> {
        let Greeting { ids, protocol, workspace, .. } = parse(params)?;
        if protocol == PROTOCOL {
            let opening: Opening = serde_json::from_value(workspace)?;
            let silence = opening.silence;
            let scratch = match &self.scratch {
                Some(parent) => {
                    // The end of an id is its random part.
                    let end = opening
                        .session_id
                        .chars()
                        .filter(char::is_ascii_alphanumeric)
                        .rev()
                        .take(12);
                    parent.join(String::from_iter(SESSION_PREFIX.chars().chain(end)))
                }
                None => new_scratch(&std::env::temp_dir()),
            };
            *self.folder.lock() = Some(self.node.open(opening)?);
            let _ = self.commands.set(Commands::new(scratch));
            let _ = self.silence.set(silence);
        }
        Ok(Greeting::new(ids, Value::Null))
    }

    async fn kill(&self, params: &RawValue) -> bool {
        let (Some(commands), Ok(id)) = (self.commands.get(), parse::<String>(params)) else {
            return false;
        };
        commands.kill(&id).await
    }

    /// None if `method` is not that of a query.
    fn start_query(
        self: &Arc<Self>,
        method: &str,
        id: &RequestId,
        params: &RawValue,
    ) -> Option<Result<(), RequestError>> {
        Some(match method {
            PreviewCall::METHOD => self.answer::<PreviewCall>(id, params),
            FindInstructions::METHOD => self.answer::<FindInstructions>(id, params),
            ListChanges::METHOD => self.answer::<ListChanges>(id, params),
            RewindFiles::METHOD => self.answer::<RewindFiles>(id, params),
            _ => return None,
        })
    }

    fn answer<Q: Query>(
        self: &Arc<Self>,
        id: &RequestId,
        params: &RawValue,
    ) -> Result<(), RequestError> {
        let query: Q = parse(params)?;
        let folder = self.folder.lock().clone().ok_or(RequestError::Order)?;
        let (peer, id) = (self.peer.clone(), id.clone());
        self.calls.spawn(async move {
            let answer = query::answer(&folder, query).await.map_err(|error| error.to_string());
            let _ = peer.respond(&id, Ok(json!(answer))).await;
        });
        Ok(())
    }

    fn start(self: &Arc<Self>, id: &RequestId, params: &RawValue) -> Result<(), RequestError> {
        let (request, stop): (Request, _) = (parse(params)?, self.ending.child_token());
        let folder = self.folder.lock().clone().ok_or(RequestError::Order)?;
        let (ids, mut running) = (request.ids.clone(), self.running.lock());
        if running.contains_key(&ids) {
            return Err(RequestError::Repeated);
        }
        running.insert(ids.clone(), stop.clone());
        let (server, id) = (self.clone(), id.clone());
        self.calls.spawn(async move {
            let commands = server.commands.wait().await;
            let outcome = server.run(&folder, commands, request, &id, stop).await;
            let has_processes = !commands.processes().is_empty();
            server.running.lock().remove(&ids);
            let reply = |outcome| Ok(Reply { ids: ids.clone(), outcome, has_processes });
            if let Err(CallError::TooLarge(_)) = server.peer.respond(&id, reply(outcome)).await {
                let output =
                    ToolOutput::error("The call ran, but its result is too large to send.");
                let _ = server.peer.respond(&id, reply(Ran::Done(output))).await;
            }
        });
        Ok(())
    }

    async fn run(
        &self,
        folder: &Folder,
        commands: &Commands,
        request: Request,
        id: &RequestId,
        stop: CancellationToken,
    ) -> Ran {
        let Request {
            ids,
            tool,
            input,
            approved,
            mut granted,
            max_bytes,
            shows_output,
            timeout: limit,
        } = request;
        granted.devices.retain(|device| self.node.policy.allows_writing(device));
        granted.has_hosts &= self.node.policy.allows_network();
        let operation = match Operation::parse(tool, input) {
            Ok(operation) => operation,
            Err(error) => return Ran::Done(OperationError::Input(error).into()),
        };
        if let Err(refusal) = folder.settings().check(&operation) {
            let mut refusal = refusal.to_string();
            text::push_note(&mut refusal, "The node refused it; see [node] in its config.toml.");
            return Ran::Done(ToolOutput::error(refusal));
        }
        let (peer, request_id) = (self.peer.clone(), id.as_number().unwrap_or(0));
        let progress = Arc::new(move |message: String| {
            let (peer, progress) = (peer.clone(), ToolProgress::new(request_id, message));
            tokio::spawn(async move { peer.notify(wire::PROGRESS, &progress).await });
        });
        let own_bytes = self.node.policy.max_output_bytes.unwrap_or(usize::MAX);
        let asked_bytes =
            folder.restrictions().and_then(|it| it.max_output_bytes).unwrap_or(max_bytes);
        let max_bytes = max_bytes.min(asked_bytes).min(own_bytes);
        let limits = CallLimits { max_bytes, stop: stop.clone(), progress, shows_output };
        let call =
            CallContext { limits, ids, granted, oversight: self.overseer.clone(), heartbeat: None };
        let limit = folder.restrictions().and_then(|it| it.timeout).unwrap_or(limit).min(limit);
        let mut running = pin!(local::perform(folder, commands, operation, &approved, call));
        let in_time = self.overseer.clock.within(limit, &mut running).await;
        let is_late = in_time.is_none();
        let ran = match in_time {
            Some(ran) => ran,
            None => {
                stop.cancel();
                running.await
            }
        };
        let mut output = match ran {
            Ran::Done(partial) if is_late => timed_out(partial, limit, ""),
            Ran::Done(output) => output,
            Ran::Redirected(_) => return ran,
        };
        let whole = output.content.text();
        if whole.len() > own_bytes {
            let note = |bytes| format!("{bytes} bytes are left out by the node.");
            output.content = text::abridged(&whole, own_bytes, note).into();
        }
        let is_too_large = |display: &mut Value| display.to_string().len() > max_bytes;
        if let Some(mut display) = output.display.take_if(is_too_large) {
            // Its notices matter more than its diff.
            if let Value::Object(fields) = &mut display {
                fields.remove("diff");
            }
            output.display = (!is_too_large(&mut display)).then_some(display);
        }
        Ran::Done(output)
    }
}

impl Node {
    fn open(&self, opening: Opening) -> Result<Folder, RequestError> {
        let Opening { author, root, mut restrictions, mut shell, secret_files, env, .. } = opening;
        for paths in [&mut shell.read, &mut shell.write] {
            *paths = paths.iter().filter_map(|path| paths::expand(path.to_str()?)).collect();
        }
        self.policy.narrow(&mut restrictions);
        self.policy.narrow_shell(&mut shell);
        let settings = WorkspaceSettings {
            repository: None,
            skill_folders: Vec::new(),
            root: root.clone(),
            private: self.home.private_paths(),
            spill: PathBuf::new(),
            added: Vec::new(),
            scratch: PathBuf::new(),
            node_env: Some(Environment::current()),
            locks: Some(self.home.lock_file("files")),
            secret_files: SecretFiles::try_from(secret_files)?
                .and(self.policy.secret_files.as_ref()),
            shell,
            env: env
                .iter()
                .filter(|(name, _)| restrictions.env_allow.iter().any(|allowed| allowed == name))
                .collect(),
            restrictions: Some(restrictions),
            key_variables: Vec::new(),
            key_files: self.key_files.clone(),
            remote: None,
            instructions: PathBuf::new(),
            // The daemon marks each such command itself.
            is_read_only: false,
        };
        match Folder::open(settings, ChangeLog { undo: self.undo.clone(), author }) {
            Ok(folder) if self.policy.allows_root(folder.path()) => Ok(folder),
            Ok(_) => Err(RequestError::NotWithinRoots(root)),
            Err(source) => Err(RequestError::Root { root, source }),
        }
    }
}

/// Every node shares the folder, and one that finds itself alone clears what others have abandoned.
fn claim_scratch(home: &Home) -> io::Result<File> {
    let lock = files::open_to_append(&home.lock_file("nodes"))?;
    if lock.try_lock().is_ok() {
        for entry in fs::read_dir(home.node_scratch()).into_iter().flatten().flatten() {
            let age = entry
                .metadata()
                .and_then(|meta| meta.modified())
                .ok()
                .and_then(|time| time.elapsed().ok());
            if !entry.file_name().to_string_lossy().starts_with(SESSION_PREFIX)
                || age > Some(ABANDONED)
            {
                let _ = remove_scratch(&entry.path());
            }
        }
        lock.unlock()?;
    }
    lock.lock_shared().map(|()| lock)
}

fn parse<T: DeserializeOwned>(params: &RawValue) -> serde_json::Result<T> {
    serde_json::from_str(params.get())
}

fn refused(refusal: RequestError) -> RemoteError {
    RemoteError::new(RemoteError::INVALID_PARAMS, refusal)
}
