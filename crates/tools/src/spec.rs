//! The tools as the model is told of them.

use serde_json::{Value, json};
use turnhouse_protocol::extension::ToolSpec;

use crate::{Restrictions, WorkspaceTool};

impl WorkspaceTool {
    /// The tools that a workspace has.
    pub fn offered(restrictions: Option<&Restrictions>) -> Vec<(Self, ToolSpec)> {
        use WorkspaceTool::{Command, Delete, Edit, List, Read, Search, Shell, Write};
        let unrestricted = Restrictions::default();
        let restrictions = restrictions.unwrap_or(&unrestricted);
        let is_offered = |tool: &Self| {
            restrictions.allows(*tool) && (*tool != Command || !restrictions.commands.is_empty())
        };
        let tools = [Read, List, Search, Write, Edit, Delete, Shell, Command]
            .into_iter()
            .filter(is_offered);
        tools.map(|tool| (tool, tool.spec(restrictions))).collect()
    }

    fn spec(self, restrictions: &Restrictions) -> ToolSpec {
        let text = |description: &str| json!({"type": "string", "description": description});
        let number = |description: &str| json!({"type": "integer", "minimum": 1, "description": description});
        let path = text("The file's path, relative to the workspace");
        let (under, glob) = (
            text("A folder or file, relative to the workspace; by default, all of it"),
            text("Only files that match, such as *.rs or src/**"),
        );
        let (name, description, properties, required): (_, _, Value, &[_]) = match self {
            Self::Read => (
                "read",
                "Read a file",
                json!({"path": path, "offset": number("The first line, from 1"), "limit": number("The most lines to read")}),
                &["path"],
            ),
            Self::List => (
                "list",
                "List a folder, or with a glob all files beneath it. What git ignores is left out",
                json!({"path": under, "glob": glob}),
                &[],
            ),
            Self::Search => (
                "search",
                "Find the lines that match a regular expression. What git ignores is left out",
                json!({"pattern": text("The regular expression"), "path": under, "glob": glob}),
                &["pattern"],
            ),
            Self::Write => (
                "write",
                "Create a file, or replace all of it",
                json!({"path": path, "content": text("All of its text")}),
                &["path", "content"],
            ),
            Self::Edit => (
                "edit",
                "Replace exact text in a file",
                json!({
                    "path": path,
                    "old": {"type": "string", "minLength": 1, "description": "Text that is in the file once"},
                    "new": text("What takes its place"),
                    "all": {"type": "boolean", "description": "Replace every occurrence"},
                }),
                &["path", "old", "new"],
            ),
            Self::Delete => (
                "delete",
                "Delete a file, a link or an empty folder",
                json!({"path": path}),
                &["path"],
            ),
            Self::Shell => (
                "shell",
                "Run a bash command in the workspace, in a sandbox and with no input. Whatever it leaves running is killed, and its $TMPDIR removed, when it ends",
                json!({"command": text("The command line"), "timeout_ms": number("Stop it sooner than the session's limit")}),
                &["command"],
            ),
            Self::Command => {
                let commands: Vec<_> = restrictions
                    .commands
                    .iter()
                    .map(|(id, words)| format!("{id}: {}", words.join(" ")))
                    .collect();
                let id = json!({"type": "string", "enum": restrictions.commands.keys().collect::<Vec<_>>(), "description": commands.join("; ")});
                let variables =
                    format!("Variables to set, of: {}", restrictions.env_allow.join(", "));
                let env = json!({"type": "object", "additionalProperties": {"type": "string"}, "description": variables});
                (
                    "command",
                    "Run one of the workspace's named commands",
                    json!({"id": id, "env": env}),
                    &["id"],
                )
            }
        };
        let schema = json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false});
        let mut spec = ToolSpec::new(name, description, schema);
        spec.read_only = matches!(self, Self::Read | Self::List | Self::Search);
        spec.timeout_ms =
            restrictions.timeout.and_then(|timeout| timeout.as_millis().try_into().ok());
        spec
    }
}
