//! Asking the user at the terminal whether a tool call may run.

use std::{
    collections::VecDeque,
    fs::File,
    io::{self, BufRead, BufReader, IsTerminal, Read, Write},
};

use rustix::termios::{QueueSelector, tcflush};
use tokio::sync::mpsc;
use turnhouse_client::{Client, Error as ClientError, Subscription};
use turnhouse_protocol::{
    ApprovalRequest, Event, EventKind,
    api::{ApprovalAnswer, Decision, SessionSubscribe},
};

use crate::{failure::Failure, terminal};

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

enum Keyboard {
    /// It is not read until there is a question, so that typing ahead still reaches the shell.
    Unread(Box<dyn Read + Send>),
    Lines(mpsc::Receiver<String>),
}

impl Watcher {
    /// It subscribes as an approver if `may_ask` and there is a terminal to ask on.
    pub(crate) async fn new(
        client: &Client,
        session_id: &str,
        after: u64,
        may_ask: bool,
    ) -> Result<Self, Failure> {
        let keyboard = (may_ask && io::stderr().is_terminal())
            .then(open_keyboard)
            .flatten()
            .map(Keyboard::Unread);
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
        while let (Some(id), Some(Keyboard::Lines(lines))) = (&self.open, &mut self.keyboard)
            && self.held.len() < MAX_HELD_EVENTS
        {
            let line = tokio::select! {
                event = self.events.next() => {
                    self.hold(event?);
                    continue;
                }
                line = lines.recv(), if !self.is_answered => line.unwrap_or_default(),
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
        let Some(keyboard) = self.keyboard.take() else { return Ok(()) };
        // What was typed before a question, a whole line or part of one, is no answer to it.
        let _ = tcflush(io::stderr(), QueueSelector::IFlush);
        let mut lines = match keyboard {
            Keyboard::Unread(input) => read_lines(input),
            Keyboard::Lines(lines) => lines,
        };
        while lines.try_recv().is_ok() {}
        self.is_answered = false;
        (self.keyboard, self.open) =
            (Some(Keyboard::Lines(lines)), Some(request.approval_id.clone()));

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

/// With a prompt piped in, the keyboard is still there.
fn open_keyboard() -> Option<Box<dyn Read + Send>> {
    if io::stdin().is_terminal() {
        Some(Box::new(io::stdin()))
    } else {
        Some(Box::new(File::open("/dev/tty").ok()?))
    }
}

fn read_lines(input: Box<dyn Read + Send>) -> mpsc::Receiver<String> {
    let (sender, lines) = mpsc::channel(64);
    std::thread::spawn(move || {
        BufReader::new(input)
            .lines()
            .map_while(Result::ok)
            .try_for_each(|line| sender.blocking_send(line))
    });
    lines
}
