//! `turnhouse session list`.

use std::cmp::Reverse;

use clap::Args;
use jiff::Timestamp;
use turnhouse_client::Client;
use turnhouse_protocol::api::{SessionInfo, SessionList, Sessions};

use super::info;
use crate::{failure::Failure, ui::terminal};

#[derive(Args)]
pub(crate) struct ListArgs {
    /// Only those of the current folder, by their last use and without child agents
    #[arg(long)]
    pub(crate) here: bool,
    /// Only this session's child agents
    #[arg(long, value_name = "SESSION", conflicts_with = "here")]
    pub(crate) parent: Option<String>,
    /// Only those that have all of these in a prompt, a reply or their title
    #[arg(value_name = "WORD")]
    pub(crate) words: Vec<String>,
}

pub(crate) async fn list(client: &Client, args: ListArgs, json: bool) -> Result<(), Failure> {
    let mut request = SessionList::default();
    request.cwd = args.here.then(std::env::current_dir).transpose()?;
    request.query = (!args.words.is_empty()).then(|| args.words.join(" "));
    if let Some(parent) = args.parent {
        request.parent_id = Some(info(client, &parent).await.map_or(parent, |it| it.session_id));
    }
    let mut all = list_all(client, request).await?;
    if args.here {
        all.sessions.retain(|session| session.parent_id.is_none());
        all.sessions.sort_by_key(|session| Reverse(last_use(session)));
    }
    if json {
        return Ok(terminal::json(&all)?);
    }
    let rows = all.sessions.into_iter().map(|session| {
        let used = last_use(&session).map(terminal::ago).unwrap_or_default();
        let state = if session.active_turns.is_empty() { "idle" } else { "running" };
        let model = session.model.map(String::from).unwrap_or_default();
        let agent = session.parent_id.map(|_| session.profile.unwrap_or_else(|| "agent".into()));
        let agent = agent.map(|profile| format!("({profile}) ")).unwrap_or_default();
        [
            session.session_id,
            used,
            state.into(),
            model,
            terminal::one_line(&(agent + &session.title), 48),
        ]
    });
    Ok(terminal::table(["SESSION", "LAST USED", "STATE", "MODEL", "PROMPT"], rows)?)
}

/// Every page.
pub(crate) async fn list_all(
    client: &Client,
    mut request: SessionList,
) -> Result<Sessions, Failure> {
    let mut all = client.call(&request).await?;
    while all.next.is_some() {
        request.after = all.next;
        let page = client.call(&request).await?;
        all.sessions.extend(page.sessions);
        all.next = page.next;
    }
    Ok(all)
}

fn last_use(session: &SessionInfo) -> Option<Timestamp> {
    session.used_at.as_ref().unwrap_or(&session.created_at).parse().ok()
}
