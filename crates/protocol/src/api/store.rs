use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Checks all of sessions.db, and rebuilds it without what is damaged.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct StoreRepair {}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct StoreRepaired {
    /// What has been set aside since the last repair, and where, in sentences. Empty if nothing has.
    pub damage: Vec<String>,
}
