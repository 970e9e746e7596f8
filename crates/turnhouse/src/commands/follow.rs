//! Following a turn that a command has started.

use console::Style;
use tokio::signal::unix::{Signal, SignalKind, signal};
use turnhouse_client::{Client, Error as ClientError};
use turnhouse_protocol::{
    Ending, Event, EventKind, Method, Role,
    api::{TurnCancel, TurnRef, TurnSteer},
};

use super::turn::TurnSession;
use crate::{
    failure::Failure,
    ui::{
        mentions, terminal,
        transcript::Transcript,
        watcher::{Happening, Watcher},
    },
};

/// A turn that the daemon has accepted, with a subscription that has all of its events.
pub(super) struct StartedTurn {
    pub(super) session_id: String,
    turn_id: String,
    client: Client,
    watcher: Watcher,
    interrupts: Signal,
    /// What the turn was steered with, and has not taken yet.
    steered: Vec<String>,
    /// Lines that are for after the turn.
    queued: Vec<String>,
}

/// What the user typed during a turn, and that turn did not get.
#[derive(Default)]
pub(super) struct TypedAhead {
    /// Whole lines, to be handled in order.
    pub(super) lines: Vec<String>,
    /// To be put back at the prompt.
    pub(super) draft: String,
}

impl StartedTurn {
    pub(super) async fn start(
        client: &Client,
        start: &impl Method<Output = TurnRef>,
        session: &TurnSession,
        transcript: Transcript,
    ) -> Result<Self, Failure> {
        let names_the_session = session.is_new && !transcript.json;
        let watcher = Watcher::new(client, &session.id, session.last_seq, transcript).await?;
        let interrupts = signal(SignalKind::interrupt())?;
        let turn_id = client.call(start).await?.turn_id;
        if names_the_session {
            terminal::note(format!("session {}", session.id));
        }
        let (session_id, client) = (session.id.clone(), client.clone());
        Ok(Self {
            session_id,
            turn_id,
            client,
            watcher,
            interrupts,
            steered: Vec::new(),
            queued: Vec::new(),
        })
    }

    /// Shows its events until it ends. Esc or the first Ctrl-C cancels the turn, and a second Ctrl-C stops
    /// waiting for that.
    pub(super) async fn follow(&mut self) -> Result<Ending, Failure> {
        // A chat's turn is not to go on where nobody can see it.
        let mut hangups = self
            .watcher
            .transcript
            .is_for_a_chat()
            .then(|| signal(SignalKind::hangup()))
            .transpose()?;
        let cancel = TurnCancel::new(&self.turn_id);
        let mut is_canceling = false;
        loop {
            let happening = tokio::select! {
                happening = self.watcher.next() => happening?,
                Some(()) = async { hangups.as_mut()?.recv().await } => {
                    self.client.call(&cancel).await?;
                    return Err(Failure::HungUp);
                }
                _ = self.interrupts.recv() => if is_canceling { return Err(Failure::Canceled) } else { Happening::Escape },
            };
            match happening {
                Happening::Escape => {
                    is_canceling = true;
                    self.client.call(&cancel).await?;
                }
                Happening::Line(line) if is_canceling => self.queued.push(line),
                Happening::Line(line) => self.steer(line).await?,
                Happening::Event(event) if event.turn_id != self.turn_id => {}
                Happening::Event(event) => {
                    if let Err(error) = self.watcher.show(&event).await {
                        self.client.call(&cancel).await?;
                        return Err(error.into());
                    }
                    self.note_what_is_taken(&event);
                    if let EventKind::TurnFinished(ending) = event.kind {
                        return Ok(ending);
                    }
                }
            }
        }
    }

    /// A steering prompt that the turn ended without goes back to the user, who may think again.
    pub(super) fn typed_ahead(mut self) -> TypedAhead {
        self.steered.push(std::mem::take(&mut self.watcher.draft));
        TypedAhead {
            draft: self.steered.join("\n").trim_end_matches('\n').to_owned(),
            lines: self.queued,
        }
    }

    /// A command waits for the turn's end, and so does a prompt that it can no longer take.
    async fn steer(&mut self, line: String) -> Result<(), Failure> {
        terminal::styled_note(&format!("» {line}"), Style::new().bold());
        let prompt = Some(&line)
            .filter(|line| !line.starts_with(['/', '!']))
            .and_then(|it| mentions::expand(it).ok());
        let Some(prompt) = prompt else {
            terminal::note("  (once the turn has ended)");
            self.queued.push(line);
            return Ok(());
        };
        match self.client.call(&TurnSteer::new(&self.turn_id, prompt)).await {
            Ok(_) => self.steered.push(line),
            Err(ClientError::Refused { .. }) => self.queued.push(line),
            Err(error) => {
                self.steered.push(line);
                return Err(error.into());
            }
        }
        Ok(())
    }

    fn note_what_is_taken(&mut self, event: &Event) {
        if let EventKind::Message { message, .. } = &event.kind
            && message.role == Role::User
            && !self.steered.is_empty()
        {
            let text = message.content.text();
            self.steered.retain(|line| !text.contains(line));
        }
    }
}
