use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use turnhouse_workspace::Workspace;

use super::health::Breaker;
use crate::rules::Rules;
use crate::tool::NestedLimits;

/// How every session's tool calls are handled. It comes from the config.
pub struct ToolConfig {
    pub rules: Rules,
    /// Those that hold instead at or beneath each of these canonical paths.
    pub project_rules: BTreeMap<PathBuf, Rules>,
    /// How often a call is made again after a breakdown that may pass.
    pub retries: u32,
    pub breaker: Breaker,
    /// Adds each call that succeeds to its workspace's memories.
    pub record_calls: bool,
    /// How long a call that is stopped has to clean up.
    pub grace: Duration,
    pub nested: NestedLimits,
}

impl ToolConfig {
    pub(crate) fn rules_in(&self, workspace: &Workspace) -> &Rules {
        let nearest = workspace.path().ancestors().find_map(|path| self.project_rules.get(path));
        nearest.filter(|_| workspace.restrictions().is_none()).unwrap_or(&self.rules)
    }
}
