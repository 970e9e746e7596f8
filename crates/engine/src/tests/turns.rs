use serde_json::json;
use turnhouse_protocol::{Ending, ErrorCode, TurnStatus};

use super::fixture::{Fixture, budget, calls, says};
use crate::schema::OutputSchema;

fn code(ending: &Ending) -> Option<ErrorCode> {
    ending.error.as_ref().map(|error| error.code)
}

#[tokio::test]
async fn a_round_of_calls_is_stored_step_by_step_and_answered_in_order() {
    let session = Fixture::new([calls(&[("look", "a"), ("look", "b")]), says("done")]);
    let ending = session.run("go").await;

    assert_eq!((ending.status, &*ending.text, ending.rounds), (TurnStatus::Completed, "done", 2));
    assert_eq!(
        session.model.requests(),
        [
            vec!["user: go"],
            vec!["user: go", "assistant: call(a) + call(b)", "user: result(a) + result(b)"]
        ]
    );
    let expected = "turn_started message message tool_started tool_finished tool_started \
        tool_finished message message turn_finished";
    assert_eq!(session.journal.types().join(" "), expected);
}

#[tokio::test]
async fn a_later_turn_is_sent_the_earlier_ones() {
    let session = Fixture::new([says("one"), says("two")]);
    session.run("first").await;
    session.run("second").await;
    assert_eq!(session.model.requests()[1], ["user: first", "assistant: one", "user: second"]);
}

#[tokio::test]
async fn every_call_gets_one_result_whatever_is_wrong_with_it() {
    let no_text = json!({"type": "tool_use", "id": "b", "name": "look", "input": {}});
    let rows = [
        (calls(&[("missing", "a")]), "missing"),
        (json!([no_text]), "The input is invalid"),
        (calls(&[("crash", "c")]), "The tool failed unexpectedly."),
        (calls(&[("change", "d")]), "there is nobody to ask"),
    ];
    for (reply, expected) in rows {
        let session = Fixture::new([reply, says("sorry")]);
        assert_eq!(session.run("go").await.status, TurnStatus::Completed);
        let results = &session.model.requests()[1][2];
        assert!(results.starts_with("user: error(") && results.contains(expected), "{results}");
    }
}

#[tokio::test]
async fn a_cancel_in_mid_round_leaves_a_history_that_a_provider_takes() {
    let session = Fixture::new([calls(&[("look", "a"), ("look", "b")]), says("again")]);
    let cancel_after_one_call = |spec: &mut crate::TurnSpec| {
        session.journal.state.lock().cancels_at = Some(("tool_finished", spec.cancel.clone()));
    };
    assert_eq!(session.run_with("go", cancel_after_one_call).await.status, TurnStatus::Canceled);
    assert_eq!(session.ran(), ["look a"]);

    session.run("next").await;
    let sent = session.model.requests()[1].join("\n");
    assert!(sent.contains("result(a) + error(The turn ended before this call"), "{sent}");
}

#[tokio::test]
async fn no_call_runs_if_the_model_would_not_get_to_see_its_result() {
    let session = Fixture::new([calls(&[("look", "a")]), calls(&[("look", "b")])]);
    let ending =
        session.run_with("go", |spec| spec.budget = budget(json!({"max_rounds": 2}))).await;
    assert_eq!(code(&ending), Some(ErrorCode::BudgetExceeded));
    assert_eq!(session.ran(), ["look a"]);
}

#[tokio::test]
async fn a_call_that_cannot_be_stored_does_not_run() {
    let session = Fixture::new([calls(&[("look", "a")])]);
    session.journal.state.lock().fails_at = Some("tool_started");
    assert_eq!(code(&session.run("go").await), Some(ErrorCode::Storage));
    assert!(session.ran().is_empty());
}

#[tokio::test]
async fn steering_joins_the_results_or_reopens_a_turn_that_was_ending() {
    let rows = [
        (calls(&[("look", "a")]), "user: result(a) + also this"),
        (says("done"), "user: also this"),
    ];
    for (first_reply, expected) in rows {
        let session = Fixture::new([first_reply, says("both done")]);
        session.journal.state.lock().steering.push("also this".into());
        assert_eq!(session.run("go").await.text, "both done");
        assert_eq!(session.model.requests()[1][2], expected);
    }
}

#[tokio::test]
async fn a_reply_that_misses_the_output_schema_is_asked_for_twice_more() {
    let schema = json!({"type": "object", "required": ["n"]}).as_object().cloned().unwrap();
    let schema = OutputSchema::new(schema).unwrap();
    let rows = [
        (r#"{"n": 1}"#, Some(json!({"n": 1})), None),
        ("{}", None, Some(ErrorCode::OutputInvalid)),
    ];
    for (third_reply, output, error) in rows {
        let session = Fixture::new([says("no"), says("[]"), says(third_reply)]);
        let ending = session.run_with("go", |spec| spec.output_schema = Some(schema.clone())).await;
        assert_eq!((code(&ending), ending.output, ending.rounds), (error, output, 3));
    }
}

#[tokio::test]
async fn a_tools_own_usage_is_stored_and_counted_once() {
    let session = Fixture::new([calls(&[("spend", "a")]), says("done")]);
    assert_eq!(session.run("go").await.usage.input_tokens, 10 + 500 + 10);
    assert_eq!(session.journal.types().iter().filter(|it| *it == "tool_usage").count(), 1);
}

#[tokio::test]
async fn a_tools_own_usage_counts_toward_the_turns_limit() {
    let session = Fixture::new([calls(&[("spend", "a"), ("look", "b")])]);
    let limit = |spec: &mut crate::TurnSpec| spec.budget = budget(json!({"max_turn_tokens": 100}));
    assert_eq!(code(&session.run_with("go", limit).await), Some(ErrorCode::BudgetExceeded));
    assert_eq!(session.ran(), ["spend a"]);
}

#[tokio::test]
async fn a_prompt_that_the_gate_refused_is_never_sent() {
    let session = Fixture::new([says("hello")]);
    let trust = std::fs::read(session.home.trust_file()).unwrap();
    std::fs::write(session.home.trust_file(), "{ damaged").unwrap();
    assert_eq!(code(&session.run("secret").await), Some(ErrorCode::TrustUnreadable));

    std::fs::write(session.home.trust_file(), trust).unwrap();
    session.run("harmless").await;
    assert_eq!(session.model.requests(), [["user: harmless"]]);
}
