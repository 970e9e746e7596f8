//! Asking the user what is to become of the plan that a turn has ended with.

use turnhouse_client::Client;
use turnhouse_protocol::api::Approval;

use super::session;
use crate::{
    failure::Failure,
    ui::{
        keyboard::Keyboard,
        question::{PLAN_PROMPT, Said},
        terminal,
    },
};

pub(super) enum Verdict {
    Accept,
    Change(String),
    Drop,
}

/// None if there is nobody to ask.
pub(super) async fn ask(
    client: &Client,
    session_id: &str,
    json: bool,
) -> Result<Option<Verdict>, Failure> {
    let Some(mut keyboard) = (!json).then(Keyboard::open).flatten() else { return Ok(None) };
    if session::info(client, session_id).await?.approval == Approval::ReadOnly {
        terminal::note("note: the session is read_only, so going ahead would change nothing");
    }
    let line = keyboard.ask(PLAN_PROMPT).await?;
    Ok(Some(match Said::of(&line) {
        Said::Yes => Verdict::Accept,
        Said::No => Verdict::Drop,
        _ => Verdict::Change(line),
    }))
}
