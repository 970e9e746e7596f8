use turnhouse_telemetry::Parent;

/// On whose behalf a turn or a call is made.
#[derive(Clone, Default)]
pub struct Requester {
    /// As the audit log has it.
    pub client: Option<String>,
    /// The name of an application's key.
    pub key: Option<String>,
    /// The client's own span.
    pub trace: Parent,
}
