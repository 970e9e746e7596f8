//! The events of a turn's child agents, each of which has a session of its own.

use std::future::pending;

use futures_util::future::select_all;
use turnhouse_client::{Client, Subscription};
use turnhouse_protocol::{ChildTurn, Event, EventKind, api::SessionSubscribe};

/// Each takes a connection to the daemon.
const MAX_FOLLOWED: usize = 8;

/// They are only shown. So one that cannot be followed is left out, and its start and end still are.
#[derive(Default)]
pub(super) struct Children(Vec<Followed>);

struct Followed {
    turn_id: String,
    events: Subscription,
}

impl Children {
    pub(super) async fn follow(&mut self, client: &Client, child: &ChildTurn) {
        if self.0.len() < MAX_FOLLOWED
            && let Ok(events) =
                client.subscribe(&SessionSubscribe::new(&child.child_session_id, 0)).await
        {
            self.0.push(Followed { turn_id: child.child_turn_id.clone(), events });
        }
    }

    /// The next event of any of them. Cancel safe.
    pub(super) async fn next(&mut self) -> Event {
        while !self.0.is_empty() {
            let (event, at, _) = select_all(self.0.iter_mut().map(|it| Box::pin(it.next()))).await;
            match event {
                Some(event) => return event,
                None => drop(self.0.remove(at)),
            }
        }
        pending().await
    }

    /// The next that is left of a child which has ended.
    pub(super) async fn next_of(&mut self, child: &ChildTurn) -> Option<Event> {
        let at = self.0.iter().position(|it| it.turn_id == child.child_turn_id)?;
        let event = self.0[at].next().await;
        if event.is_none() {
            self.0.remove(at);
        }
        event
    }
}

impl Followed {
    /// None at the end of its turn.
    async fn next(&mut self) -> Option<Event> {
        loop {
            let event = self.events.next().await.ok()?;
            if event.turn_id == self.turn_id {
                return (!matches!(event.kind, EventKind::TurnFinished(_))).then_some(event);
            }
        }
    }
}
