//! The sessions that the editor has open, and its requests about them.

use std::{
    collections::HashMap,
    mem,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use agent_client_protocol_schema::{ProtocolVersion, v1 as acp};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use turnhouse_client::Client;
use turnhouse_home::Home;
use turnhouse_protocol::{
    ModelId,
    api::{
        Approval, Environment, ModelList, ModelPick, SessionCreate, SessionInfo, SessionList,
        SessionSubscribe,
    },
};
use turnhouse_rpc::Peer;

use super::{
    content, editor::Editor, error::Error, settings::Settings, turn::Turn, updates::Updates,
};
use crate::{cli::TurnOptions, commands::session, connect};

/// An endpoint that does not answer must not keep a session from opening.
const LISTING_PATIENCE: Duration = Duration::from_secs(5);
const NO_MCP: &str = "The editor's MCP servers were not started, since nothing runs without your \
    grant. To use them, put them in config.toml; `turnhouse mcp import FILE` does that.";

pub(super) struct Agent {
    home: Home,
    options: TurnOptions,
    peer: Peer,
    sessions: Mutex<HashMap<acp::SessionId, Session>>,
    has_spoken_of_mcp: AtomicBool,
}

struct Session {
    cwd: PathBuf,
    settings: Settings,
    /// Shown with the next prompt: an editor drops updates for a session that it does not know yet.
    notes: Vec<String>,
    has_mcp_servers: bool,
    /// Cancels the prompts so far, and is then replaced.
    cancel: CancellationToken,
}

impl Agent {
    pub(super) fn new(home: Home, options: TurnOptions, peer: Peer) -> Self {
        let (sessions, has_spoken_of_mcp) = Default::default();
        Self { home, options, peer, sessions, has_spoken_of_mcp }
    }

    /// The daemon may have been stopped since the last request.
    pub(super) async fn client(&self) -> Result<Client, Error> {
        Ok(connect::client(&self.home).await?)
    }

    /// An editor that asks for another version is told ours, and decides whether to go on.
    pub(super) async fn initialize(
        self: Arc<Self>,
        _: acp::InitializeRequest,
    ) -> Result<acp::InitializeResponse, Error> {
        let sessions = acp::SessionCapabilities::new()
            .list(acp::SessionListCapabilities::new())
            .close(acp::SessionCloseCapabilities::new());
        let capabilities = acp::AgentCapabilities::new()
            .load_session(true)
            .prompt_capabilities(acp::PromptCapabilities::new().image(true).embedded_context(true))
            .session_capabilities(sessions);
        Ok(acp::InitializeResponse::new(ProtocolVersion::V1)
            .agent_capabilities(capabilities)
            .agent_info(acp::Implementation::new("turnhouse", connect::VERSION).title("Turnhouse")))
    }

    pub(super) async fn create(
        self: Arc<Self>,
        request: acp::NewSessionRequest,
    ) -> Result<acp::NewSessionResponse, Error> {
        if !(request.cwd.is_absolute() && request.cwd.is_dir()) {
            return Err(Error::Folder(request.cwd));
        }
        let client = self.client().await?;
        let mut session = self.open(&client, None, &request.mcp_servers).await?;
        // The mode goes with each turn, since a session that is `read_only` would stay so.
        let mut create = SessionCreate::default();
        (create.cwd, create.workspace) = (Some(request.cwd), self.options.workspace.clone());
        create.model = Some(session.settings.model.clone());
        let id = client.call(&create).await?.session_id;
        session.cwd = session::info(&client, &id).await?.cwd;
        let response = acp::NewSessionResponse::new(id.clone())
            .modes(session.settings.modes())
            .config_options(session.settings.options());
        self.sessions.lock().insert(id.into(), session);
        Ok(response)
    }

    pub(super) async fn load(
        self: Arc<Self>,
        request: acp::LoadSessionRequest,
    ) -> Result<acp::LoadSessionResponse, Error> {
        let client = self.client().await?;
        let info = session::info(&client, &request.session_id.0).await?;
        let mut session = self.open(&client, info.model.clone(), &request.mcp_servers).await?;
        if info.approval == Approval::ReadOnly {
            session.settings.keep_read_only();
        }
        if real(request.cwd) != real(info.cwd.clone()) {
            let folder = info.cwd.display();
            session.notes.push(format!("This session works in {folder}, where it was created."));
        }
        replay(&client, &info, self.editor(&request.session_id)).await?;
        session.cwd = info.cwd;
        let response = acp::LoadSessionResponse::new()
            .modes(session.settings.modes())
            .config_options(session.settings.options());
        let mut sessions = self.sessions.lock();
        // A prompt that is running can still be canceled.
        session.cancel =
            sessions.remove(&request.session_id).map_or(session.cancel, |old| old.cancel);
        sessions.insert(request.session_id, session);
        Ok(response)
    }

    /// Leaves out child agents, and sessions in which nothing was said.
    pub(super) async fn list(
        self: Arc<Self>,
        request: acp::ListSessionsRequest,
    ) -> Result<acp::ListSessionsResponse, Error> {
        let mut list = SessionList::default();
        list.after = request.cursor.map(|at| at.parse().map_err(|_| Error::Cursor)).transpose()?;
        let page = self.client().await?.call(&list).await?;
        let cwd = request.cwd.map(real);
        let sessions = page
            .sessions
            .into_iter()
            .filter(|info| info.parent_id.is_none() && info.last_seq > 0)
            .filter(|info| cwd.as_ref().is_none_or(|cwd| *cwd == real(info.cwd.clone())))
            .map(|info| acp::SessionInfo::new(info.session_id, info.cwd).title(info.title));
        Ok(acp::ListSessionsResponse::new(sessions.collect())
            .next_cursor(page.next.map(|at| at.to_string())))
    }

    pub(super) async fn close(
        self: Arc<Self>,
        request: acp::CloseSessionRequest,
    ) -> Result<acp::CloseSessionResponse, Error> {
        self.session(&request.session_id)?.cancel.cancel();
        self.sessions.lock().remove(&request.session_id);
        Ok(acp::CloseSessionResponse::new())
    }

    pub(super) async fn set_mode(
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

    pub(super) async fn set_option(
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

    pub(super) fn accept_prompt(&self, request: acp::PromptRequest) -> Result<Turn, Error> {
        let mut session = self.session(&request.session_id)?;
        let prompt = content::prompt(request.prompt)?;
        let mut notes = mem::take(&mut session.notes);
        if session.has_mcp_servers && !self.has_spoken_of_mcp.swap(true, Ordering::Relaxed) {
            notes.push(NO_MCP.to_owned());
        }
        let options = TurnOptions {
            session: Some(request.session_id.to_string()),
            model: Some(session.settings.model.clone()),
            approval: Some(session.settings.mode.approval),
            ..self.options.clone()
        };
        let (cwd, cancel) = (session.cwd.clone(), session.cancel.clone());
        Ok(Turn { editor: self.editor(&request.session_id), cwd, prompt, options, notes, cancel })
    }

    pub(super) fn cancel(&self, id: &acp::SessionId) {
        if let Ok(mut session) = self.session(id) {
            mem::take(&mut session.cancel).cancel();
        }
    }

    pub(super) fn cancel_all(&self) {
        self.sessions.lock().values().for_each(|session| session.cancel.cancel());
    }

    /// A session's first settings. Its own model, if it has one, comes before that of `-m`.
    async fn open(
        &self,
        client: &Client,
        model: Option<ModelId>,
        mcp_servers: &[acp::McpServer],
    ) -> Result<Session, Error> {
        let (mut pick, mut list) = (ModelPick::default(), ModelList::default());
        (pick.env, list.env) = (Some(Environment::current()), Some(Environment::current()));
        let (model, reason) = match model.or_else(|| self.options.model.clone()) {
            Some(model) => (model, None),
            None => client.call(&pick).await.map(|picked| (picked.model, picked.reason))?,
        };
        let listed = timeout(LISTING_PATIENCE, client.call(&list)).await.ok().and_then(Result::ok);
        let models = listed.unwrap_or_default().models.into_iter().map(|model| model.id);
        Ok(Session {
            cwd: PathBuf::new(),
            notes: Vec::from_iter(reason.map(|reason| format!("Using {model}, because {reason}"))),
            settings: Settings::new(self.options.approval, model, models.collect()),
            has_mcp_servers: !mcp_servers.is_empty(),
            cancel: CancellationToken::new(),
        })
    }

    fn session(&self, id: &acp::SessionId) -> Result<MappedMutexGuard<'_, Session>, Error> {
        MutexGuard::try_map(self.sessions.lock(), |sessions| sessions.get_mut(id))
            .map_err(|_| Error::NotOpen(id.to_string()))
    }

    fn editor(&self, id: &acp::SessionId) -> Editor {
        Editor { peer: self.peer.clone(), session_id: id.clone() }
    }
}

async fn replay(client: &Client, info: &SessionInfo, editor: Editor) -> Result<(), Error> {
    let mut events = client.subscribe(&SessionSubscribe::new(&info.session_id, 0)).await?;
    let (mut updates, mut shown) = (Updates::new(info.cwd.clone()), 0);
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
fn real(folder: PathBuf) -> PathBuf {
    folder.canonicalize().unwrap_or(folder)
}
