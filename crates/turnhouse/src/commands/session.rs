//! `turnhouse session`: listing, showing, following and managing sessions.

use clap::Subcommand;
use serde_json::json;
use turnhouse_client::Client;
use turnhouse_home::Home;
use turnhouse_protocol::{
    BlockKind, Content, EventKind, Message, ModelId, Role, SummarySource,
    api::{
        Environment, SessionCompact, SessionDelete, SessionFork, SessionGet, SessionInfo,
        SessionKill, SessionList, SessionProcesses, SessionSubscribe, TurnCancel, TurnSteer,
        TurnWait,
    },
};

use crate::{
    connect,
    failure::Failure,
    ui::{
        approver::Approver,
        terminal,
        timeline::Timeline,
        transcript::{self, Transcript},
    },
};

#[derive(Subcommand)]
pub(crate) enum SessionCommand {
    /// List sessions, newest first
    List {
        /// Only this session's child agents
        #[arg(long, value_name = "SESSION")]
        parent: Option<String>,
    },
    /// Show a session's messages, and a turn's calls on a time line
    Show {
        session: String,
        /// The turn to draw; by default, the last
        #[arg(long)]
        turn: Option<String>,
    },
    /// Follow a session's running and queued turns until they have ended
    Attach { session: String },
    /// Print the result of a session's last turn, once it has ended
    Result { session: String },
    /// Add a prompt to a session's running turn, before its next round
    Steer {
        session: String,
        #[arg(required = true)]
        prompt: Vec<String>,
    },
    /// Cancel a session's running and queued turns
    Cancel { session: String },
    /// List the commands that a session has left running
    Ps { session: String },
    /// End one of those, with all that it has started
    Kill { session: String, process: String },
    /// Copy a session up to a finished turn, and print the copy's id
    Fork {
        session: String,
        /// The last turn to keep; by default, the last that has finished
        #[arg(long)]
        turn: Option<String>,
    },
    /// Send models a summary in place of a session's messages so far, which stay stored
    Compact {
        session: String,
        /// The model that writes it; by default, the session's
        #[arg(short, long)]
        model: Option<ModelId>,
    },
    /// Print a session's stored events, one JSON object a line
    Export { session: String },
    /// Delete a session, and those of its child agents. Its audit records stay
    Delete { session: String },
}

pub(crate) async fn run(home: &Home, command: SessionCommand, json: bool) -> Result<(), Failure> {
    let client = &connect::client(home).await?;
    match command {
        SessionCommand::List { parent } => list(client, parent, json).await,
        SessionCommand::Show { session, turn } => show(client, session, turn, json).await,
        SessionCommand::Attach { session } => attach(client, &session, json).await,
        SessionCommand::Result { session } => result(client, &session, json).await,
        SessionCommand::Cancel { session } => cancel(client, &session, json).await,
        SessionCommand::Ps { session } => processes(client, session, json).await,
        SessionCommand::Kill { session, process } => {
            let killed = client.call(&SessionKill::new(session, process)).await?;
            Ok(terminal::report(json, &killed, format!("ended {}", killed.process_id))?)
        }
        SessionCommand::Steer { session, prompt } => {
            let running = info(client, &session).await?.active_turns.into_iter().next();
            let turn = running.ok_or_else(|| {
                Failure::Usage("no turn is running; start one with `turnhouse run -s`".into())
            })?;
            let steered = client.call(&TurnSteer::new(turn, prompt.join(" "))).await?;
            Ok(terminal::report(json, &steered, "it joins the turn before its next round")?)
        }
        SessionCommand::Compact { session, model } => compact(client, session, model, json).await,
        SessionCommand::Export { session } => export(client, &session).await,
        SessionCommand::Fork { session, turn } => {
            let mut fork = SessionFork::new(session);
            fork.turn_id = turn;
            let copy = client.call(&fork).await?;
            Ok(terminal::report(json, &copy, &copy.session_id)?)
        }
        SessionCommand::Delete { session } => {
            let deleted = client.call(&SessionDelete::new(session)).await?;
            Ok(terminal::report(json, &deleted, format!("deleted {}", deleted.session_id))?)
        }
    }
}

/// A session's state, without its messages.
pub(crate) async fn info(client: &Client, session: &str) -> Result<SessionInfo, Failure> {
    let mut get = SessionGet::new(session);
    get.after = Some(u64::MAX);
    Ok(client.call(&get).await?.info)
}

async fn list(client: &Client, parent: Option<String>, json: bool) -> Result<(), Failure> {
    let mut request = SessionList::default();
    request.parent_id = parent;
    let mut all = client.call(&request).await?;
    while all.next.is_some() {
        request.after = all.next;
        let page = client.call(&request).await?;
        all.sessions.extend(page.sessions);
        all.next = page.next;
    }
    if json {
        return Ok(terminal::json(&all)?);
    }
    let rows = all.sessions.into_iter().map(|session| {
        let state = if session.active_turns.is_empty() { "idle" } else { "running" };
        let model = session.model.map(String::from).unwrap_or_default();
        let agent = session.parent_id.map(|_| session.profile.unwrap_or_else(|| "agent".into()));
        let agent = agent.map(|profile| format!("({profile}) ")).unwrap_or_default();
        [
            session.session_id,
            session.created_at,
            state.into(),
            model,
            terminal::one_line(&(agent + &session.title), 48),
        ]
    });
    Ok(terminal::table(["SESSION", "CREATED", "STATE", "MODEL", "PROMPT"], rows)?)
}

async fn processes(client: &Client, session: String, json: bool) -> Result<(), Failure> {
    let listed = client.call(&SessionProcesses::new(session)).await?;
    if json {
        return Ok(terminal::json(&listed)?);
    }
    let rows = listed.processes.into_iter().map(|process| {
        let state = if process.running { "running" } else { "ended" };
        [
            process.process_id,
            process.pid.to_string(),
            state.into(),
            terminal::one_line(&process.command, 64),
        ]
    });
    Ok(terminal::table(["PROCESS", "PID", "STATE", "COMMAND"], rows)?)
}

async fn show(
    client: &Client,
    session: String,
    turn: Option<String>,
    json: bool,
) -> Result<(), Failure> {
    let mut request = SessionGet::new(session);
    let mut whole = client.call(&request).await?;
    while whole.next.is_some() {
        request.after = whole.next;
        let page = client.call(&request).await?;
        whole.messages.extend(page.messages);
        whole.damaged.extend(page.damaged);
        whole.next = page.next;
    }
    whole.damaged.iter().copied().for_each(warn_of_damage);
    if json {
        return Ok(terminal::json(&whole)?);
    }
    let SessionInfo { session_id, model, cwd, last_seq, .. } = whole.info;
    let model = model.map_or("none".into(), String::from);
    terminal::line(format!("session {session_id}\nmodel   {model}\nfolder  {}", cwd.display()))?;
    terminal::line(format!("used    {}", terminal::spending(whole.usage, &whole.costs)))?;
    for (label, text) in whole.messages.iter().flat_map(passages) {
        terminal::line(format!("\n{label}:\n  {}", text.trim_end().replace('\n', "\n  ")))?;
    }
    Ok(timeline(client, &session_id, last_seq, turn).await?.print()?)
}

/// The time line of `turn`, or else of the last turn that started.
async fn timeline(
    client: &Client,
    session: &str,
    last_seq: u64,
    turn: Option<String>,
) -> Result<Timeline, Failure> {
    let mut events = client.subscribe(&SessionSubscribe::new(session, 0)).await?;
    let mut timeline = Timeline::default();
    let mut drawn = None;
    let mut seq = 0;
    while seq < last_seq {
        let event = events.next().await?;
        seq = event.seq.unwrap_or(seq);
        let is_wanted = turn.as_ref().is_none_or(|turn| *turn == event.turn_id);
        if is_wanted && matches!(event.kind, EventKind::TurnStarted { .. }) {
            timeline = Timeline::default();
            drawn = Some(event.turn_id.clone());
        }
        if drawn.as_ref() == Some(&event.turn_id) {
            timeline.observe(&event);
        }
    }
    match (turn, drawn) {
        (Some(_), None) => Err(Failure::Usage(
            "no such turn has started in the session; `turnhouse session export` gives their ids"
                .into(),
        )),
        _ => Ok(timeline),
    }
}

/// Each block of a message, as a label and a text.
fn passages(message: &Message) -> Vec<(&'static str, String)> {
    let speaker = if message.role == Role::User { "user" } else { "assistant" };
    if let Content::Text(text) = &message.content {
        return vec![(speaker, text.clone())];
    }
    let passage = |kind: &BlockKind| match kind {
        BlockKind::Text { text, .. } => (speaker, text.clone()),
        BlockKind::Thinking { thinking, .. } => ("thinking", thinking.clone()),
        BlockKind::ToolUse(call) => ("tool call", format!("{} {}", call.name, json!(call.input))),
        BlockKind::ToolResult { content, is_error: true, .. } => ("tool error", content.text()),
        BlockKind::ToolResult { content, .. } => ("tool result", content.text()),
        BlockKind::Image { .. } => (speaker, "[image]".into()),
        BlockKind::Document(pdf) => {
            (speaker, format!("[PDF: {}]", pdf.title.as_deref().unwrap_or("untitled")))
        }
        _ => (speaker, "[a block of another kind; see --json]".into()),
    };
    message.content.blocks().iter().map(|block| passage(&block.kind)).collect()
}

/// Shows each active turn from its start. Ctrl-C leaves them running.
async fn attach(client: &Client, session: &str, json: bool) -> Result<(), Failure> {
    let mut active = info(client, session).await?.active_turns;
    if active.is_empty() {
        terminal::note(
            "no turn is running; `turnhouse session result` prints how the last one ended",
        );
        return Ok(());
    }
    let mut events = Approver::new(client, session, 0, !json).await?;
    let mut transcript = Transcript::new(json);
    loop {
        let event = events.next().await?;
        if !active.contains(&event.turn_id) {
            continue;
        }
        transcript.show(&event)?;
        events.observe(&event)?;
        if let EventKind::TurnFinished(ending) = event.kind {
            active.retain(|turn| *turn != event.turn_id);
            if active.is_empty() {
                return transcript::outcome(ending);
            }
        }
    }
}

pub(super) async fn compact(
    client: &Client,
    session: String,
    model: Option<ModelId>,
    json: bool,
) -> Result<(), Failure> {
    let last_seq = info(client, &session).await?.last_seq;
    let mut compact = SessionCompact::new(&session);
    compact.model = model;
    compact.env = Some(Environment::current());
    let result = client.call(&compact).await?;
    transcript::outcome(result.ending.clone())?;
    let mut events = client.subscribe(&SessionSubscribe::new(session, last_seq)).await?;
    loop {
        let event = events.next().await?;
        match event.kind {
            _ if event.turn_id != result.turn_id => {}
            EventKind::Compacted(compaction) if compaction.source != SummarySource::Model => {
                terminal::note("note: the model wrote no summary, so excerpts stand in for one")
            }
            EventKind::TurnFinished(_) => break,
            _ => {}
        }
    }
    let summary = Some(&*result.ending.text).filter(|summary| !summary.is_empty());
    Ok(terminal::report(json, &result, summary.unwrap_or("there is nothing to compact"))?)
}

async fn result(client: &Client, session: &str, json: bool) -> Result<(), Failure> {
    let SessionInfo { last_seq, mut active_turns, .. } = info(client, session).await?;
    let turn = match (active_turns.pop(), last_seq.checked_sub(1)) {
        (Some(turn), _) => turn,
        (None, Some(before)) => {
            let mut events = client.subscribe(&SessionSubscribe::new(session, before)).await?;
            events.next().await?.turn_id
        }
        (None, None) => return Err(Failure::Usage("the session has had no turn".into())),
    };
    let result = client.call(&TurnWait::new(turn)).await?;
    terminal::report(json, &result, &result.ending.text)?;
    transcript::outcome(result.ending)
}

async fn cancel(client: &Client, session: &str, json: bool) -> Result<(), Failure> {
    let turns = info(client, session).await?.active_turns;
    // The last first, so that none starts because the one before it has ended.
    for turn in turns.iter().rev() {
        client.call(&TurnCancel::new(turn)).await?;
    }
    for turn in &turns {
        client.call(&TurnWait::new(turn)).await?;
    }
    let text = if turns.is_empty() {
        "no turn is running".into()
    } else {
        format!("canceled {}", turns.join(", "))
    };
    Ok(terminal::report(json, &json!({"canceled": turns}), text)?)
}

async fn export(client: &Client, session: &str) -> Result<(), Failure> {
    let last_seq = info(client, session).await?.last_seq;
    let mut events = client.subscribe(&SessionSubscribe::new(session, 0)).await?;
    let mut seq = 0;
    while seq < last_seq {
        let event = events.next().await?;
        let Some(stored) = event.seq else { continue };
        seq = stored;
        if let EventKind::Damaged { .. } = event.kind {
            warn_of_damage(seq);
        }
        terminal::json(&event)?;
    }
    Ok(())
}

fn warn_of_damage(seq: u64) {
    terminal::note(format!("warning: event {seq} is damaged, and its content is left out"));
}
