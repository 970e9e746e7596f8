use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Lists what a client can offer as slash commands. It starts no sidecar.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct CommandList {}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Commands {
    pub commands: Vec<CommandInfo>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct CommandInfo {
    pub name: String,
    /// It is then run with `extension.invoke`. Otherwise it is a workflow.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub extension: Option<String>,
    pub description: String,
}
