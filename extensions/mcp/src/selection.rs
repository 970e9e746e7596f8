//! Which of a server's tools the user wants. The host never hears of the others, so nothing can call them.

use std::collections::BTreeSet;

use serde::Deserialize;
use turnhouse_sdk::protocol::extension::ToolSpec;

/// The entry's keys, as the host passes them on in the `config` of `initialize`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Selection {
    tools: Option<BTreeSet<String>>,
    exclude_tools: BTreeSet<String>,
}

impl Selection {
    pub(crate) fn apply(&self, mut tools: Vec<ToolSpec>) -> Vec<ToolSpec> {
        for name in self.tools.iter().flatten().chain(&self.exclude_tools) {
            if tools.iter().all(|tool| tool.name != *name) {
                eprintln!("the entry names the tool {name:?}, which the server does not have");
            }
        }
        tools.retain(|ToolSpec { name, .. }| {
            self.tools.as_ref().is_none_or(|wanted| wanted.contains(name))
                && !self.exclude_tools.contains(name)
        });
        tools
    }
}
