//! Turns that are not running, as the store has them: their results, and the endings of those that
//! were cut short.

use std::collections::HashMap;

use turnhouse_engine::{Closing, Halt, Ledger};
use turnhouse_home::Durability;
use turnhouse_protocol::{ChildEnding, Content, Ending, EventKind, TurnResult};
use turnhouse_store::{NewEvent, Store, StoreError, Submission, TurnState};

use super::request::TurnRequest;
use crate::{PAGE_BYTES, error::SessionError, session::stamped};

/// What is to become of the turns that the last daemon left open.
#[derive(Default)]
pub(super) struct OpenTurns {
    pub(super) interrupted: Vec<(TurnState, Closing)>,
    /// They never began, and can run now.
    pub(super) waiting: Vec<(TurnState, TurnRequest)>,
}

/// What a turn's stored events say of it.
#[derive(Default)]
struct Replayed {
    ledger: Ledger,
    /// Its prompt, if it has no event but its `turn_queued`.
    untouched: Option<Content>,
}

impl OpenTurns {
    /// Unless `may_resume`, all of them count as interrupted.
    pub(super) async fn find(store: &Store, may_resume: bool) -> Result<Self, StoreError> {
        let mut found = Self::default();
        let mut endings = HashMap::new();
        for turn in store.unfinished_turns().await? {
            let Replayed { ledger, untouched } = replay(store, &turn).await;
            let prompt = untouched.filter(|_| may_resume);
            if let Some(request) = prompt.and_then(|prompt| TurnRequest::from_stored(&turn, prompt))
            {
                found.waiting.push((turn, request));
                continue;
            }
            let closing = close(store, ledger, Halt::interrupted(), &endings).await;
            endings.insert(turn.id.clone(), closing.ending.clone());
            found.interrupted.push((turn, closing));
        }
        Ok(found)
    }

    /// Stores the endings of all that were interrupted, with one commit. No session may be open.
    pub(super) async fn store_endings(&self, store: &Store) -> Result<(), StoreError> {
        let mut all = Vec::new();
        for turns in self.interrupted.chunk_by(|(a, _), (b, _)| a.session_id == b.session_id) {
            let Some(mut session) = store.session(&turns[0].0.session_id).await? else { continue };
            for (turn, Closing { events, ending }) in turns {
                for kind in events.iter().cloned().chain([EventKind::TurnFinished(ending.clone())])
                {
                    let event = stamped(&session.id, &turn.id, session.last_seq + 1, kind);
                    let event = NewEvent::new(&event, &Submission::default())?;
                    event.apply_to(&mut session);
                    all.push(event);
                }
            }
        }
        if all.is_empty() { Ok(()) } else { store.append(all.into(), Durability::Synced).await }
    }
}

pub(super) async fn stored_result(
    store: &Store,
    turn_id: &str,
) -> Result<TurnResult, SessionError> {
    let turn = store.turn(turn_id).await?.ok_or(SessionError::NoTurn)?;
    let seq = turn.finished_seq.ok_or(SessionError::TurnUnfinished)?;
    let last = store.events(&turn.session_id, seq.saturating_sub(1), 0).await?.events.pop();
    match last.filter(|event| event.turn_id == turn.id).map(|event| event.kind) {
        Some(EventKind::TurnFinished(ending)) => {
            Ok(TurnResult::new(turn.session_id, turn.id, ending))
        }
        _ => Err(StoreError::Damaged.into()),
    }
}

/// The last events of a turn that cannot say what it owes, after a panic or a commit that failed.
pub(super) async fn close_as_stored(store: &Store, turn_id: &str, halt: Halt) -> Closing {
    let replayed = match store.turn(turn_id).await {
        Ok(Some(turn)) => replay(store, &turn).await,
        _ => Replayed::default(),
    };
    close(store, replayed.ledger, halt, &HashMap::new()).await
}

/// `unstored` has the endings of child turns that are not in the store yet.
async fn close(
    store: &Store,
    mut ledger: Ledger,
    halt: Halt,
    unstored: &HashMap<String, Ending>,
) -> Closing {
    let mut events = Vec::new();
    for child in ledger.open_children() {
        let ending = match unstored.get(&child.child_turn_id) {
            Some(ending) => Ok(ending.clone()),
            None => stored_result(store, &child.child_turn_id).await.map(|result| result.ending),
        };
        if let Ok(ending) = ending {
            let finished = EventKind::ChildFinished(ChildEnding::new(child, &ending));
            ledger.observe(&finished);
            events.push(finished);
        }
    }
    let closing = ledger.close(Err(halt));
    events.extend(closing.events);
    Closing { events, ending: closing.ending }
}

/// Events that cannot be read must not keep a turn from ending.
async fn replay(store: &Store, turn: &TurnState) -> Replayed {
    let mut replayed = Replayed::default();
    let mut next = Some(turn.queued_seq.saturating_sub(1));
    while let Some(after) = next {
        let Ok(page) = store.events(&turn.session_id, after, PAGE_BYTES).await else {
            replayed.observe(EventKind::damaged());
            break;
        };
        next = page.next;
        // A damaged event belongs to no turn, so it may have been this one's.
        let own =
            page.events.into_iter().filter(|it| it.turn_id == turn.id || it.turn_id.is_empty());
        own.for_each(|event| replayed.observe(event.kind));
    }
    replayed
}

impl Replayed {
    fn observe(&mut self, event: EventKind) {
        self.ledger.observe(&event);
        self.untouched = match event {
            EventKind::TurnQueued { prompt, .. } => Some(prompt),
            _ => None,
        };
    }
}
