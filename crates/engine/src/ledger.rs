//! What a turn's stored events leave open. A cancel, a failure and a crash all end a turn from
//! here, so each tool call gets exactly one result however the turn stopped.

use turnhouse_protocol::{
    Block, ChildTurn, Content, Ending, EventKind, Role, TurnStatus, Usage, api::Decision,
    extension::ToolOutput,
};

use crate::halt::Halt;

/// The last events of a turn, and its ending. They are stored together.
pub struct Closing {
    pub events: Vec<EventKind>,
    pub ending: Ending,
}

/// Follows a turn's stored events, and keeps its totals and what it still owes: results for calls,
/// answers to approvals, and the endings of child turns.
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
            EventKind::ToolUsage { usage, .. } => self.add(Some(*usage), None, None),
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
            // It may have been the start of any of them.
            EventKind::Damaged { .. } => self.calls.iter_mut().for_each(|call| call.started = true),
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

    /// The child turns that have started and not finished. Only a crash leaves any.
    pub fn open_children(&self) -> Vec<ChildTurn> {
        self.open_children.clone()
    }

    /// Settles all that is still owed.
    pub fn close(mut self, outcome: Result<(), Halt>) -> Closing {
        let unanswered = self.calls.iter().filter(|call| call.result.is_none());
        let withdrawn = self
            .open_approvals
            .iter()
            .map(|id| EventKind::approval_answered(id, Decision::Deny, "turn_ended", None));
        let mut events: Vec<_> = withdrawn.chain(unanswered.map(OpenCall::abandoned)).collect();
        events.iter().for_each(|event| self.observe(event));
        events.extend(self.results(&[]));
        self.ending.status = match outcome {
            Ok(()) => TurnStatus::Completed,
            Err(Halt::Canceled) => TurnStatus::Canceled,
            Err(Halt::Failed(error)) => {
                self.ending.error = Some(error);
                TurnStatus::Failed
            }
        };
        Closing { events, ending: self.ending }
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
        if !self.started {
            return did_not_run(&self.id);
        }
        let text = "The turn ended while this call was running, so its outcome is unknown.";
        EventKind::tool_finished(&self.id, ToolOutput::error(text))
    }
}

pub(crate) fn did_not_run(call_id: &str) -> EventKind {
    let text = "The turn ended before this call, so it did not run.";
    EventKind::tool_finished(call_id, ToolOutput::error(text))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::tests::outline;

    fn ledger(events: Value) -> Ledger {
        let mut ledger = Ledger::default();
        let events: Vec<EventKind> = serde_json::from_value(events).unwrap();
        events.iter().for_each(|event| ledger.observe(event));
        ledger
    }

    fn reply_with_calls(ids: &[&str]) -> Value {
        let call = |id| json!({"type": "tool_use", "id": id, "name": "look", "input": {}});
        let content: Vec<_> = ids.iter().map(call).collect();
        json!({"type": "message", "role": "assistant", "content": content})
    }

    /// The events that close the turn, a line each.
    fn owed(events: Value) -> Vec<String> {
        let describe = |event: &EventKind| match event {
            EventKind::Message { message, .. } => outline(message),
            EventKind::ToolFinished { call_id, .. } => format!("finished {call_id}"),
            EventKind::ApprovalAnswered { approval_id, decided_by, .. } => {
                format!("{approval_id} by {decided_by}")
            }
            other => panic!("{other:?}"),
        };
        ledger(events).close(Err(Halt::Canceled)).events.iter().map(describe).collect()
    }

    #[test]
    fn closing_gives_each_call_one_result_in_the_order_of_the_calls() {
        let started = |id| EventKind::tool_started(id, "look");
        let finished = |id: &str| EventKind::tool_finished(id, ToolOutput::new(id));
        let unknown =
            "error(The turn ended while this call was running, so its outcome is unknown.)";
        let not_run = "error(The turn ended before this call, so it did not run.)";
        let reply = reply_with_calls(&["a", "b"]);
        let results = EventKind::user_message("stands for the results".into());
        let rows = [
            (json!([]), vec![]),
            (
                json!([reply, started("a")]),
                vec![
                    "finished a".into(),
                    "finished b".into(),
                    format!("user: {unknown} + {not_run}"),
                ],
            ),
            (
                json!([reply, started("a"), started("b"), finished("b")]),
                vec!["finished a".into(), format!("user: {unknown} + result(b)")],
            ),
            (
                json!([reply, finished("b"), finished("a")]),
                vec!["user: result(a) + result(b)".into()],
            ),
            (json!([reply, finished("a"), finished("b"), results]), vec![]),
        ];
        for (events, expected) in rows {
            assert_eq!(owed(events), expected);
        }
    }

    #[test]
    fn closing_withdraws_only_the_requests_that_have_no_answer() {
        let asked = |id: &str| {
            let mut request = turnhouse_protocol::ApprovalRequest::default();
            request.approval_id = id.to_owned();
            EventKind::ApprovalRequested(request)
        };
        let answered = EventKind::approval_answered("1", Decision::Allow, "user", None);
        assert_eq!(owed(json!([asked("1"), asked("2"), answered])), ["2 by turn_ended"]);
    }

    #[test]
    fn all_usage_is_added_up_and_two_currencies_never_are() {
        let usage =
            |tokens: u64| serde_json::from_value::<Usage>(json!({"input_tokens": tokens})).unwrap();
        let reply = |tokens, cost: f64, currency: &str| {
            json!({
                "type": "message", "role": "assistant", "content": "hi",
                "usage": usage(tokens), "cost": cost, "currency": currency,
            })
        };
        let events = json!([
            reply(1, 0.5, "USD"),
            EventKind::reply_discarded("a:b:c".parse().unwrap(), usage(10), None),
            EventKind::tool_usage("a", usage(100)),
            reply(1000, 0.25, "USD"),
            reply(10_000, 7.0, "EUR"),
        ]);
        let Ending { usage, cost, currency, rounds, .. } = ledger(events).close(Ok(())).ending;
        assert_eq!(
            (usage.input_tokens, cost, currency.as_deref(), rounds),
            (11_111, Some(0.75), Some("USD"), 3)
        );
    }
}
