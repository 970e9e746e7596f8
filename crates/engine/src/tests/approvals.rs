use turnhouse_protocol::{
    ErrorCode,
    api::{Approval, Decision},
};

use super::fixture::{Fixture, calls, says};

#[tokio::test]
async fn a_call_with_effects_runs_only_if_the_mode_or_the_user_allows_it() {
    let rows = [
        (Approval::Ask, Some(Decision::Allow), true),
        (Approval::Ask, Some(Decision::Deny), false),
        (Approval::Ask, None, false),
        (Approval::Auto, None, true),
        (Approval::ReadOnly, Some(Decision::Allow), false),
    ];
    for (mode, answer, runs) in rows {
        let session = Fixture::new([calls(&[("change", "a")]), says("done")]);
        session.journal.state.lock().answers.extend(answer);
        session.run_with("go", |spec| spec.settings.approval = Some(mode)).await;
        assert_eq!(session.ran() == ["change a"], runs, "{mode:?}, {answer:?}");
    }
}

#[tokio::test]
async fn only_an_answer_for_the_session_holds_in_later_turns() {
    let rows = [
        (Decision::AllowSession, vec!["change a", "change b"]),
        (Decision::Allow, vec!["change a"]),
    ];
    for (answer, expected) in rows {
        let replies = [calls(&[("change", "a")]), says("1"), calls(&[("change", "b")]), says("2")];
        let session = Fixture::new(replies);
        session.journal.state.lock().answers.push_back(answer);
        session.run("first").await;
        session.run("second").await;
        assert_eq!(session.ran(), expected);
    }
}

#[tokio::test]
async fn an_answer_for_the_session_allows_nothing_until_it_is_stored() {
    let session = Fixture::new([calls(&[("change", "a"), ("change", "b")])]);
    session.journal.state.lock().answers.push_back(Decision::AllowSession);
    session.journal.state.lock().fails_at = Some("approval_answered");
    assert_eq!(session.run("go").await.error.unwrap().code, ErrorCode::Storage);
    assert!(session.ran().is_empty());
}
