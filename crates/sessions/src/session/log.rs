use std::{collections::VecDeque, sync::Arc, time::UNIX_EPOCH};

use turnhouse_engine::{Closing, SessionId, TurnId};
use turnhouse_protocol::{Event, EventKind, TurnStatus};
use turnhouse_store::{NewEvent, SessionRecord, Store, StoreError};

use super::message::Finished;
use crate::{error::SessionError, relay::Relay};

/// A session's event log. It numbers each event, stores it, and only then gives it to the relay.
pub(super) struct Log {
    store: Store,
    relay: Arc<Relay>,
    record: SessionRecord,
    /// The last events of turns that ended while the store could not be written, oldest first.
    /// Nothing else is stored before them.
    owed: VecDeque<(TurnId, Vec<EventKind>)>,
}

impl Log {
    /// None if there is no such session.
    pub(super) async fn open(
        store: &Store,
        id: &SessionId,
        relay: &Arc<Relay>,
    ) -> Result<Option<Self>, StoreError> {
        let Some(record) = store.session(id).await? else { return Ok(None) };
        Ok(Some(Self { store: store.clone(), relay: relay.clone(), record, owed: VecDeque::new() }))
    }

    pub(super) fn record(&self) -> &SessionRecord {
        &self.record
    }

    /// Gives the events as they were stored. `key` goes with a `turn_queued`.
    pub(super) async fn append(
        &mut self,
        turn_id: &TurnId,
        events: Vec<EventKind>,
        key: Option<&str>,
    ) -> Result<Vec<Event>, StoreError> {
        self.settle().await?;
        self.write(turn_id, events, key).await
    }

    /// Ends a turn. If that cannot be stored, the turn has failed, subscribers are told so with no
    /// `seq`, and the log owes the events.
    pub(super) async fn finish(&mut self, turn_id: &TurnId, closing: Closing) -> Finished {
        let Closing { mut events, mut ending } = closing;
        let all = [events.clone(), vec![EventKind::TurnFinished(ending.clone())]].concat();
        let Err(error) = self.append(turn_id, all, None).await else {
            return Finished { ending, is_stored: true };
        };
        tracing::error!(turn = &**turn_id, %error, "cannot store the turn's ending");
        if ending.status == TurnStatus::Completed {
            ending.status = TurnStatus::Failed;
            ending.error = Some(error.into());
        }
        events.push(EventKind::TurnFinished(ending.clone()));
        self.owed.push_back((turn_id.clone(), events));
        self.relay.show(turn_id, EventKind::TurnFinished(ending.clone()));
        Finished { ending, is_stored: false }
    }

    /// Writes what is owed.
    pub(super) async fn settle(&mut self) -> Result<(), StoreError> {
        while let Some((turn_id, events)) = self.owed.front().cloned() {
            self.write(&turn_id, events, None).await?;
            self.owed.pop_front();
        }
        Ok(())
    }

    /// The endings that a new subscriber would not find in the store.
    pub(super) fn owed_endings(&self) -> Vec<(TurnId, EventKind)> {
        let owed = self.owed.iter();
        owed.filter_map(|(turn_id, events)| Some((turn_id.clone(), events.last()?.clone())))
            .collect()
    }

    pub(super) async fn fork(
        &self,
        to: &SessionId,
        at: Option<&TurnId>,
    ) -> Result<(), SessionError> {
        let id = &self.record.id;
        let cut = match at {
            None => self.store.last_ending(id).await?.unwrap_or(0),
            Some(turn_id) => {
                let turn = self.store.turn(turn_id).await?.filter(|turn| turn.session_id == *id);
                turn.ok_or(SessionError::NoTurn)?
                    .finished_seq
                    .ok_or(SessionError::TurnUnfinished)?
            }
        };
        Ok(self.store.fork(id, to, cut).await?)
    }

    async fn write(
        &mut self,
        turn_id: &TurnId,
        kinds: Vec<EventKind>,
        key: Option<&str>,
    ) -> Result<Vec<Event>, StoreError> {
        let now_ms = UNIX_EPOCH.elapsed().ok().and_then(|time| time.as_millis().try_into().ok());
        let number = |(seq, kind)| {
            let mut event = Event::new(&self.record.id, turn_id, Some(seq), kind);
            event.at_ms = now_ms;
            event
        };
        let events: Vec<_> = (self.record.last_seq + 1..).zip(kinds).map(number).collect();
        let encoded =
            events.iter().map(|event| NewEvent::new(event, key)).collect::<Result<_, _>>()?;
        for stored in self.store.append(&mut self.record, encoded).await? {
            self.relay.publish(turn_id, &stored);
        }
        Ok(events)
    }
}
