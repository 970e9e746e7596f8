//! A turn's session, as the engine sees it.

use std::path::Path;

use futures_util::future::BoxFuture;
use tokio::sync::oneshot;
use turnhouse_gate::Step;
use turnhouse_protocol::{Content, EventKind, TurnError, api::Decision, extension::ToolOutput};

use crate::history::History;

/// Where a turn's events go, and what reaches it from clients.
pub trait Journal: Step {
    /// The session's messages so far.
    fn history(&self) -> BoxFuture<'_, Result<History, TurnError>>;

    /// Adds an event to the turn's step. It is stored with the next commit, and only then shown. Once a
    /// commit has failed all later ones do, and the turn is closed from what the store has.
    fn record(&self, event: EventKind);

    /// Shows a live-only event. It never waits.
    fn show(&self, event: EventKind);

    /// Takes the prompts that clients have steered the turn with. If there are none and `is_ending`,
    /// no more are accepted.
    fn take_steering(&self, is_ending: bool) -> BoxFuture<'_, Vec<Content>>;

    /// Whether anybody would be asked to approve a call.
    fn has_approver(&self) -> BoxFuture<'_, bool>;

    /// Where the answer to a request for approval will come. None if there is nobody to ask. One
    /// that `widens` the sandbox needs a client who has offered to answer those.
    fn expect_answer<'a>(
        &'a self,
        approval_id: &'a str,
        widens: bool,
    ) -> BoxFuture<'a, Option<oneshot::Receiver<ApprovalAnswer>>>;

    /// Where a client's result for this call will come.
    fn expect_result<'a>(
        &'a self,
        call_id: &'a str,
    ) -> BoxFuture<'a, Result<oneshot::Receiver<ToolOutput>, TurnError>>;

    /// Whether any client is subscribed to the session.
    fn has_subscriber(&self) -> bool;

    /// Adds a tool call that succeeded to the workspace's memories.
    fn remember_call<'a>(
        &'a self,
        workspace: &'a Path,
        call: String,
    ) -> BoxFuture<'a, Result<(), TurnError>>;
}

pub struct ApprovalAnswer {
    pub decision: Decision,
    /// Who decided, for the audit log.
    pub by: String,
    /// What the user said with it.
    pub reason: Option<String>,
    /// The `allow` rules that it adds for the session.
    pub rules: Vec<String>,
    /// What the user filled in, for a tool's question.
    pub content: Option<serde_json::Map<String, serde_json::Value>>,
}

impl ApprovalAnswer {
    pub fn new(decision: Decision, by: &str) -> Self {
        Self { decision, by: by.to_owned(), reason: None, rules: Vec::new(), content: None }
    }

    pub fn allows(&self) -> bool {
        matches!(self.decision, Decision::Allow | Decision::AllowSession | Decision::AllowProject)
    }
}
