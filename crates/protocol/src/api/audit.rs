use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct AuditList {
    /// Only this session's records.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session_id: Option<String>,
    /// Only those with a higher `seq`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct AuditRecords {
    /// As they stand in the log, oldest first.
    pub records: Vec<Value>,
    /// The next page's `after`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<u64>,
}
