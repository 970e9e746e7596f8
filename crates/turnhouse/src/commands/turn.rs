//! The options of `run`, `task`, `chat` and `workflow`, and the session and the turn that come of them.

use std::{mem, num::NonZeroU64, path::PathBuf};

use clap::{Args, ValueEnum};
use turnhouse_client::{Client, Error as ClientError};
use turnhouse_gate::trust::NetworkEntry;
use turnhouse_home::{Home, paths};
use turnhouse_protocol::{
    ModelId, Sampling,
    api::{
        Approval, Environment, ModelPick, PickedModel, SessionCreate, SessionInfo, ToolList,
        TurnStart,
    },
};
use turnhouse_rpc::RemoteError;
use uuid::Uuid;

use super::{follow::StartedTurn, session};
use crate::{
    connect,
    failure::{Failure, MustBe},
    ui::{terminal, transcript::Transcript},
};

#[derive(Args, Clone)]
pub(crate) struct TurnOptions {
    /// The model, as plugin:provider:model. With none set, one is picked
    #[arg(short, long, value_parser = ModelId::or_alias)]
    pub(super) model: Option<ModelId>,
    /// Go on with this model if a call fails for good; may be repeated
    #[arg(long, value_name = "MODEL", value_parser = ModelId::or_alias)]
    pub(super) fallback: Vec<ModelId>,
    /// Go on with this session; the start of its id will do
    #[arg(short, long)]
    pub(super) session: Option<String>,
    /// Go on with the session that was used last in this folder
    #[arg(short = 'c', long = "continue", conflicts_with = "session")]
    pub(super) resume: bool,
    /// Have the model plan first, with tools that can change nothing
    #[arg(long)]
    pub(super) plan: bool,
    /// Work in this [workspaces.NAME] of the config, and not in the current folder
    #[arg(short, long, value_name = "NAME", conflicts_with = "session")]
    pub(super) workspace: Option<String>,
    /// What happens to a call of a tool that is not read-only
    #[arg(long, value_name = "MODE")]
    pub(super) approval: Option<ApprovalMode>,
    /// Offer only these tools; "" offers none
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub(super) tools: Option<Vec<String>>,
    /// Let commands reach HOST, HOST:PORT or *.DOMAIN without asking; may be repeated
    #[arg(long, value_name = "HOST", value_delimiter = ',', value_parser = parse_host)]
    pub(super) allow_host: Vec<String>,
    /// Let tools read and write this folder too; may be repeated
    #[arg(long, value_name = "DIR", value_parser = parse_folder, conflicts_with = "workspace")]
    pub(super) add_dir: Vec<PathBuf>,
    /// Replace the system prompt
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub(super) system: Option<String>,
    /// Add this to the system prompt
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub(super) append_system: Option<String>,
    /// The sampling temperature, 0 or more
    #[arg(long, value_name = "T", value_parser = parse_temperature, allow_negative_numbers = true)]
    pub(super) temperature: Option<f64>,
    /// The most tokens in one reply
    #[arg(long, value_name = "N")]
    pub(super) max_tokens: Option<NonZeroU64>,
    /// How hard the model should think, such as none, low, medium or high
    #[arg(long, value_name = "LEVEL")]
    pub(super) effort: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum ApprovalMode {
    /// You are asked; with no terminal, it is denied
    Ask,
    /// It runs
    Auto,
    /// It is denied
    #[value(name = "read_only", alias = "read-only")]
    ReadOnly,
}

impl From<ApprovalMode> for Approval {
    fn from(mode: ApprovalMode) -> Self {
        match mode {
            ApprovalMode::Ask => Self::Ask,
            ApprovalMode::Auto => Self::Auto,
            ApprovalMode::ReadOnly => Self::ReadOnly,
        }
    }
}

/// The session that a turn is about to start in.
pub(super) struct TurnSession {
    pub(super) id: String,
    /// The end of its log so far. The turn's events come after this.
    pub(super) last_seq: u64,
    /// Whether it was created for this turn, so that the user has yet to learn its id.
    pub(super) is_new: bool,
}

impl TurnSession {
    pub(super) fn existing(info: SessionInfo) -> Self {
        Self { id: info.session_id, last_seq: info.last_seq, is_new: false }
    }

    /// Creates a session in the current folder.
    pub(super) async fn create(
        client: &Client,
        mut create: SessionCreate,
    ) -> Result<Self, Failure> {
        let cwd = std::env::current_dir().map_err(|error| {
            Failure::Usage(format!(
                "the current folder cannot be used ({error}); change to another"
            ))
        })?;
        if cwd.to_str().is_none() {
            return Err(Failure::Usage("the current folder's path is not UTF-8; rename it".into()));
        }
        create.cwd = Some(cwd);
        Ok(Self { id: client.call(&create).await?.session_id, last_seq: 0, is_new: true })
    }
}

impl TurnOptions {
    pub(super) fn tool_names(&self) -> Option<Vec<String>> {
        let names =
            self.tools.as_ref()?.iter().map(|name| name.trim()).filter(|name| !name.is_empty());
        Some(names.map(str::to_owned).collect())
    }

    /// Copies the options into a turn, except those that choose its session and its model.
    pub(super) async fn apply(
        &self,
        client: &Client,
        start: &mut TurnStart,
    ) -> Result<(), ClientError> {
        if let Some(names) = self.tool_names() {
            warn_of_unknown_tools(client, &names).await?;
            start.tools = Some(names);
        }
        if !self.fallback.is_empty() {
            start.fallback_models = Some(self.fallback.clone());
        }
        let sampling = start.sampling.insert(Sampling::default());
        sampling.temperature = self.temperature;
        sampling.max_tokens = self.max_tokens.map(Into::into);
        start.system = self.system.clone();
        start.append_system = self.append_system.clone();
        start.plan = self.plan;
        start.effort = self.effort.clone();
        start.approval = self.approval.map(Into::into);
        start.allow_hosts.clone_from(&self.allow_host);
        start.add_dirs.clone_from(&self.add_dir);
        // Sent with the turn and not the session, so the daemon forgets it when the turn ends.
        start.env = Some(Environment::current());
        Ok(())
    }
}

/// Starts a turn with a prompt, in the session that the options name or in a new one. If the daemon
/// stops before it has accepted the turn, the next one is asked.
pub(super) async fn start_prompt(
    home: &Home,
    client: Client,
    options: &TurnOptions,
    mut start: TurnStart,
    transcript: &Transcript,
) -> Result<StartedTurn, Failure> {
    // So that asking again starts no second turn, if the answer was all that got lost.
    start.key = Some(Uuid::now_v7().to_string());
    let prepared = async |client: &Client| {
        let mut start = start.clone();
        Ok((prepare(client, options.clone(), &mut start).await?, start, client.clone()))
    };
    let (session, start, client) = connect::across_restarts(home, client, prepared).await?;
    connect::across_restarts(home, client, async |client| {
        StartedTurn::start(client, &start, &session, transcript.fresh()).await
    })
    .await
}

/// Completes `start` from the options, and finds or creates its session. The options become a new
/// session's settings; in an old one they hold for this turn only.
pub(super) async fn prepare(
    client: &Client,
    options: TurnOptions,
    start: &mut TurnStart,
) -> Result<TurnSession, Failure> {
    options.apply(client, start).await?;
    let (existing, model) =
        session_and_model(client, options.session, options.model, options.workspace.as_deref())
            .await?;
    start.model = model;
    let session = match existing {
        Some(info) => TurnSession::existing(info),
        None => {
            let mut create = SessionCreate::default();
            create.model = start.model.take();
            create.fallback_models = start.fallback_models.take();
            create.system = start.system.take();
            create.append_system = start.append_system.take();
            create.effort = start.effort.take();
            create.sampling = start.sampling.take();
            create.tools = start.tools.take();
            create.approval = start.approval.take();
            create.allow_hosts = mem::take(&mut start.allow_hosts);
            create.add_dirs = mem::take(&mut start.add_dirs);
            create.workspace = options.workspace;
            TurnSession::create(client, create).await?
        }
    };
    start.session_id = session.id.clone();
    Ok(session)
}

/// Looks up the session, if one is named, and settles the model for the turn. That is the one
/// given; else `None`, if the session has its own; else the one that the daemon picks.
pub(super) async fn session_and_model(
    client: &Client,
    session_id: Option<String>,
    model: Option<ModelId>,
    workspace: Option<&str>,
) -> Result<(Option<SessionInfo>, Option<ModelId>), Failure> {
    let session = match &session_id {
        Some(session_id) => Some(session::info(client, session_id).await?),
        None => None,
    };
    if model.is_none() && session.as_ref().is_none_or(|session| session.model.is_none()) {
        let cwd =
            session.as_ref().map(|it| it.cwd.clone()).or_else(|| std::env::current_dir().ok());
        let project = cwd.filter(|cwd| workspace.is_none() && cwd.to_str().is_some());
        return Ok((session, Some(pick_model(client, project).await?)));
    }
    Ok((session, model))
}

pub(super) async fn ask_for_a_pick(
    client: &Client,
    cwd: Option<PathBuf>,
) -> Result<PickedModel, turnhouse_client::Error> {
    let mut pick = ModelPick::default();
    pick.cwd = cwd;
    pick.env = Some(Environment::current());
    match client.call(&pick).await {
        // The daemon of 0.1.0, which may still run after an upgrade, knows no projects.
        Err(turnhouse_client::Error::Refused { code: RemoteError::INVALID_PARAMS, .. }) => {
            pick.cwd = None;
            client.call(&pick).await
        }
        picked => picked,
    }
}

/// Has the daemon pick a model. Unless the config names it, the user is told which it is and why.
async fn pick_model(client: &Client, cwd: Option<PathBuf>) -> Result<ModelId, Failure> {
    let PickedModel { model, reason, .. } = ask_for_a_pick(client, cwd).await?;
    if let Some(reason) = reason {
        terminal::note(format!("using {model}, because {reason}"));
    }
    Ok(model)
}

async fn warn_of_unknown_tools(client: &Client, names: &[String]) -> Result<(), ClientError> {
    let mut list = ToolList::default();
    list.names = Some(names.to_vec());
    let known = client.call(&list).await?.tools;
    for name in names.iter().filter(|name| !known.iter().any(|tool| tool.name == **name)) {
        terminal::note(format!(
            "note: there is no tool named {name}; `turnhouse tools` lists them"
        ));
    }
    Ok(())
}

fn parse_host(text: &str) -> Result<String, MustBe> {
    match text.parse() {
        Ok(host @ NetworkEntry::Host(_)) => Ok(host.to_string()),
        _ => Err(MustBe("HOST, HOST:PORT or *.DOMAIN, with no scheme or path")),
    }
}

fn parse_folder(text: &str) -> Result<PathBuf, MustBe> {
    let path = paths::as_typed(text).canonicalize().ok();
    path.filter(|path| path.is_dir() && path.to_str().is_some())
        .ok_or(MustBe("a folder that exists, with a path in UTF-8"))
}

fn parse_temperature(text: &str) -> Result<f64, MustBe> {
    text.parse()
        .ok()
        .filter(|number| (0.0..f64::INFINITY).contains(number))
        .ok_or(MustBe("a number, 0 or more"))
}
