use std::sync::Arc;

use turnhouse_gate::Glob;
use turnhouse_telemetry::Parent;

use crate::lease::Lease;

/// On whose behalf a turn or a call is made.
#[derive(Clone, Default)]
pub struct Requester {
    /// As the audit log has it.
    pub client: Option<String>,
    /// The name of an application's key.
    pub key: Option<String>,
    /// The only models that may be called.
    pub only_models: Option<Arc<[Glob]>>,
    pub lease: Option<Lease>,
    /// The client's own span.
    pub trace: Parent,
}
