use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::UNIX_EPOCH,
};

use tokio::sync::oneshot;
use turnhouse_engine::{Closing, SessionId, TurnId};
use turnhouse_home::Durability;
use turnhouse_protocol::{Content, Event, EventKind, TurnStatus, api::SessionUpdate};
use turnhouse_store::{NewEvent, SessionRecord, Store, StoreError, Submission};

use super::message::Finished;
use crate::{error::SessionError, relay::Relay};

/// A session's event log. It numbers each event, stores it, and only then gives it to the relay.
pub(super) struct Log {
    store: Store,
    relay: Arc<Relay>,
    record: SessionRecord,
    arrival: Option<Arrival>,
    /// The turns whose `turn_queued` could not be stored, until they end. Nothing of them is stored.
    refused: HashMap<TurnId, StoreError>,
    /// The last events of turns that ended while the store could not be written, oldest first.
    /// Nothing else is stored before them.
    owed: VecDeque<(TurnId, Vec<EventKind>)>,
    /// Stored since they were last taken.
    news: Vec<Event>,
}

/// A turn that is not accepted yet. Its `turn_queued` goes with its first step, so that the two share
/// a sync, unless something else has to be stored first.
pub(super) struct Arrival {
    pub(super) turn_id: TurnId,
    pub(super) prompt: Content,
    pub(super) submission: Submission,
    pub(super) accepted: oneshot::Sender<Result<(), StoreError>>,
}

impl Log {
    /// None if there is no such session.
    pub(super) async fn open(
        store: &Store,
        id: &SessionId,
        relay: &Arc<Relay>,
    ) -> Result<Option<Self>, StoreError> {
        Ok(store.session(id).await?.map(|record| Self {
            store: store.clone(),
            relay: relay.clone(),
            record,
            arrival: None,
            refused: HashMap::new(),
            owed: VecDeque::new(),
            news: Vec::new(),
        }))
    }

    pub(super) fn record(&self) -> &SessionRecord {
        &self.record
    }

    /// Stores what a client has changed of the session itself, and gives the result.
    pub(super) async fn update(
        &mut self,
        asked: SessionUpdate,
    ) -> Result<SessionRecord, SessionError> {
        let mut record = self.record.clone();
        if record.settings.cwd.is_none() {
            return Err(SessionError::DamagedSettings);
        }
        if asked.approval.is_some_and(|mode| !record.settings.change_approval(mode)) {
            return Err(SessionError::StaysReadOnly);
        }
        record.title = asked.title.unwrap_or(record.title);
        record.settings.metadata = asked.metadata.or(record.settings.metadata);
        self.store.update_session(&record).await?;
        self.record = record.clone();
        Ok(record)
    }

    pub(super) fn take_news(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.news)
    }

    /// The turn before it must have been [accepted](Self::accept).
    pub(super) fn arrive(&mut self, arrival: Arrival) {
        self.arrival = Some(arrival);
    }

    /// Stores the turn that has arrived, if there is one. Its client is told if that fails.
    pub(super) async fn accept(&mut self) {
        if let Some(turn_id) = self.arrival.as_ref().map(|arrival| arrival.turn_id.clone()) {
            let _ = self.append_with_arrival(&turn_id, Vec::new(), Durability::Synced).await;
        }
    }

    /// Stores all of the events or none. A live one is only shown, in its place among them.
    pub(super) async fn append(
        &mut self,
        turn_id: &TurnId,
        events: Vec<EventKind>,
        durability: Durability,
    ) -> Result<(), StoreError> {
        if self.arrival.as_ref().is_some_and(|arrival| arrival.turn_id != *turn_id) {
            self.accept().await;
        }
        match self.refused.get(turn_id) {
            Some(error) => Err(error.clone()),
            None => self.append_with_arrival(turn_id, events, durability).await,
        }
    }

    /// Stores a turn's last step and ends it. This fails, and the turn is still open, if that step
    /// cannot be stored. If the ending cannot be stored even alone, the turn has failed, subscribers
    /// are told so with no `seq`, and the log owes the events.
    pub(super) async fn finish(
        &mut self,
        turn_id: &TurnId,
        mut last_step: Vec<EventKind>,
        Closing { mut events, mut ending }: Closing,
    ) -> Result<Finished, StoreError> {
        let has_last_step = last_step.iter().any(|event| event.class().is_stored);
        last_step.extend(events.iter().cloned().chain([EventKind::TurnFinished(ending.clone())]));
        let stored = self.append(turn_id, last_step, Durability::Synced).await;
        let was_refused = self.refused.remove(turn_id).is_some();
        let error = match stored {
            Err(error) if !was_refused && has_last_step => return Err(error),
            Err(error) if !was_refused => error,
            _ => return Ok(Finished { ending, is_owed: false }),
        };
        tracing::error!(turn = &**turn_id, %error, "cannot store the turn's ending");
        if ending.status == TurnStatus::Completed {
            ending.status = TurnStatus::Failed;
            ending.error = Some(error.into());
        }
        events.push(EventKind::TurnFinished(ending.clone()));
        self.owed.push_back((turn_id.clone(), events));
        self.relay.show(turn_id, EventKind::TurnFinished(ending.clone()));
        Ok(Finished { ending, is_owed: true })
    }

    /// Writes what is owed.
    pub(super) async fn settle(&mut self) -> Result<(), StoreError> {
        while let Some((turn_id, events)) = self.owed.front().cloned() {
            self.write(&turn_id, events, &Submission::default(), Durability::Synced).await?;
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

    async fn append_with_arrival(
        &mut self,
        turn_id: &TurnId,
        mut events: Vec<EventKind>,
        durability: Durability,
    ) -> Result<(), StoreError> {
        let (submission, accepted) = match self.arrival.take() {
            Some(Arrival { prompt, submission, accepted, .. }) => {
                events.insert(0, EventKind::turn_queued(prompt));
                (submission, Some(accepted))
            }
            None => (Submission::default(), None),
        };
        let stored = match self.settle().await {
            Ok(()) => self.write(turn_id, events, &submission, durability).await,
            failed => failed,
        };
        if let Some(accepted) = accepted {
            self.refused.extend(stored.clone().err().map(|error| (turn_id.clone(), error)));
            let _ = accepted.send(stored.clone());
        }
        stored
    }

    async fn write(
        &mut self,
        turn_id: &TurnId,
        kinds: Vec<EventKind>,
        submission: &Submission,
        durability: Durability,
    ) -> Result<(), StoreError> {
        let mut seq = self.record.last_seq;
        let number = |kind: EventKind| {
            if kind.class().is_stored {
                seq += 1;
                stamped(&self.record.id, turn_id, seq, kind)
            } else {
                Event::new(&self.record.id, turn_id, None, kind)
            }
        };
        let events: Vec<_> = kinds.into_iter().map(number).collect();
        let stored = events.iter().filter(|event| event.seq.is_some());
        let encoded: Arc<[_]> =
            stored.map(|event| NewEvent::new(event, submission)).collect::<Result<_, _>>()?;
        self.store.append(encoded.clone(), durability).await?;

        let mut encoded = encoded.iter();
        for event in events {
            match event.seq.and_then(|_| encoded.next()) {
                Some(new) => {
                    new.apply_to(&mut self.record);
                    self.relay.publish(turn_id, &event.kind, new.stored());
                    self.news.push(event);
                }
                None => self.relay.show(turn_id, event.kind),
            }
        }
        Ok(())
    }
}

/// An event that is about to be stored.
pub(crate) fn stamped(session_id: &str, turn_id: &str, seq: u64, kind: EventKind) -> Event {
    let mut event = Event::new(session_id, turn_id, Some(seq), kind);
    event.at_ms = UNIX_EPOCH.elapsed().ok().and_then(|time| time.as_millis().try_into().ok());
    event
}
