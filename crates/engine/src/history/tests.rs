use serde_json::{Value, json};
use turnhouse_protocol::{Ending, ErrorCode, TurnError};

use super::*;
use crate::tests::outline;

const MODEL: &str = "a:b:c";

fn event(json: Value) -> EventKind {
    serde_json::from_value(json).unwrap()
}

fn user(text: &str) -> EventKind {
    EventKind::user_message(text.into())
}

fn reply(content: Value) -> EventKind {
    event(json!({"type": "message", "role": "assistant", "content": content, "model": MODEL}))
}

fn says(text: &str) -> EventKind {
    reply(json!([{"type": "text", "text": text}]))
}

fn call(id: &str) -> EventKind {
    reply(json!([{"type": "tool_use", "id": id, "name": "look", "input": {}}]))
}

/// The result of a call, and then a prompt that steered the turn, if there is one.
fn result(id: &str, steered: Option<&str>) -> EventKind {
    let result = Block::tool_result(id, id.into(), false);
    let blocks: Vec<_> = [result].into_iter().chain(steered.map(Block::text)).collect();
    EventKind::user_message(blocks.into())
}

fn summary(kept: usize, pinned: Option<usize>) -> EventKind {
    let mut compaction = Compaction::default();
    compaction.summary = "SUMMARY".into();
    compaction.kept = kept;
    compaction.pinned = pinned;
    EventKind::Compacted(compaction)
}

fn failed(code: ErrorCode) -> EventKind {
    let mut ending = Ending::default();
    ending.error = Some(TurnError::new(code, "it failed"));
    EventKind::TurnFinished(ending)
}

/// The history of a first turn that went well, and then of these events in a second.
fn history(second_turn: Vec<EventKind>) -> History {
    let mut history = History::default();
    for (turn_id, events) in [("1", vec![user("hi"), says("hello")]), ("2", second_turn)] {
        events.into_iter().for_each(|event| history.observe(turn_id, event));
    }
    history
}

fn shown(history: &History, model: &str) -> String {
    let messages = history.for_model(Some(&model.parse().unwrap()));
    let lines: Vec<_> = messages.iter().map(|message| outline(message)).collect();
    let text = lines.join(" | ").replace('\n', " ");
    text.replace(SUMMARY_BEFORE, "before:").replace(SUMMARY_AFTER, "after:")
}

#[test]
fn a_failed_turn_keeps_only_what_may_be_sent_again() {
    use ErrorCode::{AuditUnavailable, Refused, Timeout, TrustUnreadable};
    let first = "user: hi | assistant: hello";
    let rows = [
        (vec![user("go"), failed(Timeout)], " | user: go"),
        (vec![user("go"), failed(TrustUnreadable)], ""),
        (vec![user("go"), call("a"), result("a", None), failed(Refused)], ""),
        (
            vec![user("go"), call("a"), result("a", Some("secret")), failed(AuditUnavailable)],
            " | user: go | assistant: call(a) | user: result(a)",
        ),
        (
            vec![user("go"), says("done"), user("secret"), failed(AuditUnavailable)],
            " | user: go | assistant: done",
        ),
        // A summary of a refused turn goes with it.
        (vec![user("go"), call("a"), result("a", None), summary(0, Some(3)), failed(Refused)], ""),
    ];
    for (events, rest) in rows {
        assert_eq!(shown(&history(events), MODEL), format!("{first}{rest}"));
    }
}

#[test]
fn a_summary_keeps_the_prompt_and_the_roles_alternate() {
    let rounds = || vec![user("go"), call("a"), result("a", None), call("b"), result("b", None)];
    let rows = [
        (vec![summary(0, None)], "user: before: SUMMARY"),
        (
            vec![user("go"), summary(1, None)],
            "user: before: SUMMARY | assistant: Understood. | user: go",
        ),
        (
            [rounds(), vec![summary(2, Some(5))]].concat(),
            "user: go + after: SUMMARY | assistant: call(b) | user: result(b)",
        ),
    ];
    for (events, expected) in rows {
        assert_eq!(shown(&history(events), MODEL), expected);
    }
}

#[test]
fn a_cut_never_parts_a_call_from_its_result() {
    let history =
        history(vec![user("go"), call("a"), result("a", None), call("b"), result("b", None)]);
    for count in 0..=history.entries.len() {
        let room: Size = history.entries.iter().rev().take(count).map(|entry| entry.size).sum();
        let Some(cut) = history.cut(room, room) else { continue };
        let first_kept = history.entries.get(history.entries.len() - cut.kept);
        assert!(first_kept.is_none_or(|entry| !entry.answers_calls()), "room for {count}");
    }
    let cut = history.cut(Size::default(), history.size()).unwrap();
    assert_eq!((cut.kept, cut.pinned), (2, Some(5)));
}

#[test]
fn thinking_goes_back_only_to_its_own_model_and_not_after_a_summary() {
    let thinking = json!({"type": "thinking", "thinking": "hm", "signature": "s"});
    let turn = vec![user("go"), reply(json!([thinking, {"type": "text", "text": "done"}]))];
    let thought = history(turn.clone());
    assert!(shown(&thought, MODEL).ends_with("assistant: thinking + done"));
    assert!(shown(&thought, "a:b:other").ends_with("assistant: done"));
    let summarised = history([turn, vec![summary(2, None)]].concat());
    assert!(shown(&summarised, MODEL).ends_with("assistant: done"));
}
