use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Lists what a client can offer as slash commands. It starts no sidecar, so it has the prompts only of
/// those MCP servers that have run.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct CommandList {
    /// The workspace, for an MCP server that runs one process a folder.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cwd: Option<PathBuf>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Commands {
    pub commands: Vec<CommandInfo>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct CommandInfo {
    pub name: String,
    /// Unless it is a prompt, it is then run with `extension.invoke`. With neither, it is a workflow.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub extension: Option<String>,
    pub description: String,
    /// It stands for a prompt, which `command.expand` gives.
    #[serde(default, skip_serializing_if = "crate::is_false")]
    pub prompt: bool,
}

/// Gives the prompt that a slash command stands for.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct CommandExpand {
    /// `NAME`, or `EXTENSION:NAME`.
    pub name: String,
    /// What the user typed after the name.
    #[serde(default)]
    pub arguments: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cwd: Option<PathBuf>,
}

impl CommandExpand {
    /// None unless the line begins with a slash and a word that is no path.
    pub fn of_line(line: &str) -> Option<Self> {
        let line = line.strip_prefix('/')?;
        let (name, arguments) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        let is_a_name = !name.is_empty() && !name.contains('/');
        is_a_name.then(|| Self { name: name.into(), arguments: arguments.trim().into(), cwd: None })
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Expanded {
    /// None if no prompt has that name.
    pub prompt: Option<String>,
}
