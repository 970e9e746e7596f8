//! `turnhouse session`: listing, showing, following and managing sessions.

mod list;
mod show;

use clap::Subcommand;
use serde_json::json;
use turnhouse_client::Client;
use turnhouse_home::Home;
use turnhouse_protocol::{
    EventKind, ModelId, SummarySource,
    api::{
        Environment, SessionCompact, SessionDelete, SessionDiff, SessionFork, SessionGet,
        SessionInfo, SessionKill, SessionProcesses, SessionRewind, SessionSubscribe, SessionUpdate,
        TurnCancel, TurnSteer, TurnWait,
    },
};

pub(crate) use self::list::{ListArgs, list, list_all};
use self::show::{export, show};
use crate::{
    connect,
    failure::Failure,
    ui::{
        changes, terminal,
        transcript::{self, Transcript},
        watcher::{Happening, Watcher},
    },
};

#[derive(Subcommand)]
pub(crate) enum SessionCommand {
    /// List or search sessions, newest first
    List(ListArgs),
    /// Show what a session has changed in its files
    Diff {
        session: String,
        /// Only this turn's changes
        #[arg(long)]
        turn: Option<String>,
        /// List the files, without their diffs
        #[arg(long)]
        name_only: bool,
    },
    /// Undo a session's last turn: its changes to files, and its messages
    Rewind {
        session: String,
        /// Undo this turn, and all after it
        #[arg(long)]
        turn: Option<String>,
        /// Undo the last rewind instead
        #[arg(long, conflicts_with_all = ["turn", "files", "conversation"])]
        redo: bool,
        /// Only put the files back
        #[arg(long)]
        files: bool,
        /// Only take the messages out of the history
        #[arg(long)]
        conversation: bool,
    },
    /// Give a session another title
    Rename { session: String, title: String },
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
        #[arg(short, long, value_parser = ModelId::or_alias)]
        model: Option<ModelId>,
    },
    /// Print a session's stored events, one JSON object a line
    Export { session: String },
    /// Delete a session, and those of its child agents. Its audit records stay
    Delete { session: String },
}

impl SessionCommand {
    /// As it was typed, which may be only the start of an id.
    fn session(&mut self) -> Option<&mut String> {
        match self {
            Self::List(_) => None,
            Self::Diff { session, .. }
            | Self::Rewind { session, .. }
            | Self::Rename { session, .. }
            | Self::Show { session, .. }
            | Self::Attach { session }
            | Self::Result { session }
            | Self::Steer { session, .. }
            | Self::Cancel { session }
            | Self::Ps { session }
            | Self::Kill { session, .. }
            | Self::Fork { session, .. }
            | Self::Compact { session, .. }
            | Self::Export { session }
            | Self::Delete { session } => Some(session),
        }
    }
}

pub(crate) async fn run(
    home: &Home,
    mut command: SessionCommand,
    json: bool,
) -> Result<(), Failure> {
    let client = &connect::client(home).await?;
    // One that cannot be read may still be deleted by its whole id.
    if let Some(session) = command.session().filter(|id| id.parse::<uuid::Uuid>().is_err()) {
        *session = info(client, session).await?.session_id;
    }
    match command {
        SessionCommand::List(args) => list(client, args, json).await,
        SessionCommand::Diff { session, turn, name_only } => {
            diff(client, session, turn, name_only, json).await
        }
        SessionCommand::Rewind { session, turn, redo, files, conversation } => {
            let mut request = SessionRewind::new(session);
            request.turn_id = turn;
            request.redo = redo;
            request.files = Some(files || !conversation);
            request.conversation = Some(conversation || !files);
            rewind(client, request, json).await
        }
        SessionCommand::Rename { session, title } => {
            let mut update = SessionUpdate::new(session);
            update.title = Some(title);
            let info = client.call(&update).await?;
            Ok(terminal::report(json, &info, format!("renamed {}", info.session_id))?)
        }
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

pub(super) async fn diff(
    client: &Client,
    session: String,
    turn: Option<String>,
    names_only: bool,
    json: bool,
) -> Result<(), Failure> {
    let mut request = SessionDiff::new(session);
    request.turn_id = turn;
    request.env = Some(Environment::current());
    let changed = client.call(&request).await?;
    Ok(if json { terminal::json(&changed) } else { changes::print(&changed, names_only) }?)
}

pub(super) async fn rewind(
    client: &Client,
    mut request: SessionRewind,
    json: bool,
) -> Result<(), Failure> {
    request.env = Some(Environment::current());
    let rewound = client.call(&request).await?;
    Ok(if json { terminal::json(&rewound) } else { changes::print_rewind(&rewound.rewind) }?)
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

/// Shows each active turn from its start. Ctrl-C leaves them running.
async fn attach(client: &Client, session: &str, json: bool) -> Result<(), Failure> {
    let mut active = info(client, session).await?.active_turns;
    if active.is_empty() {
        terminal::note(
            "no turn is running; `turnhouse session result` prints how the last one ended",
        );
        return Ok(());
    }
    let mut watcher = Watcher::new(client, session, 0, Transcript::for_a_run(json)).await?;
    loop {
        let Happening::Event(event) = watcher.next().await? else { continue };
        if !active.contains(&event.turn_id) {
            continue;
        }
        watcher.show(&event).await?;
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
