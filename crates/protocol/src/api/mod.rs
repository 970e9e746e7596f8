//! The socket API: JSON-RPC 2.0, one object a line, with named params.

mod audit;
mod catalogue;
mod command;
mod daemon;
mod extension;
mod memory;
mod policy;
mod process;
mod session;
mod stages;
mod store;
mod stream;
mod turn;
mod undo;
mod workflow;

use std::{collections::BTreeMap, fmt};

pub use audit::*;
pub use catalogue::*;
pub use command::*;
pub use daemon::*;
pub use extension::*;
pub use memory::*;
pub use policy::*;
pub use process::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use session::*;
pub use stages::*;
pub use store::*;
pub use stream::*;
pub use turn::*;
pub use undo::*;
pub use workflow::*;

use crate::TurnResult;

/// Raised only if the API ever has to change in a way that is not an addition.
pub const VERSION: u32 = 1;

/// The notification that carries a subscription's events.
pub const SESSION_EVENT: &str = "session.event";
pub const SESSION_UNSUBSCRIBE: &str = "session.unsubscribe";
/// The same two for `model.stream`.
pub const MODEL_EVENT: &str = "model.event";
pub const MODEL_UNSUBSCRIBE: &str = "model.unsubscribe";
/// And for `daemon.subscribe`.
pub const DAEMON_EVENT: &str = "daemon.event";
pub const DAEMON_UNSUBSCRIBE: &str = "daemon.unsubscribe";

crate::methods! {
    "daemon.status": DaemonStatus => DaemonInfo,
    "daemon.shutdown": DaemonShutdown => DaemonInfo,
    "daemon.reload": DaemonReload => ConfigReloaded,
    "daemon.restart": DaemonRestart => DaemonInfo,
    "daemon.subscribe": DaemonSubscribe => u64,
    "session.create": SessionCreate => SessionRef,
    "session.get": SessionGet => SessionPage,
    "session.list": SessionList => Sessions,
    "session.update": SessionUpdate => SessionInfo,
    "session.diff": SessionDiff => FileChanges,
    "session.rewind": SessionRewind => Rewound,
    "session.fork": SessionFork => SessionRef,
    "session.compact": SessionCompact => TurnResult,
    "session.delete": SessionDelete => SessionRef,
    "session.subscribe": SessionSubscribe => u64,
    "turn.start": TurnStart => TurnRef,
    "turn.wait": TurnWait => TurnResult,
    "turn.run": TurnRun => TurnResult,
    "turn.cancel": TurnCancel => TurnRef,
    "turn.renew": TurnRenew => TurnRef,
    "turn.steer": TurnSteer => TurnRef,
    "workflow.start": WorkflowStart => TurnRef,
    "workflow.run": WorkflowRun => TurnResult,
    "approval.answer": ApprovalAnswer => ApprovalAnswer,
    "approval.list": ApprovalList => Approvals,
    "command.list": CommandList => Commands,
    "command.expand": CommandExpand => Expanded,
    "memory.list": MemoryList => Memories,
    "memory.delete": MemoryDelete => MemoriesDeleted,
    "extension.list": ExtensionList => Extensions,
    "extension.get": ExtensionGet => ExtensionDetails,
    "extension.reload": ExtensionReload => Reloaded,
    "extension.invoke": ExtensionInvoke => Invoked,
    "extension.disable": ExtensionDisable => TrustNarrowed,
    "extension.revoke": ExtensionRevoke => TrustNarrowed,
    "model.list": ModelList => Models,
    "model.pick": ModelPick => PickedModel,
    "model.stream": ModelStream => u64,
    "model.count_tokens": ModelCountTokens => TokenCount,
    "tool.list": ToolList => Tools,
    "tool.result": ToolResult => SessionRef,
    "session.processes": SessionProcesses => Processes,
    "session.kill": SessionKill => SessionKill,
    "store.repair": StoreRepair => StoreRepaired,
    "audit.list": AuditList => AuditRecords,
    "audit.get": AuditGet => AuditCall,
    "audit.summary": AuditSummary => Summary,
    "audit.hosts": AuditHosts => HostsReached,
    "audit.verify": AuditVerify => AuditVerified,
    "policy.explain": PolicyExplain => PolicyExplained,
    "budget.list": BudgetList => Budgets,
    "key.check": KeyCheck => KeyChecked,
}

/// JSON-RPC error codes beyond the standard ones.
pub mod error_code {
    /// Nothing has that id.
    pub const NOT_FOUND: i32 = -32001;
    /// Too many connections, subscriptions or queued turns, or the daemon is stopping.
    pub const BUSY: i32 = -32002;
    /// The store could not be read or written.
    pub const STORAGE: i32 = -32003;
    /// The gate refused it. `data.code` says why.
    pub const REFUSED: i32 = -32004;
    /// config.toml cannot be read, or is invalid.
    pub const BAD_CONFIG: i32 = -32005;
}

/// A client's environment variables. The daemon keeps them in memory only.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Environment(BTreeMap<String, String>);

impl Environment {
    /// This process's variables, leaving out any that are not UTF-8.
    pub fn current() -> Self {
        std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .collect()
    }

    /// A variable's value, unless it is unset or empty.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }
}

impl<K: Into<String>, V: Into<String>> FromIterator<(K, V)> for Environment {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(variables: I) -> Self {
        Self(variables.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
    }
}

// The values hold keys.
impl fmt::Debug for Environment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}
