use std::io::{self, IsTerminal, Read};

use tokio::signal::unix::{SignalKind, signal};
use turnhouse_client::Client;
use turnhouse_home::{Home, text};
use turnhouse_protocol::{
    EventKind, Sampling,
    api::{Environment, SessionCreate, ToolList, TurnCancel, TurnStart},
};

use crate::{
    approver::Watcher,
    cli::RunArgs,
    connect,
    failure::Failure,
    terminal,
    transcript::{self, Transcript},
};

const MAX_INPUT_BYTES: u64 = 32 * 1024 * 1024;

pub(crate) async fn run(home: &Home, args: RunArgs, json: bool) -> Result<(), Failure> {
    let prompt = prompt(&args.prompt)?;
    match run_turn(connect::client(home).await?, args.clone(), prompt.clone(), json).await {
        // Nothing was accepted, so the next daemon can be asked.
        Err(Failure::Client(turnhouse_client::Error::Stopping)) => {
            let stopping = connect::running(home).await?.map(|daemon| daemon.info.pid);
            terminal::note("waiting for the daemon to stop");
            connect::ended(home, stopping).await?;
            run_turn(connect::client(home).await?, args, prompt, json).await
        }
        result => result,
    }
}

async fn run_turn(
    client: Client,
    mut args: RunArgs,
    prompt: String,
    json: bool,
) -> Result<(), Failure> {
    if let Some(names) = &mut args.tools {
        *names = names
            .iter()
            .map(|name| name.trim().to_owned())
            .filter(|name| !name.is_empty())
            .collect();
        warn_of_unknown_tools(&client, names).await?;
    }
    let is_new = args.session.is_none();
    let (start, last_seq) = prepare(&client, args, prompt).await?;
    let mut events = Watcher::new(&client, &start.session_id, last_seq, !json).await?;

    let mut interrupts = signal(SignalKind::interrupt())?;
    let turn_id = client.call(&start).await?.turn_id;
    if is_new && !json {
        terminal::note(format!("session {}", start.session_id));
    }
    let cancel = TurnCancel::new(&turn_id);
    let mut transcript = Transcript::new(json);
    let mut canceling = false;
    loop {
        let event = tokio::select! {
            event = events.next() => event?,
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
async fn prepare(
    client: &Client,
    args: RunArgs,
    prompt: String,
) -> Result<(TurnStart, u64), Failure> {
    let mut sampling = Sampling::default();
    sampling.temperature = args.temperature;
    let settings =
        (args.model, args.system, Some(sampling), args.tools, args.approval.map(Into::into));
    let mut start = TurnStart::new("", prompt);
    // With the turn and not the session, the daemon forgets it when the turn ends.
    start.env = Some(Environment::current());
    let mut last_seq = 0;
    if let Some(session_id) = args.session {
        (start.model, start.system, start.sampling, start.tools, start.approval) = settings;
        last_seq = super::session::info(client, &session_id).await?.last_seq;
        start.session_id = session_id;
    } else {
        let mut create = SessionCreate::default();
        (create.model, create.system, create.sampling, create.tools, create.approval) = settings;
        create.workspace = args.workspace;
        create.cwd = Some(std::env::current_dir().map_err(|error| {
            Failure::Usage(format!(
                "the current folder cannot be used ({error}); change to another"
            ))
        })?);
        start.session_id = client.call(&create).await?.session_id;
    }
    Ok((start, last_seq))
}

fn prompt(words: &[String]) -> Result<String, Failure> {
    let parts = [words.join(" "), piped_input()?];
    let parts: Vec<_> = parts.into_iter().filter(|part| !part.trim().is_empty()).collect();
    if parts.is_empty() {
        return Err(Failure::Usage("give a prompt, as an argument or on standard input".into()));
    }
    Ok(parts.join("\n\n"))
}

fn piped_input() -> Result<String, Failure> {
    let mut bytes = Vec::new();
    if !io::stdin().is_terminal() {
        text::decoded(io::stdin()).take(MAX_INPUT_BYTES + 1).read_to_end(&mut bytes)?;
    }
    if bytes.len() as u64 > MAX_INPUT_BYTES {
        return Err(Failure::Usage("the piped input is larger than the limit of 32 MiB".into()));
    }
    let text = String::from_utf8(bytes);
    let text = text.map_err(|_| {
        Failure::Usage("the piped input is not UTF-8 text; convert it with iconv".into())
    })?;
    Ok(text.replace("\r\n", "\n"))
}

async fn warn_of_unknown_tools(client: &Client, names: &[String]) -> Result<(), Failure> {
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
