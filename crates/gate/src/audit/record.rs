//! The records of the audit log. No field here can hold a prompt, a tool's input or output, or a
//! secret.

use serde::Serialize;
use turnhouse_protocol::{ErrorCode, extension::HookKind};

use super::provider_call::{Intent, IntentOutcome};
use crate::{
    egress::{Connection, Purpose, Traffic},
    trust::{
        access::Sandbox,
        file::{Pin, Source},
    },
};

/// The name of each kind of record.
pub const EVENTS: [&str; 18] = [
    "provider_intent",
    "provider_outcome",
    "provider_listing",
    "tool",
    "trust",
    "errand",
    "spawn",
    "hook",
    "command",
    "egress",
    "egress_closed",
    "repair",
    "restored",
    "config",
    "deletion",
    "policy",
    "telemetry",
    "team",
];

/// Each value of a call's `outcome`, and of any other record's `decision`.
pub const OUTCOMES: [&str; 7] =
    ["ok", "error", "canceled", "blocked", "interrupted", "allow", "deny"];

/// One line of the log, without the `seq`, time and hash that the chain adds.
#[derive(Clone, Debug, Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub(crate) enum Record {
    ProviderIntent(Intent),
    ProviderOutcome {
        #[serde(flatten)]
        call: Intent,
        #[serde(flatten)]
        outcome: IntentOutcome,
    },
    ProviderListing {
        plugin_id: String,
        provider_id: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        destination: Option<String>,
    },
    Tool(ToolRecord),
    Trust {
        action: TrustAction,
        actor: String,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        changed: Vec<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        target: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        digest: Option<Pin>,
        #[serde(flatten)]
        source: Option<Source>,
    },
    /// These sections of config.toml have changed.
    Config {
        actor: String,
        changed: Vec<String>,
    },
    /// These keys of the policy's files have changed.
    Policy {
        actor: String,
        changed: Vec<String>,
    },
    /// From now on, this daemon sends traces and metrics there.
    Telemetry {
        destination: String,
    },
    /// From now on, this daemon sends this log and its spending to the team's database there.
    Team {
        destination: String,
    },
    Deletion {
        #[serde(flatten)]
        what: Deleted,
        actor: String,
    },
    /// A program that runs to its end on an extension's behalf, such as a build.
    Errand {
        plugin_id: String,
        purpose: Purpose,
    },
    Spawn {
        plugin_id: String,
        decision: Decision,
        #[serde(skip_serializing_if = "Option::is_none")]
        error_class: Option<ErrorCode>,
        #[serde(skip_serializing_if = "Option::is_none")]
        digest: Option<Pin>,
        /// Null for a process that is not confined.
        sandbox: Option<Sandbox>,
    },
    Hook {
        plugin_id: String,
        hook: HookKind,
        #[serde(skip_serializing_if = "Option::is_none")]
        session_id: Option<String>,
        action: HookStep,
    },
    Command {
        plugin_id: String,
    },
    Egress {
        #[serde(flatten)]
        connection: Connection,
        decision: Decision,
        decided_by: String,
    },
    EgressClosed {
        #[serde(flatten)]
        connection: Connection,
        #[serde(flatten)]
        traffic: Traffic,
    },
    Repair {
        set_aside: String,
        bytes: u64,
        #[serde(skip_serializing_if = "Option::is_none")]
        replaces: Option<String>,
    },
    /// So many records were missing from the file, and were put back from the store's mirror.
    Restored {
        records: usize,
    },
}

#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum Deleted {
    Session { session_id: String },
    Memories { memories: usize },
}

/// The decision on one attempt at a tool call, and who made it.
#[derive(Clone, Debug, Serialize)]
pub struct ToolRecord {
    pub call_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_id: Option<String>,
    pub session_id: String,
    pub turn_id: String,
    pub name: String,
    /// `ID:tool` as an extension registered it, where `name` is as the model wrote it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runtime_name: Option<String>,
    pub decision: Decision,
    pub decided_by: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    Allow,
    Deny,
}

/// A hook's event, without its content.
pub struct HookRef<'a> {
    pub kind: HookKind,
    pub session_id: Option<&'a str>,
}

impl HookRef<'_> {
    pub(crate) fn record(&self, plugin: &str, action: HookStep) -> Record {
        let session_id = self.session_id.map(str::to_owned);
        Record::Hook { plugin_id: plugin.to_owned(), hook: self.kind, session_id, action }
    }
}

/// That a hook was shown an event, or what it then did.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum HookStep {
    Shown,
    Block,
    Confirm,
    Modify,
    Replace,
    Inject,
    Failed,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum TrustAction {
    Grant,
    Rollback,
    Revoke,
    Disable,
    Enable,
    Reset,
    Edit,
    CreateKey,
    RevokeKey,
}
