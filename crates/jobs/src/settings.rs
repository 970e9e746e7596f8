//! `[jobs]`: how many jobs this machine runs, and what it allows them.

use std::num::{NonZeroU16, NonZeroU32};

use schemars::JsonSchema;
use serde::Deserialize;
use turnhouse_gate::{Glob, NoModelPattern};
use turnhouse_protocol::{ErrorCode, TurnError, api::Approval};

use crate::spec::Spec;

/// A bound that is unset allows a team's job nothing, and the user's own job everything.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Jobs")]
pub struct JobSettings {
    pub slots: NonZeroU16,
    pub labels: Vec<String>,
    pub(crate) lease_ms: NonZeroU32,
    repositories: Option<Vec<Glob>>,
    workspaces: Option<Vec<Glob>>,
    /// The most that a job may ask for.
    approval: Option<Approval>,
    /// Unset, the policy alone decides.
    models: Option<Vec<ModelPattern>>,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
struct ModelPattern(Glob);

impl TryFrom<String> for ModelPattern {
    type Error = NoModelPattern;

    fn try_from(pattern: String) -> Result<Self, NoModelPattern> {
        Glob::from(pattern).of_models().map(Self)
    }
}

impl Default for JobSettings {
    fn default() -> Self {
        Self {
            slots: const { NonZeroU16::new(4).unwrap() },
            labels: Vec::new(),
            lease_ms: const { NonZeroU32::new(30_000).unwrap() },
            repositories: None,
            workspaces: None,
            approval: None,
            models: None,
        }
    }
}

impl JobSettings {
    /// Gives the approval mode that the job runs in. One that asks for more than is allowed is refused, and not run
    /// with less: its submitter would take the result for what they asked.
    pub(crate) fn admit(&self, spec: &Spec, is_of_a_team: bool) -> Result<Approval, TurnError> {
        let refuse = |what: String, key: &str| {
            let message = format!(
                "this worker does not allow {what}; its owner can allow that with `{key}` under [jobs] in its config.toml"
            );
            Err(TurnError::new(ErrorCode::PolicyDenied, message))
        };
        let lacks = |list: &Option<Vec<Glob>>, name: &str| match list {
            Some(patterns) => !patterns.iter().any(|pattern| pattern.matches(name)),
            None => is_of_a_team,
        };
        if let Some(repo) = spec.repo.as_ref().filter(|it| lacks(&self.repositories, it)) {
            return refuse(format!("the repository {repo}"), "repositories");
        }
        if let Some(name) = spec.workspace.as_ref().filter(|it| lacks(&self.workspaces, it)) {
            return refuse(format!("the workspace {name}"), "workspaces");
        }
        let most =
            self.approval.unwrap_or(if is_of_a_team { Approval::Ask } else { Approval::Auto });
        match (spec.approval, most) {
            (None, Approval::ReadOnly) | (Some(Approval::ReadOnly), _) => Ok(Approval::ReadOnly),
            (None, _) | (Some(Approval::Ask), Approval::Ask | Approval::Auto) => Ok(Approval::Ask),
            (Some(Approval::Auto), Approval::Auto) => Ok(Approval::Auto),
            (Some(asked), _) => refuse(format!("the approval mode {asked}"), "approval"),
        }
    }

    /// The gate holds a job's child agents to these too.
    pub(crate) fn models(&self) -> Option<Vec<String>> {
        Some(self.models.as_ref()?.iter().map(|ModelPattern(glob)| glob.to_string()).collect())
    }
}
