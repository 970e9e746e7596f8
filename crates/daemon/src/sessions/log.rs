//! A session's event log. One lock orders its writes, so subscribers see events in stored order.

use std::{collections::HashMap, sync::Arc, time::UNIX_EPOCH};

use tokio::sync::{MappedMutexGuard, Mutex, MutexGuard, OwnedSemaphorePermit, watch};
use turnhouse_protocol::{ApprovalRequest, Content, Ending, Event, EventKind, TurnStatus};
use turnhouse_store::{NewEvent, SessionRecord, Store, StoreError};

use super::{Open, approvals::Approvers, relay::Relay};
use crate::{api::ApiError, config::Daemon};

pub(super) struct Session {
    pub(super) id: String,
    pub(super) store: Store,
    pub(super) relay: Relay,
    /// The turn that is running, then those that are queued.
    pub(super) line: watch::Sender<Vec<String>>,
    pub(super) approvers: Approvers,
    state: Mutex<Option<State>>,
    open: Arc<Open>,
}

struct State {
    record: SessionRecord,
    /// The last events of turns that ended while the store could not be written.
    owed: Vec<(String, Vec<EventKind>)>,
    /// For each turn that can still be steered, the prompts that it has not taken yet.
    steering: HashMap<String, Vec<(Content, OwnedSemaphorePermit)>>,
    /// Each request that has no answer yet: its `seq`, its turn, and itself.
    unanswered: Vec<(u64, String, ApprovalRequest)>,
}

pub(super) struct Log<'a> {
    session: &'a Session,
    state: MappedMutexGuard<'a, State>,
}

impl Session {
    pub(super) fn new(id: &str, store: Store, relay_bytes: usize, open: Arc<Open>) -> Arc<Self> {
        let (relay, line) = (Relay::new(relay_bytes), watch::Sender::default());
        Arc::new(Self {
            id: id.to_owned(),
            store,
            relay,
            line,
            approvers: Approvers::default(),
            state: Mutex::default(),
            open,
        })
    }

    pub(super) async fn lock(&self) -> Result<Log<'_>, ApiError> {
        let state = MutexGuard::try_map(self.load().await?, Option::as_mut);
        Ok(Log { session: self, state: state.map_err(|_| ApiError::NoSession)? })
    }

    pub(super) fn is_active(&self) -> bool {
        !self.line.borrow().is_empty()
    }

    /// All of `family` or none. It has each child before its parent, and is locked from the top.
    pub(super) async fn delete(store: &Store, family: &[Arc<Self>]) -> Result<(), ApiError> {
        let mut states = Vec::new();
        for session in family.iter().rev() {
            let state = session.load().await?;
            state.as_ref().ok_or(ApiError::NoSession)?;
            if session.is_active() {
                return Err(ApiError::SessionActive);
            }
            states.push(state);
        }
        store.delete_sessions(family.iter().map(|session| session.id.clone()).collect()).await?;
        states.iter_mut().for_each(|state| **state = None);
        family.iter().for_each(|session| session.relay.close());
        Ok(())
    }

    async fn load(&self) -> Result<MutexGuard<'_, Option<State>>, StoreError> {
        let mut state = self.state.lock().await;
        if state.is_none() {
            *state = self.store.session(&self.id).await?.map(|record| State {
                record,
                owed: Vec::new(),
                steering: HashMap::new(),
                unanswered: Vec::new(),
            });
        }
        Ok(state)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let mut open = self.open.lock();
        // The id may have been opened anew since our count reached zero.
        if open.get(&self.id).is_some_and(|session| session.strong_count() == 0) {
            open.remove(&self.id);
        }
    }
}

impl Log<'_> {
    pub(super) fn record(&self) -> &SessionRecord {
        &self.state.record
    }

    pub(super) async fn append(
        &mut self,
        turn_id: &str,
        events: &[EventKind],
        key: Option<&str>,
    ) -> Result<(), StoreError> {
        self.settle().await?;
        self.write(turn_id, events, key).await
    }

    pub(super) fn line_up(&mut self, turn_id: &str, can_be_steered: bool) {
        self.state.steering.extend(can_be_steered.then(|| (turn_id.to_owned(), Vec::new())));
        self.session.line.send_modify(|line| line.push(turn_id.to_owned()));
    }

    /// `room_for` gives a permit for each byte of the prompt.
    pub(super) async fn steer(
        &mut self,
        turn_id: &str,
        prompt: Content,
        room_for: impl FnOnce(&Content) -> Result<OwnedSemaphorePermit, ApiError>,
        limits: &Daemon,
    ) -> Result<(), ApiError> {
        let waiting = self.state.steering.get(turn_id).ok_or(ApiError::TurnEnded)?;
        let room = room_for(&prompt)?;
        // They may have to go in one message.
        let bytes =
            room.num_permits() + waiting.iter().map(|(_, room)| room.num_permits()).sum::<usize>();
        if waiting.len() >= limits.max_queued_turns.max(1)
            || !waiting.is_empty() && bytes > limits.max_frame_bytes.0 / 2
        {
            return Err(ApiError::Busy("steering prompts waiting for this turn"));
        }
        self.append(turn_id, &[EventKind::steered(prompt.clone())], None).await?;
        self.state.steering.entry(turn_id.to_owned()).or_default().push((prompt, room));
        Ok(())
    }

    pub(super) fn take_steering(&mut self, turn_id: &str, is_ending: bool) -> Vec<Content> {
        let prompts = self.state.steering.get_mut(turn_id).map(std::mem::take).unwrap_or_default();
        if is_ending && prompts.is_empty() {
            self.state.steering.remove(turn_id);
        }
        prompts.into_iter().map(|(prompt, _)| prompt).collect()
    }

    /// The unanswered requests that a replay after `after` would not bring.
    pub(super) fn unanswered(&self, after: u64) -> impl Iterator<Item = (&str, EventKind)> {
        let skipped = self.state.unanswered.iter().filter(move |(seq, ..)| *seq <= after);
        skipped.map(|(_, turn_id, request)| {
            (turn_id.as_str(), EventKind::ApprovalRequested(request.clone()))
        })
    }

    /// Ends a turn. If that cannot be stored, the turn has failed, subscribers are told so with no
    /// `seq`, and the log owes the events.
    pub(super) async fn finish(
        &mut self,
        turn_id: &str,
        mut events: Vec<EventKind>,
        mut ending: Ending,
    ) -> Ending {
        events.push(EventKind::TurnFinished(ending.clone()));
        if let Err(error) = self.append(turn_id, &events, None).await {
            tracing::error!(turn = turn_id, %error, "cannot store the turn's ending");
            if ending.status == TurnStatus::Completed {
                (ending.status, ending.error) = (TurnStatus::Failed, Some(error.into()));
            }
            events.pop();
            events.push(EventKind::TurnFinished(ending.clone()));
            self.state.owed.push((turn_id.to_owned(), events));
            self.session.relay.show(turn_id, EventKind::TurnFinished(ending.clone()));
        }
        self.state.steering.remove(turn_id);
        self.session.line.send_modify(|line| line.retain(|id| id != turn_id));
        ending
    }

    /// Writes what is owed.
    pub(super) async fn settle(&mut self) -> Result<(), StoreError> {
        while let Some((turn_id, events)) = self.state.owed.first().cloned() {
            self.write(&turn_id, &events, None).await?;
            self.state.owed.remove(0);
        }
        Ok(())
    }

    pub(super) fn owed_endings(&self) -> impl Iterator<Item = (&str, &EventKind)> {
        self.state
            .owed
            .iter()
            .filter_map(|(turn_id, events)| Some((turn_id.as_str(), events.last()?)))
    }

    async fn write(
        &mut self,
        turn_id: &str,
        events: &[EventKind],
        key: Option<&str>,
    ) -> Result<(), StoreError> {
        let Session { id, store, relay, .. } = self.session;
        let record = &mut self.state.record;
        let numbered = (record.last_seq + 1..).zip(events);
        let new = numbered.map(|(seq, kind)| {
            let mut event = Event::new(id, turn_id, Some(seq), kind.clone());
            event.at_ms =
                UNIX_EPOCH.elapsed().ok().and_then(|time| time.as_millis().try_into().ok());
            NewEvent::new(&event, key)
        });
        let stored = store.append(record, new.collect::<Result<_, _>>()?).await?;
        for (stored, event) in stored.iter().zip(events) {
            let unanswered = &mut self.state.unanswered;
            match event {
                EventKind::ApprovalRequested(request) => {
                    unanswered.push((stored.seq, turn_id.to_owned(), request.clone()))
                }
                EventKind::ApprovalAnswered { approval_id, .. } => {
                    unanswered.retain(|(.., request)| request.approval_id != *approval_id)
                }
                _ => {}
            }
            relay.publish(turn_id, stored);
        }
        Ok(())
    }
}
