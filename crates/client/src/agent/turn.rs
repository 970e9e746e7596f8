//! Follows one turn, across lost connections.

use std::collections::VecDeque;

use turnhouse_protocol::{
    Ending, Event, EventKind, TurnStatus,
    api::{SessionGet, SessionSubscribe, TurnCancel, TurnStart, TurnWait},
};

use super::{Session, reply::Reply, requests::Requests};
use crate::{Client, Error, Subscription};

/// A turn that is under way. Dropping it stops its functions, and leaves the turn to the daemon.
pub struct Turn {
    session: Session,
    id: String,
    client: Client,
    events: Subscription,
    /// The `seq` of the last stored event that has been read.
    cursor: u64,
    /// The session's last `seq` when this subscribed. Requests up to there may be over already.
    past: u64,
    reply: Reply,
    requests: Requests,
    unread: VecDeque<Event>,
    ending: Option<Ending>,
}

impl Turn {
    /// It subscribes first, since a call is denied at once if no approver is there.
    pub(super) async fn start(session: &Session, params: &TurnStart) -> Result<Self, Error> {
        let client = session.agent.connected().await?;
        let now = last_seq(&client, session).await?;
        let mut turn = Self::subscribe(session, client, now, now).await?;
        turn.id = turn.client.call(params).await?.turn_id;
        Ok(turn)
    }

    pub(super) async fn join(session: &Session, id: String) -> Result<Self, Error> {
        let client = session.agent.connected().await?;
        let info = client.call(&only_info(session)).await?.info;
        // One that is not active has to have ended, or there would be nothing to wait for.
        if !info.active_turns.contains(&id)
            && client.call(&TurnWait::new(&id)).await?.session_id != info.session_id
        {
            let message = "that turn is of another session".into();
            return Err(Error::Refused { code: crate::NOT_FOUND, message });
        }
        let past = last_seq(&client, session).await?;
        Ok(Self { id, ..Self::subscribe(session, client, 0, past).await? })
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    /// Its next event, or None after `turn_finished`. A reply's deltas add up to its text, except that
    /// they are void after `retrying` or `reply_discarded`.
    pub async fn next(&mut self) -> Result<Option<Event>, Error> {
        while self.unread.is_empty() && self.ending.is_none() {
            match self.advance().await {
                Err(Error::Disconnected | Error::Connect { .. }) => self.reconnect().await?,
                advanced => advanced?,
            }
        }
        Ok(self.unread.pop_front())
    }

    /// Reads it to its end. A turn that does not complete is an [`Error::TurnFailed`].
    pub async fn result(mut self) -> Result<Ending, Error> {
        while self.next().await?.is_some() {}
        match self.ending.ok_or(Error::Disconnected)? {
            ending if ending.status == TurnStatus::Completed => Ok(ending),
            ending => Err(Error::TurnFailed(ending.into())),
        }
    }

    pub async fn cancel(&self) -> Result<(), Error> {
        self.client.call(&TurnCancel::new(&self.id)).await.map(drop)
    }

    async fn subscribe(
        session: &Session,
        client: Client,
        cursor: u64,
        past: u64,
    ) -> Result<Self, Error> {
        let events = events_after(&client, session, cursor).await?;
        Ok(Self {
            session: session.clone(),
            id: String::new(),
            client,
            events,
            cursor,
            past,
            reply: Reply::default(),
            requests: Requests::default(),
            unread: VecDeque::new(),
            ending: None,
        })
    }

    async fn reconnect(&mut self) -> Result<(), Error> {
        loop {
            self.client = self.client.reconnect().await?;
            match self.subscribe_again().await {
                // The new connection was lost too.
                Err(Error::Disconnected) => {}
                subscribed => return subscribed,
            }
        }
    }

    async fn subscribe_again(&mut self) -> Result<(), Error> {
        self.past = last_seq(&self.client, &self.session).await?;
        self.events = events_after(&self.client, &self.session, self.cursor).await?;
        Ok(())
    }

    async fn advance(&mut self) -> Result<(), Error> {
        self.requests.send(&self.client).await?;
        let event = tokio::select! {
            event = self.events.next() => event?,
            () = self.requests.answered() => return Ok(()),
        };
        let was_behind = self.cursor < self.past;
        self.cursor = event.seq.unwrap_or(self.cursor);
        if event.turn_id == self.id && (event.seq.is_some() || !was_behind) {
            self.take(event, was_behind);
        }
        // Now that it has caught up, a new subscription is sent the requests that still wait.
        if was_behind && self.cursor >= self.past && self.ending.is_none() {
            self.events = events_after(&self.client, &self.session, self.cursor).await?;
        }
        Ok(())
    }

    fn take(&mut self, event: Event, is_past: bool) {
        let is_request =
            matches!(event.kind, EventKind::ToolRequested { .. } | EventKind::ApprovalRequested(_));
        if !(is_request && is_past) {
            self.requests.follow(&event, &self.session.agent);
        }
        if let EventKind::TurnFinished(ending) = &event.kind {
            self.ending = Some(ending.clone());
        }
        // A request with no `seq` is one that is sent again.
        if is_request && event.seq.is_none() {
            return;
        }
        for kind in self.reply.filter(event.kind) {
            let is_live = matches!(kind, EventKind::TextDelta { .. });
            let mut each =
                Event::new(&event.session_id, &event.turn_id, event.seq.filter(|_| !is_live), kind);
            each.at_ms = each.seq.and(event.at_ms);
            self.unread.push_back(each);
        }
    }
}

async fn events_after(
    client: &Client,
    session: &Session,
    cursor: u64,
) -> Result<Subscription, Error> {
    let mut params = SessionSubscribe::new(&session.id, cursor);
    params.approver = session.agent.approver.is_some();
    client.subscribe(&params).await
}

async fn last_seq(client: &Client, session: &Session) -> Result<u64, Error> {
    Ok(client.call(&only_info(session)).await?.info.last_seq)
}

/// Asks for a page that is past every message.
fn only_info(session: &Session) -> SessionGet {
    let mut get = SessionGet::new(&session.id);
    get.after = Some(u64::from(u32::MAX));
    get
}
