//! Watching a session at the terminal: its events, its questions, and what the user types meanwhile.

use std::{collections::VecDeque, future::pending, io, mem, time::Duration};

use tokio::time::{Instant, sleep_until};
use turnhouse_client::{Client, Error as ClientError, Subscription};
use turnhouse_protocol::{
    ApprovalRequest, Event, EventKind,
    api::{SessionSubscribe, error_code},
};

use super::{
    children::Children,
    form::Form,
    keyboard::{Key, Keyboard, typed_lines},
    question, screen, terminal,
    transcript::Transcript,
};
use crate::failure::Failure;

const MAX_HELD_EVENTS: usize = 10_000;
const FRAME: Duration = Duration::from_millis(30);
const HINT: &str = "working: type to steer it, Esc stops it";

/// A session's events, with the terminal as an approver.
///
/// While a question is on the screen, it holds later events back and passes on the user's answer.
pub(crate) struct Watcher {
    client: Client,
    events: Subscription,
    children: Children,
    pub(crate) transcript: Transcript,
    keyboard: Option<Keyboard>,
    /// Whether the user can type all through the turn, as in a chat.
    is_steerable: bool,
    /// The line that they are typing for the turn.
    pub(crate) draft: String,
    open: Option<Question>,
    /// What other agents did or asked meanwhile, which must not be printed into the question.
    held: VecDeque<Event>,
    /// When the live area is next to be drawn.
    frame: Option<Instant>,
}

struct Question {
    request: ApprovalRequest,
    /// Set if it is a tool's own question, and no request for approval.
    form: Option<Form>,
    typed: String,
    /// The answer is on its way to the daemon.
    is_answered: bool,
}

pub(crate) enum Happening {
    Event(Box<Event>),
    /// A line that is no answer to a question.
    Line(String),
    Escape,
}

impl Watcher {
    /// It subscribes as an approver if there is a terminal to ask on, unless it prints JSON.
    pub(crate) async fn new(
        client: &Client,
        session_id: &str,
        after: u64,
        transcript: Transcript,
    ) -> Result<Self, Failure> {
        let mut keyboard = (!transcript.json).then(Keyboard::open).flatten();
        let mut params = SessionSubscribe::new(session_id, after);
        params.approver = keyboard.is_some();
        params.widen = params.approver;
        let is_steerable = transcript.is_typed_at();
        keyboard.iter_mut().filter(|_| is_steerable).for_each(Keyboard::listen);
        Ok(Self {
            client: client.clone(),
            events: client.subscribe(&params).await?,
            children: Children::default(),
            transcript,
            keyboard,
            is_steerable,
            draft: String::new(),
            open: None,
            held: VecDeque::new(),
            frame: Some(Instant::now()),
        })
    }

    /// Dropping the future loses no event.
    pub(crate) async fn next(&mut self) -> Result<Happening, Failure> {
        loop {
            if self.held.len() >= MAX_HELD_EVENTS {
                self.open = None;
            }
            if let Some(event) = self.held.pop_front_if(|_| self.open.is_none()) {
                return Ok(Happening::Event(event.into()));
            }
            let is_waiting = self.open.as_ref().is_some_and(|open| open.is_answered);
            let keyboard = self.keyboard.as_mut().filter(|it| it.is_listening() && !is_waiting);
            tokio::select! {
                biased;
                key = async { if let Some(it) = keyboard { it.key().await } else { pending().await } } => {
                    if let Some(happening) = self.press(key).await? {
                        return Ok(happening);
                    }
                }
                () = sleep_until(self.frame.unwrap_or_else(Instant::now)), if self.frame.is_some() => self.draw()?,
                event = self.children.next(), if self.open.is_none() => self.show_child_event(&event).await,
                event = self.events.next() => self.hold(event?),
            }
        }
    }

    /// Shows an event, and asks the user if it is a request that is still open.
    pub(crate) async fn show(&mut self, event: &Event) -> io::Result<()> {
        if let EventKind::ChildFinished(ending) = &event.kind {
            while let Some(event) = self.children.next_of(&ending.child).await {
                self.show_child_event(&event).await;
            }
        }
        self.transcript.show(event)?;
        self.follow_if_a_child(event).await;
        if let EventKind::ApprovalRequested(request) = &event.kind
            && !self.held.iter().any(|later| settled_by(later, &request.approval_id).is_some())
        {
            self.ask(request);
        }
        if let EventKind::TurnFinished(_) = event.kind {
            screen::erase();
        } else if screen::is_blank() {
            self.draw()?;
        } else {
            self.frame.get_or_insert_with(|| Instant::now() + FRAME);
        }
        Ok(())
    }

    async fn show_child_event(&mut self, event: &Event) {
        self.transcript.show_child_event(event);
        self.follow_if_a_child(event).await;
        self.frame.get_or_insert_with(|| Instant::now() + FRAME);
    }

    async fn follow_if_a_child(&mut self, event: &Event) {
        if let EventKind::ChildStarted(child) = &event.kind
            && self.transcript.shows_children()
        {
            self.children.follow(&self.client, child).await;
        }
    }

    /// A line that was begun before a question is finished first, so that none of it is taken for an answer.
    async fn press(&mut self, key: Key) -> Result<Option<Happening>, Failure> {
        let has_more = self.keyboard.as_ref().is_some_and(Keyboard::has_more);
        let open = self.open.as_mut().filter(|_| self.draft.is_empty());
        let mut happening = None;
        match (key, open) {
            (Key::Escape, _) => happening = Some(Happening::Escape),
            (Key::Enter | Key::End, Some(open)) => {
                if key == Key::End {
                    open.typed.clear();
                }
                self.draw()?;
                screen::keep();
                self.answer().await?;
            }
            (key, Some(open)) => key.edit(&mut open.typed),
            // After a hang-up it would come for ever.
            (Key::End, None) => {
                self.keyboard.iter_mut().filter(|it| it.is_gone()).for_each(Keyboard::release)
            }
            (Key::Enter, None) if has_more => self.draft.push('\n'),
            (Key::Enter, None) if self.draft.ends_with('\\') => {
                self.draft.pop();
                self.draft.push('\n');
            }
            (Key::Enter, None) => {
                let line = mem::take(&mut self.draft);
                happening = (!line.trim().is_empty()).then_some(Happening::Line(line));
            }
            (key, None) => key.edit(&mut self.draft),
        }
        if !has_more {
            self.frame = Some(Instant::now());
        }
        Ok(happening)
    }

    async fn answer(&mut self) -> Result<(), Failure> {
        let Some(open) = &mut self.open else { return Ok(()) };
        let typed = mem::take(&mut open.typed);
        let answer = match &mut open.form {
            Some(form) => form.take(&open.request.approval_id, &typed),
            None => question::answer(&open.request, &typed),
        };
        let Some(answer) = answer else {
            // A sentence is worth mending, and a mistyped word is not.
            open.typed = if open.form.is_none() && typed.trim().contains(' ') {
                typed
            } else {
                String::new()
            };
            return Ok(());
        };
        open.is_answered = true;
        match self.client.call(&answer).await {
            // Another approver was quicker.
            Ok(_) => {}
            Err(ClientError::Refused { code, .. }) if code == i64::from(error_code::NOT_FOUND) => {}
            Err(error @ ClientError::Refused { .. }) => {
                terminal::note(error);
                open.is_answered = false;
            }
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    fn hold(&mut self, event: Event) {
        if let Some(by) =
            self.open.as_ref().and_then(|it| settled_by(&event, &it.request.approval_id))
            && let Some(open) = self.open.take()
        {
            if !open.is_answered {
                terminal::note(match by {
                    "turn_ended" => "(not answered)".into(),
                    by => format!("(settled by {by})"),
                });
                self.draft += &open.typed;
            }
            self.keyboard.iter_mut().filter(|_| !self.is_steerable).for_each(Keyboard::release);
        }
        self.held.push_back(event);
    }

    fn ask(&mut self, request: &ApprovalRequest) {
        let Some(keyboard) = &mut self.keyboard else {
            let name = terminal::one_line(&request.name, 80);
            return terminal::note(format!(
                "{name} waits for approval in another client, such as the console"
            ));
        };
        // What was typed before a question is no answer to it.
        if self.is_steerable {
            keyboard.add_typed_ahead(&mut self.draft);
        } else {
            keyboard.listen();
            keyboard.discard();
            self.draft.clear();
        }
        let form = request.question.as_ref().map(|question| Form::show(&request.name, question));
        if form.is_none() {
            question::show(request);
            self.transcript.note_asked(request);
        }
        self.open = Some(Question {
            request: request.clone(),
            form,
            typed: String::new(),
            is_answered: false,
        });
    }

    fn draw(&mut self) -> io::Result<()> {
        self.frame = None;
        let mut lines = match &self.open {
            Some(open) if open.is_answered => Vec::new(),
            Some(Question { form: Some(form), typed, .. }) => typed_lines(&form.prompt(), typed),
            Some(open) => typed_lines(&question::prompt(&open.request), &open.typed),
            None => self.transcript.live()?,
        };
        if !self.draft.is_empty() {
            let prompt = if self.open.is_some() { "(finish this first) » " } else { "» " };
            lines.extend(typed_lines(prompt, &self.draft));
        } else if self.is_steerable && self.open.is_none() {
            lines.push(terminal::dim(HINT));
        }
        screen::draw(&lines);
        Ok(())
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        screen::erase();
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
