//! The requests for approval that are waiting, and whether a session has anyone to answer them.

use std::{collections::HashMap, time::Instant};

use parking_lot::Mutex;
use tokio::sync::oneshot;
use turnhouse_engine::Answer;

use crate::api::ApiError;

#[derive(Default)]
pub(crate) struct Approvals(Mutex<HashMap<String, oneshot::Sender<Answer>>>);

impl Approvals {
    pub(super) fn open(&self, approval_id: &str) -> oneshot::Receiver<Answer> {
        let (sender, answer) = oneshot::channel();
        let mut waiting = self.0.lock();
        waiting.retain(|_, sender| !sender.is_closed());
        waiting.insert(approval_id.to_owned(), sender);
        answer
    }

    /// The first answer counts.
    pub(crate) fn answer(&self, approval_id: &str, answer: Answer) -> Result<(), ApiError> {
        self.0
            .lock()
            .remove(approval_id)
            .and_then(|sender| sender.send(answer).ok())
            .ok_or(ApiError::NoApproval)
    }
}

/// How many approvers are subscribed, and when one last left.
#[derive(Default)]
pub(super) struct Approvers(Mutex<(usize, Option<Instant>)>);

impl Approvers {
    pub(super) fn join(&self) {
        self.0.lock().0 += 1;
    }

    pub(super) fn leave(&self) {
        let (count, last_left) = &mut *self.0.lock();
        (*count, *last_left) = (*count - 1, Some(Instant::now()));
    }

    /// One who has left may only have lost the connection, and come back.
    pub(super) fn any_since(&self, since: Instant) -> bool {
        let (count, last_left) = *self.0.lock();
        count > 0 || last_left.is_some_and(|left| left >= since)
    }
}
