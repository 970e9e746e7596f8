//! A session's turns that have not ended, and the prompts that wait to steer them.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use turnhouse_engine::{TurnId, json_bytes};
use turnhouse_protocol::Content;

use super::message::NewTurn;
use crate::{config::SessionLimits, error::SessionError};

const WAITING_BYTES: usize = 128 * 1024 * 1024;

/// Bounds the memory that waiting prompts take, in all sessions together.
pub(super) struct WaitingRoom(Arc<Semaphore>);

/// A permit for each byte of a prompt.
pub(super) type Room = OwnedSemaphorePermit;

impl Default for WaitingRoom {
    fn default() -> Self {
        Self(Semaphore::new(WAITING_BYTES).into())
    }
}

impl WaitingRoom {
    fn take(&self, prompt: &Content) -> Result<Room, SessionError> {
        let bytes = json_bytes(prompt).min(WAITING_BYTES);
        let room = self.0.clone().try_acquire_many_owned(bytes as u32);
        room.map_err(|_| SessionError::Busy("large prompts waiting their turn"))
    }
}

/// The first turn runs, and the others wait. Room is taken before a prompt is stored, and the prompt
/// is pushed after, so that the log never has one that was refused.
pub(super) struct TurnQueue {
    turns: Vec<QueuedTurn>,
    /// Their ids, for handles to watch.
    published: watch::Sender<Vec<TurnId>>,
}

struct QueuedTurn {
    id: TurnId,
    /// The prompts that it has not taken yet. None if it cannot be steered, or no longer.
    steering: Option<Vec<(Content, Room)>>,
    _room: Option<Room>,
}

impl TurnQueue {
    pub(super) fn new(published: watch::Sender<Vec<TurnId>>) -> Self {
        Self { turns: Vec::new(), published }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.turns.is_empty()
    }

    /// None for a turn that will not wait.
    pub(super) fn room_for_turn(
        &self,
        turn: &NewTurn,
        waiting_room: &WaitingRoom,
        limits: SessionLimits,
    ) -> Result<Option<Room>, SessionError> {
        if self.turns.len() > limits.max_queued_turns {
            return Err(SessionError::Busy("queued turns in this session"));
        }
        (turn.is_delayed || !self.is_empty()).then(|| waiting_room.take(&turn.prompt)).transpose()
    }

    pub(super) fn push(&mut self, id: TurnId, can_be_steered: bool, room: Option<Room>) {
        self.turns.push(QueuedTurn { id, steering: can_be_steered.then(Vec::new), _room: room });
        self.publish();
    }

    pub(super) fn remove(&mut self, id: &TurnId) {
        self.turns.retain(|turn| turn.id != *id);
        self.publish();
    }

    pub(super) fn room_for_steering(
        &mut self,
        id: &TurnId,
        prompt: &Content,
        waiting_room: &WaitingRoom,
        limits: SessionLimits,
    ) -> Result<Room, SessionError> {
        let waiting = self.steering(id).ok_or(SessionError::TurnEnded)?;
        let room = waiting_room.take(prompt)?;
        let is_full = waiting.len() >= limits.max_queued_turns.max(1);
        // They may all have to go in one message.
        let bytes: usize = waiting.iter().map(|(_, room)| room.num_permits()).sum();
        let is_too_large = bytes > 0 && bytes + room.num_permits() > limits.max_frame_bytes / 2;
        if is_full || is_too_large {
            return Err(SessionError::Busy("steering prompts waiting for this turn"));
        }
        Ok(room)
    }

    pub(super) fn push_steering(&mut self, id: &TurnId, prompt: Content, room: Room) {
        if let Some(waiting) = self.steering(id) {
            waiting.push((prompt, room));
        }
    }

    pub(super) fn take_steering(&mut self, id: &TurnId, is_ending: bool) -> Vec<Content> {
        let Some(turn) = self.turn(id) else { return Vec::new() };
        let prompts = turn.steering.as_mut().map(std::mem::take).unwrap_or_default();
        if is_ending && prompts.is_empty() {
            turn.steering = None;
        }
        prompts.into_iter().map(|(prompt, _)| prompt).collect()
    }

    fn turn(&mut self, id: &TurnId) -> Option<&mut QueuedTurn> {
        self.turns.iter_mut().find(|turn| turn.id == *id)
    }

    fn steering(&mut self, id: &TurnId) -> Option<&mut Vec<(Content, Room)>> {
        self.turn(id)?.steering.as_mut()
    }

    fn publish(&self) {
        self.published.send_replace(self.turns.iter().map(|turn| turn.id.clone()).collect());
    }
}
