//! What is asked of a job. It names things, and holds no key: each worker has its own.

use std::num::NonZeroU64;

use serde::{Deserialize, Deserializer, Serialize, de::Error};
use serde_json::{Map, Value};
use turnhouse_protocol::{Limits, ModelId, api::Approval};

const MAX_PROMPT_BYTES: usize = 4 << 20;
const MAX_NAME_BYTES: usize = 200;
const MAX_LABELS: usize = 32;

/// One line of a file of jobs. It is stored as JSON, so a field is never renamed.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object such as {\"prompt\": \"…\"}")]
pub struct Spec {
    pub prompt: String,
    /// The submitter's own name for it, which its result has too.
    #[serde(
        default,
        alias = "id",
        deserialize_with = "text_or_number",
        skip_serializing_if = "Option::is_none"
    )]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<ModelId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<Approval>,
    #[serde(default)]
    pub limits: JobLimits,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_schema: Option<Map<String, Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repo: Option<String>,
    #[serde(rename = "ref", skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub labels: Option<Vec<String>>,
    /// It may run again after it has been interrupted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repeatable: Option<bool>,
    /// The job in whose session it goes on. Once it is queued, this is the first job of that session.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<String>,
}

/// Those of a turn's limits that a job may set.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct JobLimits {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_rounds: Option<NonZeroU64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_tool_calls: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_turn_tokens: Option<NonZeroU64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_turn_cost: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turn_timeout_ms: Option<NonZeroU64>,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct InvalidSpec(&'static str);

impl Spec {
    /// Takes from `defaults` what this leaves unset. A place of its own replaces theirs.
    pub fn or(self, defaults: &Self) -> Self {
        let has_a_place = self.repo.is_some() || self.workspace.is_some() || self.after.is_some();
        let place = if has_a_place { Self::default() } else { defaults.clone() };
        Self {
            prompt: self.prompt,
            name: self.name,
            model: self.model.or_else(|| defaults.model.clone()),
            approval: self.approval.or(defaults.approval),
            limits: self.limits.or(defaults.limits),
            output_schema: self.output_schema.or_else(|| defaults.output_schema.clone()),
            repo: self.repo.or(place.repo),
            revision: self.revision.or(place.revision),
            workspace: self.workspace.or(place.workspace),
            after: self.after.or(place.after),
            labels: self.labels.or_else(|| defaults.labels.clone()),
            repeatable: self.repeatable.or(defaults.repeatable),
        }
    }

    /// Checks it as it is submitted.
    pub fn check(&self) -> Result<(), InvalidSpec> {
        let is_set_by_the_session =
            self.repo.is_some() || self.workspace.is_some() || self.limits != JobLimits::default();
        require(
            self.after.is_none() || !is_set_by_the_session,
            "a follow-up has the repo, the workspace and the limits of the job before it; leave those out",
        )?;
        self.check_values()
    }

    /// As a follow-up to `earlier`. An output schema, and being repeatable, hold for one job only.
    pub(crate) fn following(self, earlier: Self) -> Self {
        Self {
            model: self.model.or(earlier.model),
            approval: self.approval.or(earlier.approval),
            labels: self.labels.or(earlier.labels),
            limits: earlier.limits,
            repo: earlier.repo,
            revision: earlier.revision,
            workspace: earlier.workspace,
            ..self
        }
    }

    /// A worker checks these again, since anything could have written the queue.
    pub(crate) fn check_values(&self) -> Result<(), InvalidSpec> {
        require(!self.prompt.trim().is_empty(), "the prompt is empty")?;
        require(
            self.prompt.len() <= MAX_PROMPT_BYTES,
            "the prompt is larger than the limit of 4 MiB",
        )?;
        require(
            self.name
                .as_ref()
                .is_none_or(|it| it.len() <= MAX_NAME_BYTES && !it.contains(char::is_control)),
            "a name is one line of at most 200 bytes",
        )?;
        require(
            self.limits.max_turn_cost.is_none_or(|it| (0.0..f64::MAX).contains(&it)),
            "max_turn_cost must be 0 or more",
        )?;
        require(
            self.repo.is_none() || self.workspace.is_none(),
            "give a repo or a workspace, and not both",
        )?;
        require(self.repo.is_some() || self.revision.is_none(), "a ref needs a repo")?;
        let is_a_ref = |it: &str| is_a_word(it) && !it.starts_with('+') && !it.contains([':', '*']);
        require(
            self.revision.as_deref().is_none_or(is_a_ref),
            "a ref is a branch, a tag or a commit",
        )?;
        require(self.labels().len() <= MAX_LABELS, "a job may have at most 32 labels")?;
        self.labels().iter().try_for_each(|label| check_label(label))?;
        self.repo.as_deref().map_or(Ok(()), check_repo)
    }

    pub(crate) fn labels(&self) -> &[String] {
        self.labels.as_deref().unwrap_or_default()
    }
}

impl JobLimits {
    fn or(self, defaults: Self) -> Self {
        Self {
            max_rounds: self.max_rounds.or(defaults.max_rounds),
            max_tool_calls: self.max_tool_calls.or(defaults.max_tool_calls),
            max_turn_tokens: self.max_turn_tokens.or(defaults.max_turn_tokens),
            max_turn_cost: self.max_turn_cost.or(defaults.max_turn_cost),
            turn_timeout_ms: self.turn_timeout_ms.or(defaults.turn_timeout_ms),
        }
    }

    /// A session's limits, none above those of the worker's config. The daemon sees to the two on spending.
    pub(crate) fn within(self, config: &Limits) -> Limits {
        fn least<T: Ord>(asked: Option<T>, most: Option<T>) -> Option<T> {
            asked.into_iter().chain(most).min()
        }
        let mut limits = Limits::default();
        limits.max_rounds = least(self.max_rounds, config.max_rounds);
        limits.max_tool_calls = least(self.max_tool_calls, config.max_tool_calls);
        limits.turn_timeout_ms = least(self.turn_timeout_ms, config.turn_timeout_ms);
        limits.max_turn_tokens = self.max_turn_tokens;
        limits.max_turn_cost = self.max_turn_cost;
        limits
    }
}

pub fn check_label(label: &str) -> Result<(), InvalidSpec> {
    let is_plain = label.chars().all(|it| it.is_alphanumeric() || "-_.=:/".contains(it));
    require(
        is_plain && (1..=64).contains(&label.len()),
        "a label is 1 to 64 letters, digits and -_.=:/",
    )
}

/// A worker matches the text against patterns, so it must not be able to lead somewhere else than it reads.
fn check_repo(repo: &str) -> Result<(), InvalidSpec> {
    let (scheme, rest) = repo.split_once("://").unwrap_or(("", repo));
    let is_known = match scheme {
        "" => {
            repo.starts_with('/') || is_a_word(repo) && repo.contains(':') && !repo.contains("::")
        }
        _ => ["https", "http", "ssh", "git", "file"].contains(&scheme),
    };
    require(
        is_known && !repo.contains(char::is_control),
        "a repo is a git URL, such as https://HOST/PATH or git@HOST:PATH, or a folder that exists",
    )?;
    let login = rest.split('/').next().and_then(|authority| authority.rsplit_once('@'));
    require(
        login.is_none_or(|(user, _)| !scheme.starts_with("http") && !user.contains(':')),
        "the repo's URL has a login in it, which the queue would keep; leave that to each worker's git",
    )?;
    let lower = if repo.starts_with('/') { String::new() } else { rest.to_lowercase() };
    let is_direct = !rest.split(['/', ':']).any(|part| part == "..")
        && !["%2e", "%2f", "%5c", "\\", "?", "#"].iter().any(|it| lower.contains(it));
    require(
        is_direct,
        "a repo's URL may have no `..`, query or fragment, and no escaped dot or slash",
    )
}

fn text_or_number<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    match Value::deserialize(from)? {
        Value::Null => Ok(None),
        Value::String(text) => Ok(Some(text)),
        Value::Number(number) => Ok(Some(number.to_string())),
        _ => Err(D::Error::custom("it must be a string or a number")),
    }
}

/// Which git could not take for an option.
fn is_a_word(text: &str) -> bool {
    !text.is_empty()
        && !text.starts_with('-')
        && !text.contains(|it: char| it.is_whitespace() || it.is_control())
}

fn require(holds: bool, otherwise: &'static str) -> Result<(), InvalidSpec> {
    holds.then_some(()).ok_or(InvalidSpec(otherwise))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repo_holds_no_secret_and_leads_where_it_reads() {
        let good = [
            "https://git.example/a/b.git",
            "git@git.example:a/b",
            "ssh://git@git.example:22/a",
            "/srv/my C#",
            "file:///srv/a",
        ];
        let bad = [
            "https://token@git.example/a",
            "https://me:secret@git.example/a",
            "ssh://me:secret@git.example/a",
            "https://git.example/a?token=secret",
            "https://git.example/team/../other",
            "https://git.example/team/%2E%2e/other",
            "git@git.example:../other",
            "/srv/git/../../home",
            "ext::sh",
            "--upload-pack=a:b",
            "relative/folder",
            "",
        ];
        assert_eq!(good.map(|repo| check_repo(repo).is_ok()), [true; 5]);
        assert_eq!(bad.map(|repo| check_repo(repo).is_ok()), [false; 12]);
    }
}
