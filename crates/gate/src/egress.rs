//! The gate's side of a connection that a sandbox makes through the proxy.

use serde::{Deserialize, Serialize};
use turnhouse_home::Durability;

use crate::{
    Gate, Refusal,
    audit::{
        log::{Log, ReservedRecord},
        record::{Decision, Record},
    },
    policy::enforce,
    trust::HostPort,
};

/// Whose connection it is.
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum Dialer {
    Extension {
        plugin_id: String,
    },
    /// The key relay, on an extension's behalf. It connects only to an endpoint, which the policy has judged as
    /// its call's destination.
    Relay {
        plugin_id: String,
    },
    /// It may have no grant yet: the user has agreed to the errand itself.
    Errand {
        plugin_id: String,
        purpose: Purpose,
    },
    /// The tool call that started the command.
    Command {
        session_id: String,
        turn_id: String,
        call_id: String,
    },
}

/// Why an errand is run.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    Build,
    SignIn,
    Refresh,
}

/// The bytes of one connection, as its sandbox sees them.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Traffic {
    pub sent_bytes: u64,
    pub received_bytes: u64,
}

/// One connection, as both of its records describe it.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Connection {
    connection_id: String,
    host: String,
    port: u16,
    #[serde(flatten)]
    dialer: Dialer,
}

/// Proof that a connection is allowed and on disk.
#[must_use]
pub struct EgressPermit {
    connection: Connection,
    closing: ReservedRecord,
    log: Log,
}

impl Gate {
    /// Puts an errand on record, and gives the name that its connections are recorded under.
    pub async fn admit_errand(&self, plugin: &str, purpose: Purpose) -> Result<Dialer, Refusal> {
        enforce(self.policy()?.on_extension_named(plugin))?;
        let plugin_id = plugin.to_owned();
        self.record(Record::Errand { plugin_id: plugin_id.clone(), purpose }, Durability::Synced)
            .await?;
        Ok(Dialer::Errand { plugin_id, purpose })
    }

    /// Puts on record that traces and metrics are to go to `url`.
    pub async fn admit_telemetry(&self, url: &str) -> Result<(), Refusal> {
        let destination = crate::address::origin(url).unwrap_or_default();
        self.record(Record::Telemetry { destination }, Durability::Synced).await
    }

    /// Puts on record that this log is to go to the team's database at `destination`.
    pub async fn admit_team(&self, destination: String) -> Result<(), Refusal> {
        self.record(Record::Team { destination }, Durability::Synced).await
    }

    /// Checks that the policy allows a connection, and records nothing.
    pub fn check_host(&self, to: &HostPort) -> Result<(), Refusal> {
        enforce(self.policy()?.on_host(to))
    }

    /// Admits a connection that `decided_by` has allowed, if the policy does too. An extension must
    /// also still be trusted.
    pub async fn admit_egress(
        &self,
        dialer: &Dialer,
        to: &HostPort,
        decided_by: &str,
    ) -> Result<EgressPermit, Refusal> {
        let allowed = match dialer {
            Dialer::Extension { plugin_id } => {
                self.check(plugin_id, None).and_then(|_| self.check_host(to))
            }
            Dialer::Relay { plugin_id } => self.check(plugin_id, None).map(drop),
            Dialer::Errand { .. } | Dialer::Command { .. } => self.check_host(to),
        };
        if let Err(refusal) = allowed {
            self.deny_egress(dialer, to, &refusal.code().to_string()).await;
            return Err(refusal);
        }
        let connection = Connection::new(dialer, to);
        let closing = self.log.reserve(Durability::Written).await;
        let record = Record::Egress {
            connection: connection.clone(),
            decision: Decision::Allow,
            decided_by: decided_by.into(),
        };
        self.record(record, Durability::Synced).await?;
        Ok(EgressPermit { connection, closing, log: self.log.clone() })
    }

    /// The denial stands whether or not it can be recorded.
    pub async fn deny_egress(&self, dialer: &Dialer, to: &HostPort, decided_by: &str) {
        let connection = Connection::new(dialer, to);
        let record =
            Record::Egress { connection, decision: Decision::Deny, decided_by: decided_by.into() };
        let _ = self.record(record, Durability::Written).await;
    }
}

impl Connection {
    fn new(dialer: &Dialer, to: &HostPort) -> Self {
        let connection_id = uuid::Uuid::now_v7().to_string();
        Self { connection_id, host: to.host().to_owned(), port: to.port, dialer: dialer.clone() }
    }
}

impl EgressPermit {
    /// Records that the connection has ended.
    pub fn close(self, traffic: Traffic) {
        drop(self.closing.queue(Record::EgressClosed { connection: self.connection, traffic }));
        self.log.commit();
    }
}
