//! A turn's place beneath the one that a client started.

use std::{
    collections::HashSet,
    sync::{Arc, atomic::AtomicUsize},
};

use parking_lot::Mutex;
use tokio::sync::watch;
use turnhouse_host::HeldSlot;
use turnhouse_telemetry::Parent;
use turnhouse_workspace::session::Consents;

use crate::{
    ids::{CallId, SessionId, TurnId},
    meter::Totals,
    requester::Requester,
};

#[derive(Clone)]
pub struct Lineage {
    pub family: Arc<Family>,
    /// 0 for a client's turn.
    pub depth: usize,
    /// The tool call that started this turn, if one did.
    pub parent_call_id: Option<CallId>,
    /// The sidecars' slots that are held by calls which wait for this turn.
    pub held: Vec<HeldSlot>,
    /// The stage of a task that this turn is a part of.
    pub stage: Option<&'static str>,
    /// The span of whatever started this turn.
    pub trace: Parent,
}

/// What a client's turn shares with all of its descendants, so that none gets around a limit or an
/// approval by starting another.
pub struct Family {
    pub root_session_id: SessionId,
    pub root_turn_id: TurnId,
    pub(crate) requester: Requester,
    /// How many descendants have been started.
    pub descendants: AtomicUsize,
    /// How many of their calls have been denied.
    pub(crate) denials: AtomicUsize,
    pub(crate) totals: Arc<Mutex<Totals>>,
    /// What the user has allowed for the whole of the root's session.
    pub(crate) allowed: watch::Sender<HashSet<String>>,
}

impl Family {
    pub fn consents(&self) -> Consents {
        self.allowed.subscribe()
    }
}

impl Lineage {
    pub(crate) fn root(
        session_id: SessionId,
        turn_id: TurnId,
        requester: Requester,
        allowed: HashSet<String>,
    ) -> Self {
        let trace = requester.trace.clone();
        let family = Family {
            root_session_id: session_id,
            root_turn_id: turn_id,
            requester,
            denials: AtomicUsize::new(0),
            descendants: AtomicUsize::new(0),
            totals: Arc::default(),
            allowed: watch::Sender::new(allowed),
        };
        Self {
            family: family.into(),
            depth: 0,
            parent_call_id: None,
            held: Vec::new(),
            stage: None,
            trace,
        }
    }
}
