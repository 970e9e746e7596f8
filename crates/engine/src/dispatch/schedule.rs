//! When each call of a round may run.
//!
//! Calls come forward in their order, and each starts once no earlier call conflicts with it. So any
//! two that overlap or change places are independent, and the outcome is that of running them one by
//! one. The calls that a tool makes are in order among themselves, and share the round's room with
//! all others.

use tokio::sync::watch;

use crate::tool::Footprint;

/// The calls of one round that have not ended.
pub(super) struct Schedule(watch::Sender<State>);

struct State {
    /// Those that have not ended, in their order.
    calls: Vec<Scheduled>,
    /// How many have been given out.
    tickets: usize,
    max_parallel: usize,
    /// How many may run at once beneath one call of the model's.
    max_nested: usize,
}

struct Scheduled {
    number: usize,
    /// The numbers of the calls above it, from the model's down to its parent.
    ancestors: Vec<usize>,
    /// What it has been cleared for, which holds back others from then on.
    claim: Option<Footprint>,
    /// What it waits for, once later calls may pass it. They keep clear of that.
    reservation: Option<Footprint>,
    has_started: bool,
}

/// Why a call cannot start yet.
#[derive(PartialEq)]
enum Obstacle {
    Conflict,
    NoRoom,
}

/// One call's place. Dropping it ends the call.
pub(super) struct Ticket<'a> {
    schedule: &'a Schedule,
    number: usize,
    ancestors: Vec<usize>,
}

impl Schedule {
    pub(super) fn new(max_parallel: usize, max_nested: usize) -> Self {
        Self(watch::Sender::new(State { calls: Vec::new(), tickets: 0, max_parallel, max_nested }))
    }

    pub(super) fn ticket(&self, parent: Option<&Ticket<'_>>) -> Ticket<'_> {
        let lineage = |parent: &Ticket<'_>| [&parent.ancestors[..], &[parent.number]].concat();
        let mut ticket = Ticket {
            schedule: self,
            number: 0,
            ancestors: parent.map(lineage).unwrap_or_default(),
        };
        self.0.send_modify(|state| {
            state.tickets += 1;
            ticket.number = state.tickets;
            let (number, ancestors) = (ticket.number, ticket.ancestors.clone());
            state.calls.push(Scheduled {
                number,
                ancestors,
                claim: None,
                reservation: None,
                has_started: false,
            });
        });
        ticket
    }
}

impl State {
    fn earlier_siblings(&self, ticket: &Ticket<'_>) -> impl Iterator<Item = &Scheduled> {
        let earlier = self.calls.iter().take_while(|call| call.number != ticket.number);
        earlier.filter(|call| call.ancestors == ticket.ancestors)
    }

    fn is_at_the_front(&self, ticket: &Ticket<'_>) -> bool {
        self.earlier_siblings(ticket).all(|call| {
            let is_under_way = call.has_started || call.reservation.is_some();
            is_under_way && !matches!(call.claim, Some(Footprint::Exclusive))
        })
    }

    /// Whether a call that waits will still have this footprint when it runs, so that later calls
    /// can tell if they are independent of it.
    fn is_settled(&self, wanted: &Footprint) -> bool {
        let mut others =
            self.calls.iter().flat_map(|call| call.claim.iter().chain(&call.reservation));
        match wanted {
            Footprint::Exclusive | Footprint::Turns => false,
            Footprint::Files { .. } => !others.any(Footprint::may_change_links),
            Footprint::Sidecar { .. } => true,
        }
    }

    fn obstacle(&self, ticket: &Ticket<'_>, wanted: &Footprint) -> Option<Obstacle> {
        let mut reserved = self.earlier_siblings(ticket).flat_map(|call| &call.reservation);
        if reserved.any(|reservation| reservation.conflicts_with(wanted)) {
            return Some(Obstacle::Conflict);
        }
        // Of the calls that have a claim: its siblings, those that are not waiting for children, and
        // those among them that are beneath the same call of the model's.
        let (mut siblings, mut active, mut nested) = (0, 0, 0);
        for other in &self.calls {
            let is_own = other.number == ticket.number || ticket.ancestors.contains(&other.number);
            let Some(claim) = other.claim.as_ref().filter(|_| !is_own) else { continue };
            let is_sibling = other.ancestors == ticket.ancestors;
            let is_waiting =
                self.calls.iter().any(|call| call.ancestors.last() == Some(&other.number));
            let holds = if is_waiting && !is_sibling {
                claim.holds_while_waiting(wanted)
            } else {
                claim.conflicts_with(wanted)
            };
            if holds {
                return Some(Obstacle::Conflict);
            }
            let is_in_tree =
                other.ancestors.first().is_some_and(|top| ticket.ancestors.contains(top));
            siblings += usize::from(is_sibling);
            active += usize::from(!is_waiting);
            nested += usize::from(!is_waiting && is_in_tree);
        }
        let has_room = siblings.max(active) < self.max_parallel && nested < self.max_nested;
        (!has_room).then_some(Obstacle::NoRoom)
    }

    fn call(&mut self, ticket: &Ticket<'_>) -> Option<&mut Scheduled> {
        self.calls.iter_mut().find(|call| call.number == ticket.number)
    }
}

impl Ticket<'_> {
    /// Waits until every earlier sibling has started or may be passed, and none runs that could
    /// change where a path leads.
    pub(super) async fn front(&self) {
        self.wait_for(|state| state.is_at_the_front(self)).await;
    }

    /// Waits until no earlier sibling is left to pass.
    pub(super) async fn earlier_ones_started(&self) {
        self.wait_for(|state| state.earlier_siblings(self).all(|call| call.has_started)).await;
    }

    /// Waits for room, and for the calls that conflict with this footprint, and then claims it.
    /// Later calls may pass meanwhile, if the input `is_final`. That is asked only on a conflict.
    pub(super) async fn clear(&self, footprint: &Footprint, is_final: impl Fn() -> bool) {
        let mut changes = self.schedule.0.subscribe();
        // Judged now, since the footprint is not worked out again while the call waits.
        let mut may_reserve = self.schedule.0.borrow().is_settled(footprint);
        while let Some(obstacle) = self.try_to_claim(footprint) {
            if obstacle == Obstacle::Conflict && std::mem::take(&mut may_reserve) && is_final() {
                self.update(|call| call.reservation = Some(footprint.clone()));
            }
            if changes.changed().await.is_err() {
                return;
            }
        }
    }

    fn try_to_claim(&self, footprint: &Footprint) -> Option<Obstacle> {
        let mut obstacle = None;
        self.schedule.0.send_if_modified(|state| {
            obstacle = state.obstacle(self, footprint);
            let is_clear = obstacle.is_none();
            let Some(call) = state.call(self).filter(|call| is_clear || !call.has_started) else {
                return false;
            };
            std::mem::replace(&mut call.claim, is_clear.then(|| footprint.clone())).is_some()
        });
        obstacle
    }

    /// Lets the next call come forward.
    pub(super) fn start(&self) {
        self.update(|call| {
            call.has_started = true;
            call.reservation = None;
        });
    }

    pub(super) async fn started(&self) {
        let is_started = |call: &Scheduled| call.number == self.number && call.has_started;
        self.wait_for(|state| state.calls.iter().any(is_started)).await;
    }

    /// Its place among all the round's calls, by when each was made.
    pub(super) fn number(&self) -> usize {
        self.number
    }

    pub(super) fn depth(&self) -> usize {
        self.ancestors.len()
    }

    fn update(&self, change: impl FnOnce(&mut Scheduled)) {
        self.schedule.0.send_modify(|state| _ = state.call(self).map(change));
    }

    async fn wait_for(&self, condition: impl FnMut(&State) -> bool) {
        // It fails only if the schedule is gone, which this ticket borrows.
        let _ = self.schedule.0.subscribe().wait_for(condition).await;
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.schedule.0.send_modify(|state| state.calls.retain(|call| call.number != self.number));
    }
}

#[cfg(test)]
mod tests;
