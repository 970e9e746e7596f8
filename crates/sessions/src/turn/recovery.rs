//! What the store says of a turn that is not running.

use turnhouse_engine::{Closing, Halt, Ledger};
use turnhouse_protocol::{ChildEnding, EventKind, TurnResult};
use turnhouse_store::{Store, StoreError};

use crate::{PAGE_BYTES, error::SessionError};

pub(super) async fn stored_result(
    store: &Store,
    turn_id: &str,
) -> Result<TurnResult, SessionError> {
    let turn = store.turn(turn_id).await?.ok_or(SessionError::NoTurn)?;
    let seq = turn.finished_seq.ok_or(SessionError::TurnUnfinished)?;
    let stored = store.events(&turn.session_id, seq - 1, 0).await?;
    match stored.first().ok_or(SessionError::NoTurn)?.parse()?.kind {
        EventKind::TurnFinished(ending) => Ok(TurnResult::new(turn.session_id, turn.id, ending)),
        _ => Err(StoreError::Unreadable.into()),
    }
}

/// The last events of a turn that a crash or a panic cut short, from those that it had stored.
/// They all come after event `after`.
pub(super) async fn close_interrupted(
    store: &Store,
    session_id: &str,
    turn_id: &str,
    after: u64,
) -> Result<Closing, StoreError> {
    let mut ledger = replay(store, session_id, turn_id, after).await?;
    let mut events = Vec::new();
    for child in ledger.open_children() {
        if let Ok(result) = stored_result(store, &child.child_turn_id).await {
            let finished = EventKind::ChildFinished(ChildEnding::new(child, &result.ending));
            ledger.observe(&finished);
            events.push(finished);
        }
    }
    let closing = ledger.close(Err(Halt::interrupted()));
    events.extend(closing.events);
    Ok(Closing { events, ending: closing.ending })
}

async fn replay(
    store: &Store,
    session_id: &str,
    turn_id: &str,
    mut after: u64,
) -> Result<Ledger, StoreError> {
    let mut ledger = Ledger::default();
    loop {
        let page = store.events(session_id, after, PAGE_BYTES).await?;
        let Some(last) = page.last() else { return Ok(ledger) };
        after = last.seq;
        // One damaged event must not keep the daemon from starting.
        let events = page.iter().filter_map(|stored| stored.parse().ok());
        for event in events.filter(|event| event.turn_id == turn_id) {
            ledger.observe(&event.kind);
        }
    }
}
