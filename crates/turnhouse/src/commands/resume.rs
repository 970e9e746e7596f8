//! Coming back to a session: finding it, and showing where it stands.

use std::collections::VecDeque;

use console::Style;
use turnhouse_client::{Client, display};
use turnhouse_home::Home;
use turnhouse_protocol::{
    Message, Role,
    api::{SessionGet, SessionInfo, SessionList},
};

use super::{session, turn::TurnOptions};
use crate::{
    connect,
    failure::Failure,
    ui::{keyboard::Keyboard, question::Said, terminal},
};

const RECENT_MESSAGES: usize = 6;
const RECENT_LINES: usize = 6;
/// The recent messages are looked for among this many events.
const RECENT_EVENTS: u64 = 400;

/// Turns `-c`, or the start of an id, into the session's id. Gives that session, if the options name one.
pub(super) async fn settle(
    home: &Home,
    client: &Client,
    options: &mut TurnOptions,
    json: bool,
) -> Result<Option<SessionInfo>, Failure> {
    let find = async |client: &Client| match &options.session {
        Some(id) => session::info(client, id).await.map(Some),
        None if options.resume => latest(client, options.workspace.as_deref()).await.map(Some),
        None => Ok(None),
    };
    let Some(info) = connect::across_restarts(home, client.clone(), find).await? else {
        return Ok(None);
    };
    confirm_folder(&info, json).await?;
    options.session = Some(info.session_id.clone());
    Ok(Some(info))
}

/// The session that was used last in the current folder, or in that configured workspace.
async fn latest(client: &Client, workspace: Option<&str>) -> Result<SessionInfo, Failure> {
    let mut list = SessionList::default();
    list.cwd = workspace.is_none().then(std::env::current_dir).transpose()?;
    let all = session::list_all(client, list).await?.sessions.into_iter();
    let own = all.filter(|it| {
        it.parent_id.is_none() && it.last_seq > 0 && it.workspace.as_deref() == workspace
    });
    own.max_by(|a, b| a.used_at.cmp(&b.used_at)).ok_or_else(|| {
        Failure::Usage(
            "no session has been used here; leave out -c, or see `turnhouse session list`".into(),
        )
    })
}

/// A session works where it was created. On a terminal, the user is asked if they are elsewhere.
pub(super) async fn confirm_folder(info: &SessionInfo, json: bool) -> Result<(), Failure> {
    let here = std::env::current_dir().ok();
    if json
        || info.workspace.is_some()
        || info.cwd.canonicalize().ok().is_none_or(|cwd| Some(cwd) == here)
    {
        return Ok(());
    }
    let folder = terminal::one_line(&info.cwd.display().to_string(), usize::MAX);
    let Some(mut keyboard) = Keyboard::open() else {
        terminal::note(format!("note: the session works in {folder}"));
        return Ok(());
    };
    terminal::note(format!("The session works in {folder}, and you are in another folder."));
    match Said::of(&keyboard.ask("Go on there? [y]es, [N]o: ").await?) {
        Said::Yes => Ok(()),
        _ => Err(Failure::Canceled),
    }
}

/// Shows its last messages, its folder and its mode.
pub(super) async fn recap(
    client: &Client,
    info: &SessionInfo,
    options: &TurnOptions,
) -> Result<(), Failure> {
    let mut get = SessionGet::new(&info.session_id);
    get.after = Some(info.last_seq.saturating_sub(RECENT_EVENTS));
    let mut recent = VecDeque::new();
    while get.after.is_some() {
        let page = client.call(&get).await?;
        recent.extend(
            page.messages
                .into_iter()
                .filter(|it| it.role == Role::Assistant || !it.content.text().is_empty()),
        );
        recent.drain(..recent.len().saturating_sub(RECENT_MESSAGES));
        get.after = page.next;
    }
    recent.iter().for_each(show);
    let mode = options.approval.map_or(info.approval, Into::into);
    let model = options
        .model
        .as_ref()
        .or(info.model.as_ref())
        .map(|it| format!(", with {it}"))
        .unwrap_or_default();
    terminal::note(format!(
        "session {}, in {}, approval {mode}{model}",
        info.session_id,
        info.cwd.display()
    ));
    Ok(())
}

fn show(message: &Message) {
    let text = message
        .content
        .clone()
        .into_blocks()
        .into_iter()
        .find_map(|it| it.as_text().map(str::to_owned));
    let text = text.unwrap_or_default();
    let (mark, style) = if message.role == Role::User {
        ("» ", Style::new().bold())
    } else {
        ("", Style::new().dim())
    };
    let mut lines = text.lines().filter(|line| !line.trim().is_empty());
    for line in lines.by_ref().take(RECENT_LINES) {
        terminal::styled_note(&format!("{mark}{}", terminal::one_line(line, 200)), style.clone());
    }
    if lines.next().is_some() {
        terminal::styled_note("…", Style::new().dim());
    }
    for call in message.content.tool_uses().take(RECENT_LINES) {
        let summary = format!("> {} {}", call.name, display::input_summary(&call.input));
        terminal::styled_note(&terminal::one_line(&summary, 120), Style::new().dim());
    }
}
