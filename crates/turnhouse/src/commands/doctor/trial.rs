//! One real turn, in a session that is deleted afterwards.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use serde_json::{Map, Value};
use turnhouse_client::Client;
use turnhouse_protocol::{
    Content, Ending, ErrorCode, EventKind, Limits, ModelId, Sampling,
    api::{Approval, Environment, SessionCreate, SessionDelete, SessionSubscribe, TurnStart},
};

use crate::failure::Failure;

/// Room for a model that thinks first, and an end for one that rambles.
const MAX_TOKENS: u64 = 2048;
const MAX_ROUNDS: u64 = 3;

/// A turn to try a model with.
#[derive(Default)]
pub(super) struct Trial {
    pub(super) prompt: Content,
    /// `None` offers the default tools. Then no call may run, since an extension's tool could do
    /// anything.
    pub(super) tools: Option<Vec<String>>,
    pub(super) output_schema: Option<Map<String, Value>>,
}

/// How a trial's turn ended, and what was seen on the way.
#[derive(Default)]
pub(super) struct TrialOutcome {
    pub(super) ending: Ending,
    pub(super) time: Duration,
    /// How long the first piece of the reply took, if it came in pieces.
    pub(super) first_delta: Option<Duration>,
    pub(super) notices: Vec<String>,
    /// What the server said of a request that the turn then changed and sent again.
    pub(super) rejection: Option<String>,
    pub(super) tool_results: usize,
}

impl TrialOutcome {
    pub(super) fn error_code(&self) -> Option<ErrorCode> {
        self.ending.error.as_ref().map(|error| error.code)
    }
}

impl Trial {
    pub(super) fn without_tools(prompt: impl Into<Content>) -> Self {
        Self { prompt: prompt.into(), tools: Some(Vec::new()), output_schema: None }
    }

    pub(super) async fn run(
        self,
        client: &Client,
        model: &ModelId,
        folder: &Path,
    ) -> Result<TrialOutcome, Failure> {
        let mut limits = Limits::default();
        limits.max_rounds = MAX_ROUNDS.try_into().ok();
        limits.max_retries = Some(1);
        limits.max_tool_calls = self.tools.is_none().then_some(0);
        let mut sampling = Sampling::default();
        sampling.max_tokens = Some(MAX_TOKENS);

        let mut create = SessionCreate::default();
        create.model = Some(model.clone());
        create.fallback_models = Some(Vec::new());
        create.cwd = Some(folder.to_owned());
        create.tools = self.tools;
        create.approval = Some(Approval::ReadOnly);
        create.limits = Some(limits);
        create.sampling = Some(sampling);
        let session_id = client.call(&create).await?.session_id;

        let mut start = TurnStart::new(&session_id, self.prompt);
        start.output_schema = self.output_schema;
        start.env = Some(Environment::current());
        let outcome = watch(client, &start).await;
        client.call(&SessionDelete::new(session_id)).await?;
        outcome
    }
}

async fn watch(client: &Client, start: &TurnStart) -> Result<TrialOutcome, Failure> {
    let mut events = client.subscribe(&SessionSubscribe::new(&start.session_id, 0)).await?;
    let began = Instant::now();
    let mut outcome = TrialOutcome::default();
    client.call(start).await?;
    loop {
        match events.next().await?.kind {
            EventKind::TextDelta { .. } | EventKind::ThinkingDelta { .. } => {
                outcome.first_delta.get_or_insert(began.elapsed());
            }
            EventKind::Notice { message, .. } => outcome.notices.push(message),
            EventKind::Retrying(retry) if retry.delay_ms == 0 => {
                outcome.rejection = retry.error.detail
            }
            EventKind::ToolFinished { .. } => outcome.tool_results += 1,
            EventKind::TurnFinished(ending) => {
                return Ok(TrialOutcome { ending, time: began.elapsed(), ..outcome });
            }
            _ => {}
        }
    }
}
