//! Sessions: in the store always, and in memory while something is using them.

mod approvals;
mod children;
mod ending;
mod environments;
mod histories;
mod journal;
mod log;
mod relay;
mod reload;
mod retention;
mod spec;
mod turns;

use std::{
    collections::{BTreeSet, HashMap},
    path::PathBuf,
    sync::{Arc, Weak},
};

use arc_swap::ArcSwap;
pub(crate) use environments::size as environment_size;
use parking_lot::Mutex;
pub(crate) use relay::Subscriber;
pub(crate) use spec::Request;
use tokio::sync::{Notify, Semaphore};
use tokio_util::task::TaskTracker;
use turnhouse_engine::Engine;
use turnhouse_home::Home;
use turnhouse_protocol::{
    EventKind,
    api::{self, Environment, SessionCreate, SessionFork, SessionGet, SessionInfo, SessionPage},
};
use turnhouse_store::{SessionRecord, Settings, Store};
use uuid::Uuid;

use self::{
    approvals::Approvals, ending::Ended, environments::Environments, histories::Histories,
    log::Session, turns::ActiveTurn,
};
use crate::{api::ApiError, config::Config, endpoints::Endpoints};

const PAGE_BYTES: usize = 1024 * 1024;
const WAITING_BYTES: usize = 128 * 1024 * 1024;
const PAGE_SESSIONS: usize = 200;

type Open = Mutex<HashMap<String, Weak<Session>>>;

pub(crate) struct Sessions {
    pub(crate) engine: Engine,
    config: ArcSwap<Config>,
    /// The config that the daemon started with. Locked for the length of a reload.
    first_config: Mutex<Arc<Config>>,
    pub(crate) store: Store,
    pub(crate) approvals: Arc<Approvals>,
    pub(crate) home: Home,
    daemon_env: Environment,
    open: Arc<Open>,
    environments: Environments,
    histories: Arc<Histories>,
    /// Wakes the chores that depend on the config.
    reconfigured: Notify,
    /// The sessions whose end a hook is to be told of when the daemon stops.
    used: Mutex<BTreeSet<String>>,
    turns: Mutex<HashMap<String, ActiveTurn>>,
    /// A permit for each byte of the prompts that are queued, or wait to steer a turn.
    waiting_room: Arc<Semaphore>,
    tasks: TaskTracker,
}

impl Sessions {
    pub(crate) fn new(
        home: Home,
        store: Store,
        engine: Engine,
        config: Config,
        daemon_env: Environment,
        tasks: TaskTracker,
    ) -> Arc<Self> {
        let config = Arc::new(config);
        Arc::new(Self {
            engine,
            config: config.clone().into(),
            first_config: config.into(),
            store,
            approvals: Arc::default(),
            home,
            daemon_env,
            open: Arc::default(),
            environments: Environments::default(),
            histories: Arc::default(),
            reconfigured: Notify::new(),
            used: Mutex::default(),
            turns: Mutex::default(),
            waiting_room: Semaphore::new(WAITING_BYTES).into(),
            tasks,
        })
    }

    pub(crate) fn endpoints<'a>(&'a self, client: Option<&'a Environment>) -> Endpoints<'a> {
        Endpoints { config: self.config(), client, daemon: &self.daemon_env }
    }

    pub(crate) async fn create(
        &self,
        params: SessionCreate,
        cwd: PathBuf,
    ) -> Result<String, ApiError> {
        if self.tasks.is_closed() {
            return Err(ApiError::Stopping);
        }
        let settings = Settings {
            cwd,
            workspace: params.workspace,
            system: params.system,
            sampling: params.sampling.unwrap_or_default(),
            effort: params.effort,
            fallback_models: params.fallback_models,
            tools: params.tools,
            approval: params.approval.unwrap_or_default(),
            limits: params.limits.unwrap_or_default(),
            profile: None,
        };
        let id = Uuid::now_v7().to_string();
        let config = self.config();
        let model = params.model.as_ref().or(config.model.as_ref());
        params.env.map(|env| self.environments.set(&id, env)).transpose()?;
        self.store
            .create_session(&id, None, model, &settings)
            .await
            .inspect_err(|_| self.environments.remove(&id))?;
        Ok(id)
    }

    pub(crate) async fn get(&self, params: &SessionGet) -> Result<SessionPage, ApiError> {
        let session = self.session(&params.session_id);
        let mut page = SessionPage::default();
        page.info = self.describe(session.lock().await?.record());
        (page.usage, page.costs) = self.store.spending(&session.id).await?;
        (page.cost, page.currency) = page.costs.total();
        let stored = self.store.history(&session.id, params.after.unwrap_or(0), PAGE_BYTES).await?;
        for event in &stored.events {
            if let EventKind::Message { message, .. } = event.parse()?.kind {
                page.messages.push(message);
            }
        }
        page.next = stored.events.last().filter(|_| !stored.is_last).map(|last| last.seq);
        Ok(page)
    }

    pub(crate) async fn list(&self, params: api::SessionList) -> Result<api::Sessions, ApiError> {
        let mut records =
            self.store.sessions(params.parent_id, params.after, PAGE_SESSIONS + 1).await?;
        let mut page = api::Sessions::default();
        if records.len() > PAGE_SESSIONS {
            records.pop();
            page.next = records.last().map(|record| record.number);
        }
        page.sessions = records.iter().map(|record| self.describe(record)).collect();
        Ok(page)
    }

    pub(crate) async fn fork(&self, params: &SessionFork) -> Result<String, ApiError> {
        let session = self.session(&params.session_id);
        let _log = session.lock().await?;
        let cut = match &params.turn_id {
            None => self.store.last_ending(&session.id).await?.unwrap_or(0),
            Some(turn_id) => {
                let turn =
                    self.store.turn(turn_id).await?.filter(|turn| turn.session_id == session.id);
                turn.ok_or(ApiError::NoTurn)?.finished_seq.ok_or(ApiError::TurnUnfinished)?
            }
        };
        let id = Uuid::now_v7().to_string();
        self.store.fork(&session.id, &id, cut).await?;
        self.environments
            .get(&session.id)
            .map(|env| self.environments.set(&id, (*env).clone()))
            .transpose()?;
        Ok(id)
    }

    /// Its child agents' sessions go with it. Gives what is to be passed to `end`.
    pub(crate) async fn delete(&self, id: &str) -> Result<Vec<Ended>, ApiError> {
        let (ids, mut ended) = (self.store.family(id).await?, Vec::new());
        let family: Vec<_> = ids.iter().map(|id| self.session(id)).collect();
        // This is checked again under their locks. Here it saves reading their transcripts.
        if family.iter().any(|session| session.is_active()) {
            return Err(ApiError::SessionActive);
        }
        for id in &ids {
            ended.extend(self.ended_session(id).await);
        }
        Session::delete(&self.store, &family).await?;
        for id in &ids {
            self.environments.remove(id);
            self.histories.forget(id);
            self.used.lock().remove(id);
            let _ = std::fs::remove_dir_all(self.home.spill(id));
        }
        Ok(ended)
    }

    pub(crate) async fn subscribe(
        &self,
        params: &api::SessionSubscribe,
    ) -> Result<Subscriber, ApiError> {
        Subscriber::new(
            self.session(&params.session_id),
            params.after.unwrap_or(0),
            params.approver,
        )
        .await
    }

    /// The one `Session` for this id. Whether it exists is found out when it is locked.
    fn session(&self, id: &str) -> Arc<Session> {
        let mut open = self.open.lock();
        open.get(id).and_then(Weak::upgrade).unwrap_or_else(|| {
            let session = Session::new(
                id,
                self.store.clone(),
                self.config().daemon.relay_bytes,
                self.open.clone(),
            );
            open.insert(id.to_owned(), Arc::downgrade(&session));
            session
        })
    }

    fn describe(&self, record: &SessionRecord) -> SessionInfo {
        let session = self.open.lock().get(&record.id).and_then(Weak::upgrade);
        let mut info = SessionInfo::default();
        info.session_id.clone_from(&record.id);
        info.model.clone_from(&record.model);
        info.cwd.clone_from(&record.settings.cwd);
        info.title.clone_from(&record.title);
        info.created_at.clone_from(&record.created_at);
        (info.last_seq, info.approval) = (record.last_seq, record.settings.approval);
        info.parent_id.clone_from(&record.parent_id);
        info.profile.clone_from(&record.settings.profile);
        info.active_turns =
            session.map(|session| session.line.borrow().clone()).unwrap_or_default();
        info
    }
}
