//! A config key as a manifest declares it.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

// Doc comments on these types would go into the published schema of `extension.json`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub(crate) struct ConfigKey {
    pub(crate) key: String,
    #[serde(default)]
    pub(crate) required: bool,
    pub(crate) default: Option<Value>,
    pub(crate) secret_env: Option<String>,
    pub(crate) host_context: Option<HostContext>,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum HostContext {
    ProjectRoot,
}
