//! A job's turn. Its events go from the daemon to the queue, and orders from the queue to the daemon.

use std::{collections::HashSet, convert::Infallible, future::pending, mem, time::Duration};

use tokio::time::{Instant, sleep, timeout, timeout_at};
use turnhouse_client::{Client, Error as ClientError, Subscription};
use turnhouse_protocol::{
    Ending, ErrorCode, Event, EventKind,
    api::{ApprovalAnswer, Decision, SessionSubscribe, TurnCancel, TurnRenew, TurnStart},
};

use super::{
    POLL, RETRY_AFTER,
    attempt::{Attempt, AttemptError},
    holding::LeaseState,
    session::Prepared,
};
use crate::{
    job::{Answer, Outcome},
    queue::{Progress, StoredEvent},
};

/// Events wait this long for others to be written with. So a short job takes one write for all of them.
const GATHERING: Duration = Duration::from_millis(100);
const BATCH_BYTES: usize = 1 << 20;

pub(super) struct Turn<'a> {
    attempt: &'a Attempt,
    /// Set while the turn may be running.
    running: Option<String>,
    /// The `seq` of the last event that was read.
    cursor: u64,
    /// What the queue has yet to be told.
    progress: Progress,
}

impl<'a> Turn<'a> {
    pub(super) fn new(attempt: &'a Attempt) -> Self {
        Self { attempt, running: None, cursor: 0, progress: Progress::default() }
    }

    /// As an approver that is never asked to widen the sandbox: a job has the one that its worker gives it.
    pub(super) async fn subscribe(
        &mut self,
        session: &Prepared,
    ) -> Result<Subscription, AttemptError> {
        self.cursor = self.cursor.max(session.last_seq);
        let mut subscribe = SessionSubscribe::new(&session.session_id, self.cursor);
        subscribe.approver = true;
        let subscribed = self.attempt.worker.link.client().await?.subscribe(&subscribe).await;
        subscribed.map_err(|error| AttemptError::Unable(error.to_string()))
    }

    pub(super) async fn run(
        &mut self,
        start: TurnStart,
        session: &Prepared,
        events: Subscription,
    ) -> Result<Outcome, AttemptError> {
        let turn_id = self.start(start).await?;
        self.running = Some(turn_id.clone());
        let ending = tokio::select! {
            never = relay_orders(self.attempt, &turn_id) => match never {},
            ending = self.relay_events(&turn_id, session, events) => ending?,
        };
        self.running = None;
        Ok(Outcome { ending, turn_id: Some(turn_id), ..Outcome::default() })
    }

    /// Stops the turn, if it may still be running.
    pub(super) async fn abandon(&mut self) {
        let Some(turn_id) = self.running.take() else { return };
        let stopped = async {
            self.attempt
                .worker
                .link
                .client()
                .await
                .ok()?
                .call(&TurnRenew::new(turn_id, 0))
                .await
                .ok()
        };
        let _ = timeout(POLL, stopped).await;
    }

    pub(super) fn into_progress(self) -> Progress {
        self.progress
    }

    async fn start(&self, mut start: TurnStart) -> Result<String, AttemptError> {
        let Attempt { worker, claim, holding } = self.attempt;
        // So that asking again starts no second turn.
        start.key = Some(format!("{}.{}", claim.lease.job_id, claim.lease.epoch));
        start.env = Some(worker.options.env.clone());
        loop {
            start.lease_until_ms = Some(holding.0.borrow().expiry.at_ms);
            match worker.link.client().await?.call(&start).await {
                Ok(turn) => return Ok(turn.turn_id),
                Err(ClientError::Stopping | ClientError::Disconnected)
                    if !worker.interrupted.is_cancelled() =>
                {
                    sleep(RETRY_AFTER).await;
                }
                Err(error) => return Err(AttemptError::of_daemon(error, ErrorCode::PolicyDenied)),
            }
        }
    }

    /// The last events stay in `progress`, to be written with the ending.
    async fn relay_events(
        &mut self,
        turn_id: &str,
        session: &Prepared,
        mut events: Subscription,
    ) -> Result<Ending, AttemptError> {
        let (mut due, mut bytes) = (None, 0);
        loop {
            let next = match due {
                Some(due) => timeout_at(due, events.next()).await.ok(),
                None => Some(events.next().await),
            };
            match next {
                Some(Ok(event)) => {
                    self.cursor = event.seq.unwrap_or(self.cursor);
                    if event.turn_id == turn_id {
                        bytes += self.keep(&event);
                        if let EventKind::TurnFinished(ending) = event.kind {
                            return Ok(ending);
                        }
                    }
                }
                // The next daemon ends the turn as interrupted, and says so in the same log.
                Some(Err(ClientError::Disconnected)) => {
                    sleep(RETRY_AFTER).await;
                    events = self.subscribe(session).await?;
                }
                Some(Err(error)) => return Err(AttemptError::Unable(error.to_string())),
                None => {}
            }
            if bytes > 0
                && (bytes >= BATCH_BYTES
                    || *due.get_or_insert_with(|| Instant::now() + GATHERING) <= Instant::now())
            {
                let events = mem::take(&mut self.progress.events);
                self.attempt
                    .report(Progress {
                        events,
                        asking: self.progress.asking.clone(),
                        ..Progress::default()
                    })
                    .await?;
                (due, bytes) = (None, 0);
            }
        }
    }

    /// Adds a stored event to the progress, and gives its size. Live ones, such as deltas, stay on this machine.
    fn keep(&mut self, event: &Event) -> usize {
        let (Some(seq), Ok(json)) = (event.seq, serde_json::to_string(event)) else { return 0 };
        match &event.kind {
            EventKind::ApprovalRequested(request) => {
                self.progress.asking.extend(
                    serde_json::to_string(request).map(|it| (request.approval_id.clone(), it)),
                );
            }
            EventKind::ApprovalAnswered { approval_id, .. } => {
                drop(self.progress.asking.remove(approval_id))
            }
            _ => {}
        }
        let bytes = json.len();
        self.progress.events.push(StoredEvent { seq, event: json });
        bytes
    }
}

/// Passes on each renewal, and the orders that came with it. What fails is tried again with the next.
async fn relay_orders(Attempt { worker, holding, .. }: &Attempt, turn_id: &str) -> Infallible {
    let (mut states, mut answered) = (holding.0.clone(), HashSet::new());
    loop {
        let (mut state, is_interrupted) =
            (states.borrow_and_update().clone(), worker.interrupted.is_cancelled());
        if is_interrupted {
            state.expiry.at_ms = 0;
        }
        if let Ok(client) = worker.link.client().await {
            give_orders(&client, turn_id, state, &mut answered).await;
        }
        tokio::select! {
            Ok(()) = states.changed() => {}
            () = worker.interrupted.cancelled(), if !is_interrupted => {}
            else => pending().await,
        }
    }
}

async fn give_orders(
    client: &Client,
    turn_id: &str,
    state: LeaseState,
    answered: &mut HashSet<String>,
) {
    let _ = client.call(&TurnRenew::new(turn_id, state.expiry.at_ms)).await;
    if state.is_canceled {
        let _ = client.call(&TurnCancel::new(turn_id)).await;
    }
    for (approval_id, answer) in state.answers {
        if answered.contains(&approval_id) {
            continue;
        }
        let Answer { allows, reason } =
            serde_json::from_str(&answer).unwrap_or(Answer { allows: false, reason: None });
        let mut answer = ApprovalAnswer::new(
            &approval_id,
            if allows { Decision::Allow } else { Decision::Deny },
        );
        answer.reason = reason;
        if let Ok(_) | Err(ClientError::Refused { .. }) = client.call(&answer).await {
            answered.insert(approval_id);
        }
    }
}
