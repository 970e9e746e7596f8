use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::Notify;
use turnhouse_engine::{ApprovalAnswer, SessionId, TurnId};
use turnhouse_gate::{Gate, audit::Deleted};
use turnhouse_home::{Durability, Home};
use turnhouse_host::Host;
use turnhouse_protocol::{
    ApprovalRequest, EventKind, Message,
    api::{self, Environment, SessionInfo, SessionPage},
    extension::ToolOutput,
};
use turnhouse_settings::Settings;
use turnhouse_store::{Filter, SessionRecord, Store};
use turnhouse_workspace::session::{ShellHandle, ShellSessions};

use crate::{
    PAGE_BYTES,
    activity::ActivityFeed,
    config::SessionConfig,
    deletion::Deletion,
    end_hooks::{EndHooks, SessionEnd},
    environments::Environments,
    error::SessionError,
    seed,
    session::{Approver, OpenSessions, Role, Session, Subscription},
    spending::Spending,
    timeline::Timeline,
};

/// The most sessions on a page of a listing.
pub const PAGE_SESSIONS: usize = 200;
const MIN_PREFIX_BYTES: usize = 4;
const MAX_CANDIDATES: usize = 5;
const END_HOOKS_AT_ONCE: usize = 8;

/// What a session begins with.
pub struct NewSession {
    pub settings: Settings,
    pub env: Option<Environment>,
    pub messages: Vec<Message>,
    pub title: Option<String>,
}

/// All of the user's sessions: it creates, reads, forks and deletes them. Running turns in them is
/// the job of [`crate::Turns`].
pub struct Sessions {
    pub(crate) home: Home,
    pub(crate) store: Store,
    gate: Arc<Gate>,
    config: Mutex<Arc<dyn SessionConfig>>,
    /// Wakes the pruning of old sessions.
    pub(crate) reconfigured: Notify,
    pub(crate) open: OpenSessions,
    pub(crate) environments: Environments,
    pub(crate) end_hooks: EndHooks,
    spending: Spending,
    pub(crate) shells: Arc<ShellSessions>,
}

impl Sessions {
    /// `host` runs the hooks.
    pub fn new(
        home: Home,
        store: Store,
        gate: Arc<Gate>,
        host: Arc<Host>,
        shells: Arc<ShellSessions>,
        config: Arc<dyn SessionConfig>,
    ) -> Self {
        Self {
            home,
            open: OpenSessions::new(store.clone()),
            store,
            gate,
            config: config.into(),
            reconfigured: Notify::new(),
            environments: Environments::default(),
            end_hooks: EndHooks::new(host),
            spending: Spending::default(),
            shells,
        }
    }

    /// A turn that is running keeps the models, limits and workspace that it began with.
    pub fn set_config(&self, config: Arc<dyn SessionConfig>) {
        *self.config.lock() = config;
        self.reconfigured.notify_one();
    }

    pub async fn create(&self, new: NewSession) -> Result<SessionId, SessionError> {
        let NewSession { settings, env, messages, title } = new;
        seed::check(&messages)?;
        let id = SessionId::generate();
        if let Some(env) = env {
            self.environments.set(&id, env)?;
        }
        let model = settings.model.clone().or(self.config().defaults().model);
        let created = self.store.create_session(&id, None, model.as_ref(), &settings).await;
        created.inspect_err(|_| self.environments.remove(&id))?;
        self.open.activity().session_created(&id, None);
        if title.is_some() {
            let mut named = api::SessionUpdate::new(id.to_string());
            named.title = title;
            Box::pin(self.update(named)).await?;
        }
        if !messages.is_empty() {
            let (session, turn_id) = (self.session(&id), TurnId::generate());
            Box::pin(session.record(&turn_id, seed::events(messages), Durability::Synced)).await?;
        }
        Ok(id)
    }

    /// The session, with a page of its messages after event `after`.
    pub async fn get(&self, id: &SessionId, after: u64) -> Result<SessionPage, SessionError> {
        let mut page = SessionPage::default();
        let record = self.find(id).await?;
        let id = &record.id.clone();
        (page.usage, page.costs) = self.spending.of(&self.store, &record).await?;
        (page.cost, page.currency) = page.costs.total();
        page.info = self.info(record);
        let stored = self.store.history(id, after, PAGE_BYTES).await?;
        page.next = stored.next;
        let withdrawn = match stored.events.is_empty() {
            true => Default::default(),
            false => Timeline::withdrawn(&self.store, id).await?,
        };
        for event in stored.events {
            match event.kind {
                _ if withdrawn.contains(&event.turn_id) => {}
                EventKind::Message { message, .. } => page.messages.push(message),
                EventKind::Damaged { .. } => page.damaged.extend(event.seq),
                _ => {}
            }
        }
        Ok(page)
    }

    pub async fn list(&self, asked: api::SessionList) -> Result<api::Sessions, SessionError> {
        let cwd = asked.cwd.map(|cwd| cwd.canonicalize().unwrap_or(cwd));
        let filter = Filter {
            parent_id: asked.parent_id,
            cwd,
            query: asked.query,
            is_active: asked.active,
            within: asked.within_ms.map(Duration::from_millis),
        };
        let count = asked.limit.unwrap_or(PAGE_SESSIONS);
        let listing = self.store.sessions(filter, asked.after, count).await?;
        let mut page = api::Sessions::default();
        page.next = listing.next;
        page.sessions = listing.sessions.into_iter().map(|record| self.info(record)).collect();
        Ok(page)
    }

    pub async fn update(&self, asked: api::SessionUpdate) -> Result<SessionInfo, SessionError> {
        let session = self.session(&asked.session_id.as_str().into());
        Ok(self.info(session.update(asked).await?))
    }

    /// Copies the session up to the end of the turn `at`, or of the latest that has ended.
    pub async fn fork(
        &self,
        id: &SessionId,
        at: Option<TurnId>,
    ) -> Result<SessionId, SessionError> {
        self.session(id).describe().await?;
        let cut = match at {
            None => self.store.last_ending(id).await?.unwrap_or(0),
            Some(turn_id) => {
                let turn = self.store.turn(&turn_id).await?.filter(|turn| turn.session_id == **id);
                turn.ok_or(SessionError::NoTurn)?
                    .finished_seq
                    .ok_or(SessionError::TurnUnfinished)?
            }
        };
        let copy = SessionId::generate();
        if !self.store.fork(id, &copy, cut).await? {
            return Err(SessionError::NoSession);
        }
        if let Some(env) = self.environments.get(id) {
            self.environments.set(&copy, Environment::clone(&env))?;
        }
        self.open.activity().session_created(&copy, None);
        Ok(copy)
    }

    /// Deletes the session and those of its child agents, all or none.
    pub async fn delete(&self, id: &SessionId, actor: &str) -> Result<Deletion, SessionError> {
        let ids = self.store.family(id).await?;
        let family: Vec<_> = ids.iter().map(|id| self.session(&id.as_str().into())).collect();
        // Freezing checks this too. Here it saves reading their transcripts.
        if family.iter().any(|session| !session.active_turns().is_empty()) {
            return Err(SessionError::SessionActive);
        }
        let mut ends = Vec::new();
        for session in &family {
            ends.extend(self.end_hooks.prepare(session, &*self.config()).await);
        }

        // From the top down, so that two deletes in one family cannot each wait for the other.
        let mut frozen = Vec::new();
        for session in family.iter().rev() {
            frozen.push(session.freeze().await?);
        }
        self.store.hide(ids.clone()).await?;
        frozen.into_iter().for_each(|session| session.deleted());

        for Session { id, .. } in family.iter().map(Arc::as_ref) {
            self.environments.remove(id);
            self.end_hooks.forget(id);
            self.open.activity().session_deleted(id);
        }
        let record = |id: &String| {
            self.gate.record_deletion(Deleted::Session { session_id: id.clone() }, actor)
        };
        futures_util::future::join_all(ids.iter().map(record)).await;
        Ok(self.deletion(ids, ends))
    }

    /// The deletes and forks that the last daemon left half done. Ask before any fork has begun.
    pub async fn unfinished_deletion(&self) -> Result<Option<Deletion>, SessionError> {
        let ids = self.store.hidden().await?;
        Ok((!ids.is_empty()).then(|| self.deletion(ids, Vec::new())))
    }

    pub async fn subscribe(
        &self,
        id: &SessionId,
        after: u64,
        role: Role,
    ) -> Result<Subscription, SessionError> {
        self.session(id).subscribe(after, role).await
    }

    /// Follows all sessions from now on.
    pub fn watch(&self) -> ActivityFeed {
        self.open.activity().subscribe()
    }

    /// Has every session's requests for approval wait for an answer, until it is dropped.
    pub fn add_approver(&self, role: Role) -> Approver {
        self.open.add_approver_of_all(role)
    }

    /// Gives a call of one of the session's `client_tools` its result. The first counts.
    pub async fn give_result(
        &self,
        id: &SessionId,
        call_id: String,
        output: ToolOutput,
    ) -> Result<(), SessionError> {
        self.session(id).give_result(call_id, output).await
    }

    /// The way to the commands that have outlasted their calls.
    pub async fn shell(&self, id: &SessionId) -> Result<ShellHandle, SessionError> {
        self.session(id).describe().await?;
        Ok(self.shells.of(id))
    }

    /// A request for approval that has no answer yet.
    pub async fn request(&self, approval_id: &str) -> Result<ApprovalRequest, SessionError> {
        let session = self.open.asking(approval_id).ok_or(SessionError::NoApproval)?;
        session.request(approval_id.to_owned()).await
    }

    /// The unanswered requests for approval of all sessions, oldest first.
    pub async fn pending(&self) -> Vec<api::PendingApproval> {
        let mut all = Vec::new();
        for (approval_id, session_id) in self.open.all_asking() {
            // It may have been answered meanwhile, or may not be stored yet.
            let Ok(request) = self.request(&approval_id).await else { continue };
            let mut pending = api::PendingApproval::default();
            pending.session_id = session_id.into();
            pending.request = request;
            all.push(pending);
        }
        all
    }

    /// Answers a request for approval. The first answer counts.
    pub async fn answer(
        &self,
        approval_id: &str,
        answer: ApprovalAnswer,
    ) -> Result<(), SessionError> {
        let session = self.open.asking(approval_id).ok_or(SessionError::NoApproval)?;
        session.answer(approval_id.to_owned(), answer).await
    }

    /// Ends each session's commands and tells its hooks, as the daemon stops. All of the hooks
    /// together get the time of one.
    pub async fn end_all(&self) {
        let config = &*self.config();
        let tell = |id| async move {
            if let Some(end) = self.end_hooks.prepare(&self.session(&id), config).await {
                end.tell_hooks().await;
            }
        };
        let told =
            stream::iter(self.end_hooks.take_used()).for_each_concurrent(END_HOOKS_AT_ONCE, tell);
        let _ = tokio::join!(
            tokio::time::timeout(config.limits().hook_timeout, told),
            self.shells.end_all()
        );
    }

    pub(crate) fn config(&self) -> Arc<dyn SessionConfig> {
        self.config.lock().clone()
    }

    pub(crate) fn session(&self, id: &SessionId) -> Arc<Session> {
        self.open.open(id, self.config().limits().relay_bytes)
    }

    /// Finds a session by its id, or by a prefix that only its id has.
    async fn find(&self, id: &SessionId) -> Result<SessionRecord, SessionError> {
        match self.session(id).describe().await {
            Err(SessionError::NoSession) if id.len() >= MIN_PREFIX_BYTES => {}
            found => return found,
        }
        match &self.store.ids_beginning(id, MAX_CANDIDATES).await?[..] {
            [] => Err(SessionError::NoSession),
            [only] => self.session(&only.as_str().into()).describe().await,
            several => Err(SessionError::Ambiguous(several.join(", "))),
        }
    }

    fn deletion(&self, ids: Vec<String>, ends: Vec<SessionEnd>) -> Deletion {
        let shells = ids.iter().map(|id| self.shells.of(id)).collect();
        Deletion {
            home: self.home.clone(),
            store: self.store.clone(),
            undo: self.shells.undo().clone(),
            ids,
            ends,
            shells,
        }
    }

    fn info(&self, record: SessionRecord) -> SessionInfo {
        let turns = self.open.get(&record.id).map(|session| session.active_turns());
        let mut info = SessionInfo::default();
        info.session_id = record.id;
        info.parent_id = record.parent_id;
        info.title = record.title;
        info.created_at = record.created_at;
        let used = record
            .used_ms
            .and_then(|ms| jiff::Timestamp::from_millisecond(ms.try_into().ok()?).ok());
        info.used_at = used.map(|time| format!("{time:.3}"));
        info.last_seq = record.last_seq;
        info.model = record.model;
        info.cwd = record.settings.cwd().to_owned();
        info.approval = record.settings.approval();
        info.profile = record.settings.profile;
        info.workspace = record.settings.workspace;
        info.metadata = record.settings.metadata;
        info.active_turns = turns.into_iter().flatten().map(Into::into).collect();
        info
    }

    /// A request's variables, laid over those that the session was given.
    pub(crate) fn environment(
        &self,
        id: &SessionId,
        asked: Option<Environment>,
    ) -> Option<Environment> {
        match (self.environments.get(id), asked) {
            (Some(own), Some(asked)) => Some(self.config().overlay_env(&own, &asked)),
            (own, asked) => asked.or_else(|| own.as_deref().cloned()),
        }
    }
}
