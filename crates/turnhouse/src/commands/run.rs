use tokio::signal::unix::{SignalKind, signal};
use turnhouse_client::{Client, Error as ClientError};
use turnhouse_home::Home;
use turnhouse_protocol::{
    EventKind, Method, ModelId, Sampling,
    api::{
        Environment, ModelPick, PickedModel, SessionCreate, SessionInfo, Stages, ToolList,
        TurnCancel, TurnRef, TurnStart,
    },
};

use crate::{
    approver::Watcher,
    cli::{RunArgs, TurnOptions},
    connect,
    failure::Failure,
    prompt, terminal,
    transcript::{self, Transcript},
};

pub(crate) async fn run(
    home: &Home,
    args: RunArgs,
    stages: Option<Stages>,
    json: bool,
) -> Result<(), Failure> {
    let mut start = TurnStart::new("", prompt::read(&args.prompt, &args.attach)?);
    start.stages = stages;
    start.output_schema = args.output_schema.as_deref().map(prompt::schema).transpose()?;
    let client = connect::client(home).await?;
    match run_turn(client.clone(), args.options.clone(), start.clone(), json).await {
        // Nothing was accepted, so the next daemon can be asked.
        Err(Failure::Client(ClientError::Stopping)) => {
            terminal::note("waiting for the daemon to stop");
            connect::outlive(&client).await;
            run_turn(connect::client(home).await?, args.options, start, json).await
        }
        result => result,
    }
}

async fn run_turn(
    client: Client,
    args: TurnOptions,
    start: TurnStart,
    json: bool,
) -> Result<(), Failure> {
    let is_new = args.session.is_none();
    let (start, last_seq) = prepare(&client, args, start).await?;
    let mut transcript = Transcript::new(json);
    transcript.shows_only_output = start.output_schema.is_some();
    follow(&client, &start, (&start.session_id, last_seq), is_new, transcript).await
}

impl TurnOptions {
    /// Puts the options into a turn, but for those that choose its session and its model.
    pub(super) async fn apply(
        &self,
        client: &Client,
        start: &mut TurnStart,
    ) -> Result<(), ClientError> {
        if let Some(typed) = &self.tools {
            let names = typed.iter().map(|name| name.trim()).filter(|name| !name.is_empty());
            let names: Vec<_> = names.map(str::to_owned).collect();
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
        start.effort = self.effort.clone();
        start.approval = self.approval.map(Into::into);
        // Sent with the turn and not the session, so the daemon forgets it when the turn ends.
        start.env = Some(Environment::current());
        Ok(())
    }
}

/// Starts a turn, and shows the session's events after `last_seq` until that turn ends.
pub(super) async fn follow(
    client: &Client,
    start: &impl Method<Output = TurnRef>,
    (session_id, last_seq): (&str, u64),
    is_new: bool,
    mut transcript: Transcript,
) -> Result<(), Failure> {
    let mut events = Watcher::new(client, session_id, last_seq, !transcript.json).await?;

    let mut interrupts = signal(SignalKind::interrupt())?;
    // A chat's turn is not to go on where nobody can see it.
    let mut hangups = transcript.is_for_a_chat.then(|| signal(SignalKind::hangup())).transpose()?;
    let turn_id = client.call(start).await?.turn_id;
    if is_new && !transcript.json {
        terminal::note(format!("session {session_id}"));
    }
    let cancel = TurnCancel::new(&turn_id);
    let mut canceling = false;
    loop {
        let event = tokio::select! {
            event = events.next() => event?,
            Some(()) = async { hangups.as_mut()?.recv().await } => {
                client.call(&cancel).await?;
                return Err(Failure::HungUp);
            }
            _ = interrupts.recv() => {
                if std::mem::replace(&mut canceling, true) {
                    return Err(Failure::Canceled);
                }
                client.call(&cancel).await?;
                continue;
            }
        };
        if event.turn_id != turn_id {
            continue;
        }
        if let Err(error) = transcript.show(&event).and_then(|()| events.observe(&event)) {
            client.call(&cancel).await?;
            return Err(error.into());
        }
        if let EventKind::TurnFinished(ending) = event.kind {
            return transcript::outcome(ending);
        }
    }
}

/// The turn to start, and the end of its session's log. The options become a new session's
/// settings; in an old one they hold for this turn.
pub(crate) async fn prepare(
    client: &Client,
    args: TurnOptions,
    mut start: TurnStart,
) -> Result<(TurnStart, u64), Failure> {
    args.apply(client, &mut start).await?;
    let (session, model) = session_and_model(client, args.session, args.model).await?;
    start.model = model;
    if let Some(session) = session {
        start.session_id = session.session_id;
        return Ok((start, session.last_seq));
    }
    let mut create = SessionCreate::default();
    (create.model, create.fallback_models) = (start.model.take(), start.fallback_models.take());
    (create.system, create.effort) = (start.system.take(), start.effort.take());
    (create.sampling, create.tools) = (start.sampling.take(), start.tools.take());
    (create.approval, create.workspace) = (start.approval.take(), args.workspace);
    start.session_id = create_here(client, create).await?;
    Ok((start, 0))
}

/// The session, if one is named, and the model, unless it is the session's.
pub(super) async fn session_and_model(
    client: &Client,
    session_id: Option<String>,
    model: Option<ModelId>,
) -> Result<(Option<SessionInfo>, Option<ModelId>), Failure> {
    let session = match &session_id {
        Some(session_id) => Some(super::session::info(client, session_id).await?),
        None => None,
    };
    if model.is_none() && session.as_ref().is_none_or(|session| session.model.is_none()) {
        return Ok((session, Some(pick_model(client).await?)));
    }
    Ok((session, model))
}

pub(super) async fn create_here(
    client: &Client,
    mut create: SessionCreate,
) -> Result<String, Failure> {
    create.cwd = Some(std::env::current_dir().map_err(|error| {
        Failure::Usage(format!("the current folder cannot be used ({error}); change to another"))
    })?);
    Ok(client.call(&create).await?.session_id)
}

/// Says on stderr which model it is, and why, unless the user chose it.
async fn pick_model(client: &Client) -> Result<ModelId, Failure> {
    let mut pick = ModelPick::default();
    pick.env = Some(Environment::current());
    let PickedModel { model, reason, .. } = client.call(&pick).await?;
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
