//! Asking the user at the terminal whether a tool call may run.

use std::{
    collections::VecDeque,
    io::{self, IsTerminal, Write},
};

use turnhouse_client::{Client, Error as ClientError, Subscription};
use turnhouse_protocol::{
    ApprovalRequest, Event, EventKind,
    api::{ApprovalAnswer, Decision, SessionSubscribe, error_code},
};

use super::{keyboard::Keyboard, terminal};
use crate::failure::Failure;

const MAX_HELD_EVENTS: usize = 10_000;

/// A session's events, with the terminal as an approver.
///
/// While a question is on the screen, it holds later events back and passes on the user's answer.
pub(crate) struct Approver {
    client: Client,
    events: Subscription,
    keyboard: Option<Keyboard>,
    /// The request on the screen.
    open: Option<ApprovalRequest>,
    /// Set once the answer to the open request is on its way to the daemon.
    is_answered: bool,
    /// What other agents did or asked meanwhile, which must not be printed into the question.
    held: VecDeque<Event>,
}

impl Approver {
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
        params.widen = params.approver;
        Ok(Self {
            client: client.clone(),
            events: client.subscribe(&params).await?,
            keyboard,
            open: None,
            is_answered: false,
            held: VecDeque::new(),
        })
    }

    /// The next event to show. Cancel safe: dropping the future loses none.
    pub(crate) async fn next(&mut self) -> Result<Event, Failure> {
        while let (Some(request), Some(keyboard)) = (&self.open, &mut self.keyboard)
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
                "s" | "session" if request.widens => Decision::AllowSession,
                "p" | "project" if request.project.is_some() => Decision::AllowProject,
                _ => Decision::Deny,
            };
            self.is_answered = true;
            match self.client.call(&ApprovalAnswer::new(&request.approval_id, decision)).await {
                Err(error @ ClientError::Refused { code, .. })
                    if code == i64::from(error_code::BAD_CONFIG) =>
                {
                    terminal::note(format!("{error}\nAllow? [y]es, for this [s]ession, [N]o:"));
                    self.is_answered = false;
                }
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

    /// Asks the user, if the event is a request that is still open. Call this with each event that
    /// is shown.
    pub(crate) fn observe(&mut self, event: &Event) -> io::Result<()> {
        let EventKind::ApprovalRequested(request) = &event.kind else { return Ok(()) };
        let is_settled =
            self.held.iter().any(|later| settled_by(later, &request.approval_id).is_some());
        if is_settled { Ok(()) } else { self.ask(request) }
    }

    fn hold(&mut self, event: Event) {
        if let Some(by) = self.open.as_ref().and_then(|it| settled_by(&event, &it.approval_id)) {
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
        self.open = Some(request.clone());
        self.is_answered = false;

        let agent = request.child_session_id.as_ref().map(|id| format!(", for the agent {id},"));
        let agent = agent.unwrap_or_default();
        terminal::note(match request.widens {
            true => format!("a command{agent} wants more than its sandbox allows:"),
            false => format!("{}{agent} wants to run:", request.name),
        });
        for (key, value) in &request.input {
            let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            terminal::note(format!(
                "  {}: {}",
                terminal::one_line(key, 80),
                text.replace('\r', "\\r").replace('\n', "\n    | ")
            ));
        }
        if let Some(path) = &request.path {
            terminal::note(terminal::field("which is", &path.display().to_string()));
        }
        if let Some(bytes) = request.replaces_bytes {
            terminal::note(terminal::field("replacing", &format!("a file of {bytes} bytes")));
        }
        if let Some(reason) = &request.reason {
            terminal::note(terminal::field("asked by", reason));
        }
        if let Some(project) = &request.project {
            terminal::note(terminal::field("project", &project.display().to_string()));
        }
        if request.widens {
            let project = if request.project.is_some() { " for the [p]roject," } else { "" };
            return write!(io::stderr(), "Allow? [y]es, for this [s]ession,{project} [N]o: ");
        }
        let always = if ["shell", "process"].contains(&&*request.name) {
            "this command"
        } else {
            &request.name
        };
        write!(io::stderr(), "Allow? [y]es, [a]lways {always} in this session, [N]o: ")
    }
}

/// Who settled the request, if this event does.
fn settled_by<'a>(event: &'a Event, id: &str) -> Option<&'a str> {
    match &event.kind {
        EventKind::ApprovalAnswered { approval_id, decided_by, .. } if approval_id == id => {
            Some(decided_by)
        }
        // An ending that could not be stored comes with no answer before it.
        EventKind::TurnFinished(_) if event.seq.is_none() => Some("turn_ended"),
        _ => None,
    }
}
