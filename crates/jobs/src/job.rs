//! A job as the queue shows it, and its result.

use std::fmt;

use serde::{
    Deserialize, Deserializer, Serialize,
    de::{DeserializeOwned, Error},
};
use turnhouse_protocol::{ApprovalRequest, Ending, ErrorCode, TurnError, TurnStatus};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Queued,
    Running,
    /// For an approval.
    Waiting,
    Completed,
    Failed,
    Canceled,
    /// It had begun when its worker was lost.
    Interrupted,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    pub job_id: String,
    /// The id of the first job of its session.
    pub thread: String,
    pub name: Option<String>,
    /// The start of its prompt.
    pub title: String,
    pub state: State,
    pub labels: Vec<String>,
    pub submitted_by: String,
    pub submitted_at_ms: i64,
    /// How often it has begun.
    pub attempts: u32,
    /// The machine that holds it, or held it last.
    pub machine: Option<String>,
    /// On that machine. It has none until it has begun.
    pub session_id: Option<String>,
    /// Its requests that have no answer yet.
    #[serde(default, deserialize_with = "from_texts")]
    pub asking: Vec<ApprovalRequest>,
    pub ended_at_ms: Option<i64>,
    pub summary: Option<Summary>,
}

/// What a listing shows of an outcome.
#[derive(Clone, Serialize, Deserialize)]
pub struct Summary {
    pub cost: Option<f64>,
    pub currency: Option<String>,
    pub error_code: Option<ErrorCode>,
}

/// What a worker says of a job that has ended. It is stored as JSON, so a field is never renamed.
#[derive(Default, Serialize, Deserialize)]
pub struct Outcome {
    #[serde(flatten)]
    pub ending: Ending,
    pub turn_id: Option<String>,
    /// The commit that its folder began from.
    pub commit: Option<String>,
    /// All that its session has changed so far. None if that is not known, and then a note says why.
    pub diff: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

/// It has all the fields of a turn's result, so one reader does for both.
#[derive(Serialize)]
pub struct JobResult {
    pub job_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub state: State,
    pub machine: Option<String>,
    pub session_id: Option<String>,
    pub attempts: u32,
    #[serde(flatten)]
    pub outcome: Outcome,
}

/// An answer to a job's request. It holds for that call only: a job cannot change its worker's rules.
#[derive(Clone, Serialize, Deserialize)]
pub struct Answer {
    pub allows: bool,
    pub reason: Option<String>,
}

impl State {
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Queued | Self::Running | Self::Waiting)
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Outcome {
    pub(crate) fn failed(error: TurnError) -> Self {
        let mut outcome = Self::default();
        outcome.ending.status = TurnStatus::Failed;
        outcome.ending.error = Some(error);
        outcome
    }

    pub(crate) fn canceled() -> Self {
        let mut outcome = Self::default();
        outcome.ending.status = TurnStatus::Canceled;
        outcome
    }

    pub(crate) fn interrupted(why: impl fmt::Display) -> Self {
        Self::failed(TurnError::new(ErrorCode::Interrupted, why))
    }

    pub(crate) fn state(&self) -> State {
        match (&self.ending.error, self.ending.status) {
            (Some(error), _) if error.code == ErrorCode::Interrupted => State::Interrupted,
            (None, TurnStatus::Completed) => State::Completed,
            (None, TurnStatus::Canceled) => State::Canceled,
            _ => State::Failed,
        }
    }

    pub(crate) fn summary(&self) -> Summary {
        let Ending { cost, currency, error, .. } = &self.ending;
        Summary {
            cost: *cost,
            currency: currency.clone(),
            error_code: error.as_ref().map(|it| it.code),
        }
    }
}

impl JobResult {
    /// There is no outcome of a job that the queue itself has ended.
    pub(crate) fn new(job: Job, outcome: Option<Outcome>) -> Self {
        let Job { job_id, name, state, machine, session_id, attempts, .. } = job;
        let outcome = outcome.unwrap_or_else(|| match state {
            State::Canceled => Outcome::canceled(),
            _ => Outcome::interrupted(
                "its worker was lost after it had begun, so what it did and cost is known only from its events; \
                 `turnhouse job watch` shows those",
            ),
        });
        Self { job_id, name, state, machine, session_id, attempts, outcome }
    }
}

/// A queue keeps what people and models wrote as JSON within a string.
pub(crate) fn from_texts<'de, D: Deserializer<'de>, T: DeserializeOwned>(
    from: D,
) -> Result<Vec<T>, D::Error> {
    Vec::<String>::deserialize(from)?
        .iter()
        .map(|text| serde_json::from_str(text).map_err(D::Error::custom))
        .collect()
}
