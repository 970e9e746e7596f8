//! The administrator's policy, budgets, and applications' keys.

use std::{fmt, path::PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Environment;
use crate::ModelId;

/// What the policy says of each of these. With none, it gives all that the policy says.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct PolicyExplain {
    /// It is judged with the address that it has under `env`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<ModelId>,
    /// A URL.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub destination: Option<String>,
    /// `HOST:PORT`, or a host, which stands for its port 443.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub extension: Option<String>,
    /// A call, written as a rule is: `shell(git push)`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub env: Option<Environment>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct PolicyExplained {
    /// Those that are in force.
    pub files: Vec<PathBuf>,
    /// Whether no line forbids what was asked about.
    pub allowed: bool,
    pub lines: Vec<PolicyLine>,
}

/// What one line of a policy says.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct PolicyLine {
    pub file: PathBuf,
    pub line: usize,
    pub allowed: bool,
    /// In words.
    pub says: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct BudgetList {}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Budgets {
    pub budgets: Vec<BudgetInfo>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct BudgetInfo {
    /// Where it is written.
    pub file: PathBuf,
    pub line: usize,
    pub per: Period,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub project: Option<PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    pub limit: Amounts,
    /// With what running calls have reserved.
    pub used: Amounts,
    pub left: Amounts,
    /// Whether 80% of any of its limits is used.
    pub warning: bool,
    /// Whether all machines of a team share it.
    #[serde(default, skip_serializing_if = "crate::is_false")]
    pub team: bool,
}

/// The time that a budget covers: the last 60 seconds, or the day or the month in UTC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Period {
    Minute,
    #[default]
    Day,
    Month,
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// It has those that its budget limits.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Amounts {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub calls: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<f64>,
}

/// Finds the key that has this token.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct KeyCheck {
    pub token: KeyToken,
}

impl KeyCheck {
    pub fn new(token: KeyToken) -> Self {
        Self { token }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct KeyChecked {
    /// Absent if no key has the token.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

/// The secret of an application's key.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct KeyToken(pub String);

impl fmt::Debug for KeyToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("KeyToken").finish_non_exhaustive()
    }
}
