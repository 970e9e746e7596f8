use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use turnhouse_engine::tool::Subject;
use turnhouse_protocol::extension::ToolSpec;
use turnhouse_workspace::{Operation, OperationKind, Restrictions, operation};

use crate::definition::{Listing, WorkspaceTool, property};

#[derive(Deserialize, JsonSchema)]
pub(super) struct Command {
    id: String,
    #[serde(default)]
    env: BTreeMap<String, String>,
}

impl WorkspaceTool for Command {
    const NAME: &'static str = "command";
    const DESCRIPTION: &'static str = "Run one of the workspace's named commands";
    const KIND: OperationKind = OperationKind::Command;
    const SUBJECT: Subject = Subject::Text;
    /// The user chose these commands, and a reviewer needs them to run the tests.
    const INSPECTS: bool = true;

    fn operation(self) -> Operation {
        Operation::Command(operation::Command { id: self.id, env: self.env })
    }

    fn offer(mut spec: ToolSpec, listing: &Listing<'_>) -> Option<ToolSpec> {
        let Restrictions { commands, env_allow, .. } = listing.restrictions;
        if commands.is_empty() {
            return None;
        }
        let lines: Vec<_> =
            commands.iter().map(|(id, words)| format!("{id}: {}", words.join(" "))).collect();
        let id = property(&mut spec, "id");
        id["enum"] = commands.keys().cloned().collect();
        id["description"] = lines.join("; ").into();
        property(&mut spec, "env")["description"] =
            format!("Variables to set, of: {}", env_allow.join(", ")).into();
        Some(spec)
    }
}
