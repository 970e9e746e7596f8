//! `turnhouse session show` and `export`.

use serde_json::json;
use turnhouse_client::Client;
use turnhouse_protocol::{
    BlockKind, Content, EventKind, Message, Role,
    api::{SessionGet, SessionInfo, SessionSubscribe},
};

use super::info;
use crate::{
    failure::Failure,
    ui::{terminal, timeline::Timeline},
};

pub(super) async fn show(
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

pub(super) async fn export(client: &Client, session: &str) -> Result<(), Failure> {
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
