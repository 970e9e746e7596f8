//! Following a turn that a command has started.

use tokio::signal::unix::{Signal, SignalKind, signal};
use turnhouse_client::Client;
use turnhouse_protocol::{
    EventKind, Method,
    api::{TurnCancel, TurnRef},
};

use super::turn::TurnSession;
use crate::{
    failure::Failure,
    ui::{
        approver::Approver,
        terminal,
        transcript::{self, Transcript},
    },
};

/// A turn that the daemon has accepted, with a subscription that has all of its events.
pub(super) struct StartedTurn {
    pub(super) session_id: String,
    turn_id: String,
    client: Client,
    events: Approver,
    interrupts: Signal,
}

impl StartedTurn {
    pub(super) async fn start(
        client: &Client,
        start: &impl Method<Output = TurnRef>,
        session: &TurnSession,
        json: bool,
    ) -> Result<Self, Failure> {
        let events = Approver::new(client, &session.id, session.last_seq, !json).await?;
        let interrupts = signal(SignalKind::interrupt())?;
        let turn_id = client.call(start).await?.turn_id;
        if session.is_new && !json {
            terminal::note(format!("session {}", session.id));
        }
        Ok(Self {
            session_id: session.id.clone(),
            turn_id,
            client: client.clone(),
            events,
            interrupts,
        })
    }

    /// Shows its events until it ends. The first Ctrl-C cancels the turn, and the second stops waiting
    /// for that.
    pub(super) async fn follow(self, mut transcript: Transcript) -> Result<(), Failure> {
        let Self { turn_id, client, mut events, mut interrupts, .. } = self;
        // A chat's turn is not to go on where nobody can see it.
        let mut hangups =
            transcript.is_for_a_chat.then(|| signal(SignalKind::hangup())).transpose()?;
        let cancel = TurnCancel::new(&turn_id);
        let mut is_canceling = false;
        loop {
            let event = tokio::select! {
                event = events.next() => event?,
                Some(()) = async { hangups.as_mut()?.recv().await } => {
                    client.call(&cancel).await?;
                    return Err(Failure::HungUp);
                }
                _ = interrupts.recv() => {
                    if is_canceling {
                        return Err(Failure::Canceled);
                    }
                    is_canceling = true;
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
}
