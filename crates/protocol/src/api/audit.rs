use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{Costs, Usage};

/// A record passes if it meets all that is given.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct AuditFilter {
    /// A day, a time, or a span back from now such as `7d`. In UTC, unless it has an offset.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<String>,
    /// As `since`. A day is taken in whole.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session_id: Option<String>,
    /// A model's id, with `*` for any text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// That folder, or one beneath it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub project: Option<PathBuf>,
    /// The name of an application's key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plugin: Option<String>,
    /// As `audit.hosts` gives it, with `*` for any text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// Any of these kinds of record.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub events: Vec<String>,
    /// Any of these, as a record's `outcome` or its `decision`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub outcomes: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct AuditList {
    /// Only this session's records.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session_id: Option<String>,
    /// Only those with a higher `seq`, or with `newest_first` a lower one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub filter: Option<AuditFilter>,
    #[serde(skip_serializing_if = "crate::is_false")]
    pub newest_first: bool,
    /// The most records on a page, from 1 to 1,000, which is the default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<usize>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct AuditRecords {
    /// As they stand in the log. Oldest first, unless `newest_first` was set.
    pub records: Vec<Value>,
    /// The next page's `after`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<u64>,
}

/// Joins one call to a model to the records around it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct AuditGet {
    pub call_id: String,
}

impl AuditGet {
    pub fn new(call_id: impl Into<String>) -> Self {
        Self { call_id: call_id.into() }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct AuditCall {
    pub call_id: String,
    /// Null for a call that was blocked.
    pub intent: Option<Value>,
    /// Null while it is running.
    pub outcome: Option<Value>,
    /// The last change to its plugin's trust before it. A bundled one may have none.
    pub trust: Option<Value>,
    /// `{session_id, turn_id, calls}`, unless it was made outside any turn.
    pub turn: Option<Value>,
    /// Those of its whole turn.
    pub tools: Vec<Value>,
    /// Those of its turn's commands, and those of its plugin while it ran.
    pub connections: Vec<Value>,
    /// The tools and connections that a user decided on.
    pub approvals: Vec<Value>,
    /// The copy of the request, if one was kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<Map<String, Value>>,
    /// Whether that copy matches the log's digest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request_verified: Option<bool>,
    /// Why the copy cannot be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request_error: Option<String>,
}

/// Adds up the calls to models.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct AuditSummary {
    pub filter: AuditFilter,
    /// What to give a row each.
    pub by: Vec<SummaryColumn>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SummaryColumn {
    Day,
    Model,
    Project,
    Key,
    /// Only a summary of a team's logs has more than one, so the socket does not take it.
    #[serde(skip)]
    Machine,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Summary {
    pub rows: Vec<SummaryRow>,
    pub total: SummaryRow,
}

/// The calls that have the same value in each of the columns that were asked for.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SummaryRow {
    /// In UTC.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub day: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub project: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// Only in a summary of a team's logs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub machine: Option<String>,
    /// Without the refusals.
    pub calls: u64,
    pub errors: u64,
    pub refusals: u64,
    pub usage: Usage,
    /// Null unless all of `costs` are in one currency.
    pub cost: Option<f64>,
    pub currency: Option<String>,
    pub costs: Costs,
    /// Of the calls that succeeded.
    pub p50_ms: Option<u64>,
    pub p95_ms: Option<u64>,
}

/// Adds up what went to each host.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct AuditHosts {
    pub filter: AuditFilter,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct HostsReached {
    pub hosts: Vec<HostReached>,
}

/// What one plugin, for one project, has sent to one host.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct HostReached {
    /// With its port, unless that is 80 or 443.
    pub host: String,
    /// A command's connections have none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plugin: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub project: Option<String>,
    /// Calls to models, and requests for a list of them.
    pub calls: u64,
    /// The size of those calls' requests, as JSON.
    pub request_bytes: u64,
    /// Those that were allowed through the proxy or the key relay.
    pub connections: u64,
    /// Of the connections that have ended.
    pub sent_bytes: u64,
    pub received_bytes: u64,
    /// The calls and connections that were refused, and so never left.
    pub refusals: u64,
    /// The time of the newest of these records.
    pub last_at: String,
}

/// Checks the whole chain.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct AuditVerify {}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct AuditVerified {
    pub ok: bool,
    /// How many records chain up, before the fault if there is one.
    pub records: u64,
    /// Whether the log's end was checked against the store's copy of it.
    pub checkpointed: bool,
    /// How many lines a crash has cut short. They are no fault.
    pub torn_lines: usize,
    /// Which record is the first bad one, and what is wrong with it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fault: Option<String>,
}
