//! Asking the user at the terminal whether a tool call may run.

use std::{
    collections::VecDeque,
    io::{self, IsTerminal, Write},
};

use turnhouse_client::{Client, Error as ClientError, Subscription};
use turnhouse_protocol::{
    ApprovalRequest, Event, EventKind,
    api::{ApprovalAnswer, Decision, SessionSubscribe},
};

use super::{keyboard::Keyboard, terminal};
use crate::failure::Failure;

const MAX_HELD_EVENTS: usize = 10_000;

/// A session's events. Between them, it passes on the user's answers.
pub(crate) struct Watcher {
    client: Client,
    events: Subscription,
    keyboard: Option<Keyboard>,
    /// The id of the request on the screen.
    open: Option<String>,
    /// Its answer is on the way to the daemon.
    is_answered: bool,
    /// What other agents did or asked meanwhile, which must not be printed into the question.
    held: VecDeque<Event>,
}

impl Watcher {
    /// It subscribes as an approver if `may_ask` and there is a terminal to ask on.
    pub(crate) async fn new(
        client: &Client,
        session_id: &str,
        after: u64,
        may_ask: bool,
    ) -> Result<Self, Failure> {
        let keyboard = (may_ask && io::stderr().is_terminal()).then(Keyboard::open).flatten();
        let mut params = SessionSubscribe::new(session_id, after);
        params.approver = keyboard.is_some();
        Ok(Self {
            client: client.clone(),
            events: client.subscribe(&params).await?,
            keyboard,
            open: None,
            is_answered: false,
            held: VecDeque::new(),
        })
    }

    /// Dropping the future loses no event.
    pub(crate) async fn next(&mut self) -> Result<Event, Failure> {
        while let (Some(id), Some(keyboard)) = (&self.open, &mut self.keyboard)
            && self.held.len() < MAX_HELD_EVENTS
        {
            let line = tokio::select! {
                event = self.events.next() => {
                    self.hold(event?);
                    continue;
                }
                line = keyboard.line(), if !self.is_answered => line,
            };
            let decision = match line.trim().to_lowercase().as_str() {
                "y" | "yes" => Decision::Allow,
                "a" | "always" => Decision::AllowSession,
                _ => Decision::Deny,
            };
            self.is_answered = true;
            match self.client.call(&ApprovalAnswer::new(id, decision)).await {
                // Another approver was quicker.
                Ok(_) | Err(ClientError::Refused { .. }) => {}
                Err(error) => return Err(error.into()),
            }
        }
        match self.held.pop_front() {
            Some(event) => Ok(event),
            None => Ok(self.events.next().await?),
        }
    }

    /// Call this with each event that is shown.
    pub(crate) fn observe(&mut self, event: &Event) -> io::Result<()> {
        let EventKind::ApprovalRequested(request) = &event.kind else { return Ok(()) };
        let is_settled =
            self.held.iter().any(|later| settler(later, &request.approval_id).is_some());
        if is_settled { Ok(()) } else { self.ask(request) }
    }

    fn hold(&mut self, event: Event) {
        if let Some(by) = self.open.as_ref().and_then(|id| settler(&event, id)) {
            if !self.is_answered {
                terminal::note(format!("(settled by {by})"));
            }
            self.open = None;
        }
        self.held.push_back(event);
    }

    fn ask(&mut self, request: &ApprovalRequest) -> io::Result<()> {
        let Some(keyboard) = &self.keyboard else { return Ok(()) };
        // What was typed before a question is no answer to it.
        keyboard.discard();
        (self.open, self.is_answered) = (Some(request.approval_id.clone()), false);

        let agent = request.child_session_id.as_ref().map(|id| format!(", for the agent {id},"));
        terminal::note(format!("{}{} wants to run:", request.name, agent.unwrap_or_default()));
        for (key, value) in &request.input {
            let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            terminal::note(format!(
                "  {}: {}",
                terminal::one_line(key, 80),
                text.replace('\r', "\\r").replace('\n', "\n    | ")
            ));
        }
        request.path.iter().for_each(|path| {
            terminal::note(terminal::field("which is", &path.display().to_string()))
        });
        if let Some(bytes) = request.replaces_bytes {
            terminal::note(terminal::field("replacing", &format!("a file of {bytes} bytes")));
        }
        request
            .reason
            .iter()
            .for_each(|reason| terminal::note(terminal::field("asked by", reason)));
        let always = if request.name == "shell" { "this command" } else { &request.name };
        write!(io::stderr(), "Allow? [y]es, [a]lways {always} in this session, [N]o: ")
    }
}

/// Who settled the request, if this event does.
fn settler<'a>(event: &'a Event, id: &str) -> Option<&'a str> {
    match &event.kind {
        EventKind::ApprovalAnswered { approval_id, decided_by, .. } if approval_id == id => {
            Some(decided_by)
        }
        // An ending that could not be stored comes with no answer before it.
        EventKind::TurnFinished(_) if event.seq.is_none() => Some("turn_ended"),
        _ => None,
    }
}
