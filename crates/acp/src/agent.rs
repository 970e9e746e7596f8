//! The sessions that the editor has open, and its requests about them.

use std::{
    collections::HashMap,
    mem,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use agent_client_protocol_schema::{ProtocolVersion, v1 as acp};
use futures_util::future::{BoxFuture, ready};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json, value::RawValue};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use turnhouse_client::{Client, display::GO_AHEAD};

use turnhouse_protocol::{
    ModelId,
    api::{
        Approval, Environment, ModelList, ModelPick, SessionCreate, SessionInfo, SessionList,
        SessionSubscribe,
    },
};

use crate::{
    Error, Launcher, SessionDefaults, Transport,
    commands::{self, Command},
    content,
    editor::Editor,
    plan,
    servers::Servers,
    settings::Settings,
    turn::{Turn, session_info},
    updates::Updates,
};

/// An endpoint that does not answer must not keep a session from opening.
const LISTING_TIMEOUT: Duration = Duration::from_secs(5);

/// The answer to an editor's request, once it is ready.
pub type Response = BoxFuture<'static, Result<Value, Error>>;

/// The agent that one editor talks to.
///
/// It owns what the daemon does not know: which sessions the editor has open, the model and mode
/// chosen for each, and the means to cancel their prompts. Requests may overlap.
pub struct Agent {
    launcher: Box<dyn Launcher>,
    transport: Arc<dyn Transport>,
    defaults: SessionDefaults,
    sessions: Mutex<HashMap<acp::SessionId, Session>>,
    servers: Servers,
}

/// A session that the editor has open.
struct Session {
    cwd: PathBuf,
    settings: Settings,
    /// Shown with the next prompt: an editor drops updates for a session that it does not know yet.
    notes: Vec<String>,
    mcp_servers: Vec<acp::McpServer>,
    /// Shared by the prompts accepted so far. A cancel replaces it, so later ones are unaffected.
    cancel: CancellationToken,
}

impl Agent {
    pub fn new(
        launcher: impl Launcher + 'static,
        transport: impl Transport + 'static,
        defaults: SessionDefaults,
    ) -> Arc<Self> {
        Arc::new(Self {
            launcher: Box::new(launcher),
            transport: Arc::new(transport),
            defaults,
            sessions: Mutex::default(),
            servers: Servers::default(),
        })
    }

    /// Accepts a request. Call this in the order in which the editor's messages arrive: a prompt
    /// is registered before this returns, so a `session/cancel` right behind it finds it.
    pub fn handle_request(self: &Arc<Self>, method: &str, params: &RawValue) -> Response {
        self.clone().route(method, params).unwrap_or_else(|error| Box::pin(ready(Err(error))))
    }

    /// Acts on `session/cancel`, and ignores any other notification.
    pub fn handle_notification(&self, method: &str, params: &RawValue) -> Result<(), Error> {
        if method == "session/cancel" {
            let acp::CancelNotification { session_id, .. } = parse(params)?;
            if let Ok(mut session) = self.session(&session_id) {
                mem::take(&mut session.cancel).cancel();
            }
        }
        Ok(())
    }

    /// Cancels every session's prompts, as when the editor has gone.
    pub fn cancel_all(&self) {
        for session in self.sessions.lock().values() {
            session.cancel.cancel();
        }
    }

    fn route(self: Arc<Self>, method: &str, params: &RawValue) -> Result<Response, Error> {
        Ok(match method {
            "initialize" => respond(self.initialize(parse(params)?)),
            "session/new" => respond(self.create(parse(params)?)),
            "session/load" => respond(self.load(parse(params)?)),
            "session/list" => respond(self.list(parse(params)?)),
            "session/close" => respond(self.close(parse(params)?)),
            "session/set_mode" => respond(self.set_mode(parse(params)?)),
            "session/set_config_option" => respond(self.set_option(parse(params)?)),
            "session/prompt" => {
                let turn = self.accept_prompt(parse(params)?)?;
                respond(self.prompt(turn))
            }
            _ => return Err(Error::NoMethod(method.to_owned())),
        })
    }

    /// An editor that asks for another version is told ours, and decides whether to go on.
    async fn initialize(
        self: Arc<Self>,
        _: acp::InitializeRequest,
    ) -> Result<acp::InitializeResponse, Error> {
        let sessions = acp::SessionCapabilities::new()
            .list(acp::SessionListCapabilities::new())
            .close(acp::SessionCloseCapabilities::new());
        let capabilities = acp::AgentCapabilities::new()
            .load_session(true)
            .prompt_capabilities(acp::PromptCapabilities::new().image(true).embedded_context(true))
            .mcp_capabilities(acp::McpCapabilities::new().http(true))
            .session_capabilities(sessions);
        Ok(acp::InitializeResponse::new(ProtocolVersion::V1)
            .agent_capabilities(capabilities)
            .agent_info(
                acp::Implementation::new("turnhouse", env!("CARGO_PKG_VERSION")).title("Turnhouse"),
            ))
    }

    async fn create(
        self: Arc<Self>,
        request: acp::NewSessionRequest,
    ) -> Result<acp::NewSessionResponse, Error> {
        if !(request.cwd.is_absolute() && request.cwd.is_dir()) {
            return Err(Error::Folder(request.cwd));
        }
        let client = self.launcher.connect().await?;
        let mut session = self.open(&client, &request.cwd, None, &request.mcp_servers).await?;
        // The mode goes with each turn, since a session that is `read_only` would stay so.
        let mut create = SessionCreate::default();
        create.cwd = Some(request.cwd);
        create.workspace = self.defaults.workspace.clone();
        create.model = Some(session.settings.model.clone());
        let id = client.call(&create).await?.session_id;
        session.cwd = session_info(&client, &id).await?.cwd;
        let response = acp::NewSessionResponse::new(id.clone())
            .modes(session.settings.modes())
            .config_options(session.settings.options());
        let id = id.into();
        tokio::spawn(commands::offer_prompts(client, self.editor(&id), session.cwd.clone()));
        self.sessions.lock().insert(id, session);
        Ok(response)
    }

    async fn load(
        self: Arc<Self>,
        request: acp::LoadSessionRequest,
    ) -> Result<acp::LoadSessionResponse, Error> {
        let client = self.launcher.connect().await?;
        let info = session_info(&client, &request.session_id.0).await?;
        let mut session =
            self.open(&client, &info.cwd, info.model.clone(), &request.mcp_servers).await?;
        if info.approval == Approval::ReadOnly {
            session.settings.keep_read_only();
        }
        if canonical(request.cwd) != canonical(info.cwd.clone()) {
            let folder = info.cwd.display();
            session.notes.push(format!("This session works in {folder}, where it was created."));
        }
        replay(&client, &info, self.editor(&request.session_id)).await?;
        session.cwd = info.cwd;
        tokio::spawn(commands::offer_prompts(
            client,
            self.editor(&request.session_id),
            session.cwd.clone(),
        ));
        let response = acp::LoadSessionResponse::new()
            .modes(session.settings.modes())
            .config_options(session.settings.options());
        let mut sessions = self.sessions.lock();
        if let Some(already_open) = sessions.remove(&request.session_id) {
            // Keep its token, so that a prompt which is running can still be canceled.
            session.cancel = already_open.cancel;
        }
        sessions.insert(request.session_id, session);
        Ok(response)
    }

    /// Leaves out child agents, and sessions in which nothing was said.
    async fn list(
        self: Arc<Self>,
        request: acp::ListSessionsRequest,
    ) -> Result<acp::ListSessionsResponse, Error> {
        let mut list = SessionList::default();
        list.after = request.cursor.map(|at| at.parse().map_err(|_| Error::Cursor)).transpose()?;
        list.cwd = request.cwd;
        let page = self.launcher.connect().await?.call(&list).await?;
        let sessions = page
            .sessions
            .into_iter()
            .filter(|info| info.parent_id.is_none() && info.last_seq > 0)
            .map(|info| {
                acp::SessionInfo::new(info.session_id, info.cwd)
                    .title(info.title)
                    .updated_at(info.used_at)
            });
        Ok(acp::ListSessionsResponse::new(sessions.collect())
            .next_cursor(page.next.map(|at| at.to_string())))
    }

    async fn close(
        self: Arc<Self>,
        request: acp::CloseSessionRequest,
    ) -> Result<acp::CloseSessionResponse, Error> {
        self.session(&request.session_id)?.cancel.cancel();
        self.sessions.lock().remove(&request.session_id);
        Ok(acp::CloseSessionResponse::new())
    }

    async fn set_mode(
        self: Arc<Self>,
        request: acp::SetSessionModeRequest,
    ) -> Result<acp::SetSessionModeResponse, Error> {
        let options = {
            let settings = &mut self.session(&request.session_id)?.settings;
            settings.set_mode(&request.mode_id.0)?;
            acp::ConfigOptionUpdate::new(settings.options())
        };
        self.editor(&request.session_id)
            .show([acp::SessionUpdate::ConfigOptionUpdate(options)])
            .await;
        Ok(acp::SetSessionModeResponse::new())
    }

    async fn set_option(
        self: Arc<Self>,
        request: acp::SetSessionConfigOptionRequest,
    ) -> Result<acp::SetSessionConfigOptionResponse, Error> {
        let value = request.value.as_value_id().map_or("true or false", |value| &value.0);
        let (options, new_mode) = {
            let settings = &mut self.session(&request.session_id)?.settings;
            let old_mode = settings.mode.id;
            settings.set(&request.config_id.0, value)?;
            (settings.options(), Some(settings.mode.id).filter(|mode| *mode != old_mode))
        };
        let update = new_mode.map(acp::CurrentModeUpdate::new);
        self.editor(&request.session_id)
            .show(update.map(acp::SessionUpdate::CurrentModeUpdate))
            .await;
        Ok(acp::SetSessionConfigOptionResponse::new(options))
    }

    /// A plan that the user accepts is carried out within the same prompt, in the mode that they chose.
    async fn prompt(self: Arc<Self>, turn: Turn) -> Result<acp::PromptResponse, Error> {
        if let Some(command) = Command::of(&turn.prompt) {
            return command.run(&self.launcher.connect().await?, &turn.editor, &turn.cwd).await;
        }
        let (id, plans, cancel) =
            (turn.editor.session_id.clone(), turn.mode.plans, turn.cancel.clone());
        let response = turn.run(&*self.launcher, &self.servers).await?;
        if !plans || response.stop_reason != acp::StopReason::EndTurn {
            return Ok(response);
        }
        let editor = self.editor(&id);
        let Some(mode) = plan::ask(&editor, &cancel).await else {
            let reason = if cancel.is_cancelled() {
                acp::StopReason::Cancelled
            } else {
                response.stop_reason
            };
            return Ok(acp::PromptResponse::new(reason));
        };
        self.clone().set_mode(acp::SetSessionModeRequest::new(id.clone(), mode)).await?;
        editor
            .show([acp::SessionUpdate::CurrentModeUpdate(acp::CurrentModeUpdate::new(mode))])
            .await;
        let turn = self.accept_prompt(acp::PromptRequest::new(id, vec![GO_AHEAD.into()]))?;
        Turn { cancel, ..turn }.run(&*self.launcher, &self.servers).await
    }

    fn accept_prompt(&self, request: acp::PromptRequest) -> Result<Turn, Error> {
        let mut session = self.session(&request.session_id)?;
        let prompt = content::prompt(request.prompt)?;
        let notes = mem::take(&mut session.notes);
        Ok(Turn {
            editor: self.editor(&request.session_id),
            cwd: session.cwd.clone(),
            prompt,
            model: session.settings.model.clone(),
            mode: session.settings.mode,
            notes,
            mcp_servers: session.mcp_servers.clone(),
            cancel: session.cancel.clone(),
        })
    }

    /// A session's state as it is opened. Its model is its own, or else the default, or else the
    /// one that the daemon picks.
    async fn open(
        &self,
        client: &Client,
        cwd: &Path,
        model: Option<ModelId>,
        mcp_servers: &[acp::McpServer],
    ) -> Result<Session, Error> {
        let mut notes = Vec::new();
        let model = match model.or_else(|| self.defaults.model.clone()) {
            Some(model) => model,
            None => {
                let mut pick = ModelPick::default();
                pick.cwd = self.defaults.workspace.is_none().then(|| cwd.to_owned());
                pick.env = Some(Environment::current());
                let picked = client.call(&pick).await?;
                if let Some(reason) = picked.reason {
                    notes.push(format!("Using {}, because {reason}", picked.model));
                }
                picked.model
            }
        };
        Ok(Session {
            cwd: PathBuf::new(),
            notes,
            settings: Settings::new(&self.defaults, model, model_ids(client).await),
            mcp_servers: mcp_servers.to_vec(),
            cancel: CancellationToken::new(),
        })
    }

    fn session(&self, id: &acp::SessionId) -> Result<MappedMutexGuard<'_, Session>, Error> {
        MutexGuard::try_map(self.sessions.lock(), |sessions| sessions.get_mut(id))
            .map_err(|_| Error::NotOpen(id.to_string()))
    }

    fn editor(&self, id: &acp::SessionId) -> Editor {
        Editor { transport: self.transport.clone(), session_id: id.clone() }
    }
}

fn parse<T: DeserializeOwned>(params: &RawValue) -> Result<T, Error> {
    let text = match params.get() {
        "null" => "{}",
        text => text,
    };
    Ok(serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(text))?)
}

fn respond<T: Serialize>(
    work: impl Future<Output = Result<T, Error>> + Send + 'static,
) -> Response {
    Box::pin(async move { Ok(json!(work.await?)) })
}

/// The models to offer in the editor's menu. It is empty if they cannot be listed in time.
async fn model_ids(client: &Client) -> Vec<String> {
    let mut list = ModelList::default();
    list.env = Some(Environment::current());
    match timeout(LISTING_TIMEOUT, client.call(&list)).await {
        Ok(Ok(listing)) => {
            let aliases = listing.aliases.into_keys().filter(|name| !name.contains('*'));
            listing.models.into_iter().map(|model| model.id).chain(aliases).collect()
        }
        Ok(Err(_)) | Err(_) => Vec::new(),
    }
}

/// Shows a session's stored events in the editor.
async fn replay(client: &Client, info: &SessionInfo, editor: Editor) -> Result<(), Error> {
    let mut events = client.subscribe(&SessionSubscribe::new(&info.session_id, 0)).await?;
    let mut updates = Updates::new(info.cwd.clone());
    let mut shown = 0;
    while shown < info.last_seq {
        let event = events.next().await?;
        if let Some(seq) = event.seq {
            editor.show(updates.replay(&event.turn_id, event.kind)).await;
            shown = seq;
        }
    }
    Ok(())
}

/// An editor and a shell may reach one folder through different links.
fn canonical(folder: PathBuf) -> PathBuf {
    folder.canonicalize().unwrap_or(folder)
}
