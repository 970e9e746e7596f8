use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{HookKind, PromptSpec, ProviderSpec, ToolSpec};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Initialize {
    /// The release of Synaps whose protocol version 1 is.
    pub synaps_version: String,
    pub extension_protocol_version: u32,
    pub host: HostInfo,
    pub plugin_id: String,
    /// The extension's folder; none for a bundled sidecar.
    pub plugin_root: Option<PathBuf>,
    /// A folder that is this extension's to write.
    pub data_dir: PathBuf,
    pub config: Map<String, Value>,
    /// The names of the `[providers.NAME]` entries that name this plugin.
    pub endpoints: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct HostInfo {
    pub name: String,
    pub version: String,
    /// The host ends a sidecar that sends a larger message.
    pub max_frame_bytes: Option<usize>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Initialized {
    pub protocol_version: u32,
    /// How many requests the sidecar takes at once. By default, one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_concurrency: Option<u32>,
    #[serde(default)]
    pub capabilities: Capabilities,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Capabilities {
    pub providers: Vec<ProviderSpec>,
    pub tools: Vec<ToolSpec>,
    /// The hooks that it has handlers for. `ext check` holds its manifest to these.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub handled_hooks: Vec<HookKind>,
    /// How to use its tools. It joins the system prompt while one of them is on offer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instructions: Option<String>,
    /// Slash commands that give a prompt, through `prompt.get`.
    #[serde(deserialize_with = "crate::or_default", skip_serializing_if = "Vec::is_empty")]
    pub prompts: Vec<PromptSpec>,
    /// What it has started without. The user is told in each turn that asks for its tools.
    #[serde(deserialize_with = "crate::or_default", skip_serializing_if = "Vec::is_empty")]
    pub notices: Vec<String>,
}

impl Capabilities {
    pub fn with_provider(mut self, provider: ProviderSpec) -> Self {
        self.providers.push(provider);
        self
    }

    pub fn with_tool(mut self, tool: ToolSpec) -> Self {
        self.tools.push(tool);
        self
    }
}
