//! What a turn's stored events leave open. A cancel, a failure and a crash all end a turn from
//! here, so each tool call gets exactly one result however the turn stopped.

use turnhouse_protocol::{
    Block, ChildTurn, Content, Ending, ErrorCode, EventKind, Role, TurnError, TurnStatus, Usage,
    api::Decision, extension::ToolOutput,
};

/// Why a turn stopped short.
#[derive(Clone, Debug)]
pub enum Halt {
    Canceled,
    Failed(TurnError),
}

impl Halt {
    pub fn interrupted() -> Self {
        let message = "the daemon stopped before the turn ended; the session can go on from here";
        Self::Failed(TurnError::new(ErrorCode::Interrupted, message))
    }
}

impl<E: Into<TurnError>> From<E> for Halt {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

#[derive(Default)]
pub struct Ledger {
    pub(crate) ending: Ending,
    /// The calls of the last reply, until the message with their results is stored.
    calls: Vec<OpenCall>,
    open_approvals: Vec<String>,
    open_children: Vec<ChildTurn>,
}

struct OpenCall {
    id: String,
    started: bool,
    result: Option<Block>,
}

impl Ledger {
    pub fn observe(&mut self, event: &EventKind) {
        match event {
            EventKind::Message { message, usage, cost, currency, .. } => {
                let open = |id: &String| OpenCall { id: id.clone(), started: false, result: None };
                self.calls = message.content.tool_uses().map(|call| open(&call.id)).collect();
                if message.role == Role::Assistant {
                    self.ending.text = message.content.text();
                    self.ending.rounds += 1;
                    self.add(*usage, *cost, currency.as_deref());
                }
            }
            EventKind::ReplyDiscarded { usage, cost, .. } => {
                let currency = cost.as_ref().and_then(|cost| cost.currency.as_deref());
                self.add(Some(*usage), cost.as_ref().map(|cost| cost.amount), currency);
            }
            EventKind::Compacted(compaction) => {
                self.add(compaction.usage, compaction.cost, compaction.currency.as_deref());
            }
            EventKind::ChildStarted(child) => self.open_children.push(child.clone()),
            EventKind::ChildFinished(ending) => {
                self.open_children.retain(|child| *child != ending.child);
                self.add(Some(ending.usage), ending.cost, ending.currency.as_deref());
            }
            EventKind::ToolStarted { call_id, .. } => {
                if let Some(call) = self.unanswered(call_id) {
                    call.started = true;
                }
            }
            EventKind::ToolFinished { call_id, content, is_error, .. } => {
                if let Some(call) = self.unanswered(call_id) {
                    call.result = Some(Block::tool_result(call_id, content.clone(), *is_error));
                }
            }
            EventKind::ApprovalRequested(request) => {
                self.open_approvals.push(request.approval_id.clone())
            }
            EventKind::ApprovalAnswered { approval_id, .. } => {
                self.open_approvals.retain(|id| id != approval_id)
            }
            _ => {}
        }
    }

    /// Only a crash leaves any.
    pub fn open_children(&self) -> Vec<ChildTurn> {
        self.open_children.clone()
    }

    /// The events that must be stored before the turn's ending, and the ending.
    pub fn close(mut self, outcome: Result<(), Halt>) -> (Vec<EventKind>, Ending) {
        let unanswered = self.calls.iter().filter(|call| call.result.is_none());
        let withdrawn = self
            .open_approvals
            .iter()
            .map(|id| EventKind::approval_answered(id, Decision::Deny, "turn_ended", None));
        let mut events: Vec<_> = withdrawn.chain(unanswered.map(OpenCall::abandoned)).collect();
        events.iter().for_each(|event| self.observe(event));
        events.extend(self.results(&[]));
        (self.ending.status, self.ending.error) = match outcome {
            Ok(()) => (TurnStatus::Completed, None),
            Err(Halt::Canceled) => (TurnStatus::Canceled, None),
            Err(Halt::Failed(error)) => (TurnStatus::Failed, Some(error)),
        };
        (events, self.ending)
    }

    fn add(&mut self, usage: Option<Usage>, cost: Option<f64>, currency: Option<&str>) {
        self.ending.usage += usage.unwrap_or_default();
        let Some(cost) = cost else { return };
        match &mut self.ending.cost {
            Some(sum) if self.ending.currency.as_deref() == currency => *sum += cost,
            // A child agent that began after the config's currency changed keeps its cost to itself.
            Some(_) => {}
            None => {
                self.ending.cost = Some(cost);
                self.ending.currency = currency.map(str::to_owned);
            }
        }
    }

    /// The message that answers the last reply's calls, in their order, and then has `prompts`.
    pub(crate) fn results(&self, prompts: &[Content]) -> Option<EventKind> {
        let results = self.calls.iter().filter_map(|call| call.result.clone());
        let blocks: Vec<_> =
            results.chain(prompts.iter().cloned().flat_map(Content::into_blocks)).collect();
        (!blocks.is_empty()).then(|| EventKind::user_message(blocks.into()))
    }

    fn unanswered(&mut self, id: &str) -> Option<&mut OpenCall> {
        self.calls.iter_mut().find(|call| call.id == id && call.result.is_none())
    }
}

impl OpenCall {
    fn abandoned(&self) -> EventKind {
        let text = if self.started {
            "The turn ended while this call was running, so its outcome is unknown."
        } else {
            "The turn ended before this call, so it did not run."
        };
        EventKind::tool_finished(&self.id, ToolOutput::error(text))
    }
}
