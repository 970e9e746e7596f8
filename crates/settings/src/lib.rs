//! The one type that holds a session's settings, a turn's, and the config's defaults for both.
//!
//! `overlay`, `narrow` and `bounds` name every field, with no `..`. So a new setting does not compile until it
//! has said how a turn overrides it, and how a child agent narrows it. The same holds for
//! the fields of [`Sampling`] and [`Limits`], whose methods are beside them.

mod aliases;

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use turnhouse_protocol::{
    Limits, ModelId, Sampling,
    api::{Approval, ClientTool},
};

pub use self::aliases::Aliases;

/// One layer of settings. What is unset comes from the layer beneath.
///
/// A session's layer is stored as JSON, so a field is never renamed, and a new one has a default.
/// The environment is not here, since it holds keys.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub cwd: Option<PathBuf>,
    /// The name of a configured workspace, whose root `cwd` was when the session was created.
    pub workspace: Option<String>,
    /// The top of the repository that `cwd` was in when the session was created.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repository: Option<PathBuf>,
    /// Stored apart, since a session takes on the model that replied last.
    #[serde(skip)]
    pub model: Option<ModelId>,
    pub system: Option<Arc<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub append_system: Option<String>,
    pub sampling: Sampling,
    pub effort: Option<String>,
    pub fallback_models: Option<Vec<ModelId>>,
    /// The only tools that are offered and may run. Unset, all are.
    pub tools: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<Approval>,
    /// Whether the user has changed `approval` since the session was created, and so may change it again.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub approval_was_changed: bool,
    /// Offers only what can change nothing, and asks for a plan.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub plan: bool,
    /// Offers only the tools that inspect, as for the stage of a task that plans or reviews.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub inspect_only: bool,
    pub limits: Option<Limits>,
    /// What commands may reach beyond the config's `[shell]`.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub allow_hosts: BTreeSet<String>,
    /// Canonical folders that tools may use beside the workspace.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub add_dirs: BTreeSet<PathBuf>,
    /// The MCP servers with `opt_in` whose tools are offered.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub mcp_servers: BTreeSet<String>,
    /// Those that the session's client runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_tools: Option<Arc<[ClientTool]>>,
    /// The name of the profile that a child agent began with.
    pub profile: Option<String>,
    /// A client's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Map<String, Value>>,
}

impl Settings {
    pub fn cwd(&self) -> &Path {
        self.cwd.as_deref().unwrap_or(Path::new(""))
    }

    pub fn approval(&self) -> Approval {
        if self.plan { Approval::ReadOnly } else { self.approval.unwrap_or_default() }
    }

    /// Gives a session another mode. False if it was created `read_only`, and so stays so.
    pub fn change_approval(&mut self, mode: Approval) -> bool {
        let is_fixed = self.approval == Some(Approval::ReadOnly) && !self.approval_was_changed;
        if !is_fixed {
            self.approval = Some(mode);
            self.approval_was_changed = true;
        }
        self.approval == Some(mode)
    }

    pub fn limits(&self) -> Limits {
        self.limits.unwrap_or_default()
    }

    /// Lays `upper` over these: a session's over the config's, or a turn's over its session's.
    /// It can add no tool, and cannot lift `read_only`.
    pub fn overlay(self, upper: Self) -> Self {
        Self {
            cwd: upper.cwd.or(self.cwd),
            repository: upper.repository.or(self.repository),
            workspace: upper.workspace.or(self.workspace),
            model: upper.model.or(self.model),
            system: upper.system.or(self.system),
            append_system: upper.append_system.or(self.append_system),
            sampling: self.sampling.overlay(upper.sampling),
            effort: upper.effort.or(self.effort),
            fallback_models: upper.fallback_models.or(self.fallback_models),
            tools: intersection(self.tools, upper.tools),
            approval: match self.approval {
                Some(Approval::ReadOnly) => self.approval,
                lower => upper.approval.or(lower),
            },
            approval_was_changed: self.approval_was_changed || upper.approval_was_changed,
            plan: self.plan || upper.plan,
            inspect_only: self.inspect_only || upper.inspect_only,
            limits: upper.limits.or(self.limits),
            allow_hosts: &self.allow_hosts | &upper.allow_hosts,
            add_dirs: &self.add_dirs | &upper.add_dirs,
            mcp_servers: &self.mcp_servers | &upper.mcp_servers,
            client_tools: upper.client_tools.or(self.client_tools),
            profile: upper.profile.or(self.profile),
            metadata: upper.metadata.or(self.metadata),
        }
    }

    /// The settings of a new child session, from those of the turn that starts it and what was
    /// `asked` for it. The child gets no authority that its parent lacks.
    pub fn narrow(self, asked: Self) -> Self {
        let keeps_model = asked.model.is_none() || asked.model == self.model;
        let limits = self.limits().narrow(asked.limits());
        Self {
            // Authority: never more than the parent's.
            cwd: self.cwd,
            repository: self.repository,
            workspace: self.workspace,
            tools: intersection(self.tools, asked.tools),
            approval: self.approval,
            approval_was_changed: self.approval_was_changed,
            plan: self.plan,
            inspect_only: self.inspect_only || asked.inspect_only,
            limits: Some(limits),
            client_tools: None,
            // `bounds` gives it those of each turn that runs it.
            allow_hosts: BTreeSet::new(),
            add_dirs: BTreeSet::new(),
            mcp_servers: BTreeSet::new(),
            // Preferences: the child's own, or else the parent's.
            model: asked.model.or(self.model),
            system: asked.system.or(self.system),
            append_system: asked.append_system.or(self.append_system),
            sampling: self.sampling.overlay(asked.sampling),
            // An effort is chosen for one model, and another may not have it.
            effort: asked.effort.or(self.effort.filter(|_| keeps_model)),
            fallback_models: asked.fallback_models.or(self.fallback_models),
            profile: asked.profile,
            metadata: None,
        }
    }

    /// The layer that a turn lays over every turn of its children. A child that is resumed may have
    /// been created by an earlier turn, which had more authority.
    pub fn bounds(&self) -> Self {
        Self {
            tools: self.tools.clone(),
            approval: Some(self.approval()),
            plan: self.plan,
            inspect_only: self.inspect_only,
            allow_hosts: self.allow_hosts.clone(),
            add_dirs: self.add_dirs.clone(),
            mcp_servers: self.mcp_servers.clone(),
            // The same in every turn of the parent's session, so `narrow` has seen to them.
            cwd: None,
            repository: None,
            workspace: None,
            limits: None,
            client_tools: None,
            approval_was_changed: false,
            // Preferences, which a child keeps.
            model: None,
            system: None,
            append_system: None,
            sampling: Sampling::default(),
            effort: None,
            fallback_models: None,
            profile: None,
            metadata: None,
        }
    }
}

/// The `wanted` tools that are `allowed`. None stands for all tools.
fn intersection(allowed: Option<Vec<String>>, wanted: Option<Vec<String>>) -> Option<Vec<String>> {
    match (allowed, wanted) {
        (Some(allowed), Some(mut wanted)) => {
            wanted.retain(|name| allowed.contains(name));
            Some(wanted)
        }
        (allowed, wanted) => allowed.or(wanted),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn layer(json: Value) -> Settings {
        let model = json["model"].as_str().map(|id| id.parse().unwrap());
        let inspect_only = json["inspect_only"] == true;
        Settings { model, inspect_only, ..serde_json::from_value(json).unwrap() }
    }

    #[test]
    fn a_turn_overrides_preferences_and_only_narrows_tools() {
        let rows = [
            (json!({"system": "a"}), json!({}), json!({"system": "a"})),
            (json!({"system": "a"}), json!({"system": "b"}), json!({"system": "b"})),
            (json!({"tools": ["a"]}), json!({"tools": ["a", "b"]}), json!({"tools": ["a"]})),
            (json!({}), json!({"tools": []}), json!({"tools": []})),
            (json!({"approval": "ask"}), json!({"approval": "auto"}), json!({"approval": "auto"})),
            (
                json!({"approval": "read_only"}),
                json!({"approval": "auto"}),
                json!({"approval": "read_only"}),
            ),
            (
                json!({"sampling": {"temperature": 1.0, "max_tokens": 5}}),
                json!({"sampling": {"max_tokens": 9}}),
                json!({"sampling": {"temperature": 1.0, "max_tokens": 9}}),
            ),
        ];
        for (session, turn, expected) in rows {
            assert_eq!(layer(session).overlay(layer(turn)), layer(expected));
        }
    }

    #[test]
    fn a_child_that_asks_for_more_gets_only_what_its_parent_has() {
        let parent = json!({
            "cwd": "/work", "tools": ["read"], "approval": "ask", "inspect_only": true,
            "limits": {"max_tool_calls": 3, "max_rounds": 4},
        });
        let asked = json!({
            "cwd": "/", "workspace": "other", "tools": ["read", "shell"], "approval": "auto",
            "limits": {"max_tool_calls": 30, "max_rounds": 40},
        });
        assert_eq!(layer(parent.clone()).narrow(layer(asked)), layer(parent));
    }

    #[test]
    fn an_effort_is_inherited_only_with_its_model() {
        let parent = layer(json!({"model": "a:b:c", "effort": "high"}));
        let effort = |asked| parent.clone().narrow(layer(asked)).effort;
        assert_eq!(effort(json!({})).as_deref(), Some("high"));
        assert_eq!(effort(json!({"model": "a:b:c"})).as_deref(), Some("high"));
        assert_eq!(effort(json!({"model": "a:b:other"})), None);
    }

    #[test]
    fn a_resumed_child_is_held_to_the_turn_that_resumes_it() {
        let child = layer(json!({"tools": ["read", "shell"], "approval": "auto", "system": "own"}));
        let parent = layer(json!({"tools": ["read"], "system": "parent's"}));
        let expected = json!({"tools": ["read"], "approval": "ask", "system": "own"});
        assert_eq!(child.overlay(parent.bounds()), layer(expected));
    }
}
