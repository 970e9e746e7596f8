//! One running process of an extension, as its callers see it.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::SetOnce;
use turnhouse_gate::{Refusal, trust::Grant};
use turnhouse_process::Tail;

use super::{activity::Activity, capacity::Capacity};
use crate::{
    error::{Fault, HostError},
    extension::{Extension, connection::Connection, registration::Registration},
    services::nested::ParentCalls,
    synaps::Protocol,
};

const STDERR_TAIL_BYTES: usize = 2048;

/// A process that has finished its handshake, with what it registered.
#[derive(Clone)]
pub(crate) struct Sidecar {
    pub(crate) process: Arc<Process>,
    pub(crate) registration: Arc<Registration>,
}

/// The shared state of one process. The child itself belongs to its `Monitor`.
///
/// A process is first *retired*, after which it takes no new requests, and later *ends*. Each
/// happens once, and the first reason given is the one that every caller sees.
pub(crate) struct Process {
    pub(crate) connection: Arc<Connection>,
    /// The grant that it was started under. `None` for a bundled sidecar.
    pub(crate) grant: Option<Grant>,
    pub(crate) capacity: Capacity,
    pub(crate) activity: Activity,
    pub(crate) parents: Arc<ParentCalls>,
    /// The end of its stderr, to explain a crash.
    pub(crate) stderr: Mutex<Tail>,
    retirement: SetOnce<Retirement>,
    exit: SetOnce<Exit>,
}

/// Why a process takes no more requests.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Retirement {
    Died,
    /// It did not end a canceled request in time.
    Hung,
    /// It is idle, replaced or no longer trusted, or the host is stopping.
    Unneeded,
}

/// How a process ended.
pub(super) enum Exit {
    /// It was killed because its grant was revoked.
    Revoked(Refusal),
    /// Its exit status, or how it broke the protocol, in words.
    Ended(String),
}

impl Process {
    pub(crate) fn new(connection: Connection, grant: Option<Grant>) -> Self {
        let connection = Arc::new(connection);
        Self {
            parents: Arc::new(ParentCalls::new(connection.clone(), grant.as_ref())),
            connection,
            grant,
            capacity: Capacity::new(),
            activity: Activity::new(),
            stderr: Tail::new(STDERR_TAIL_BYTES).into(),
            retirement: SetOnce::new(),
            exit: SetOnce::new(),
        }
    }

    pub(crate) fn extension(&self) -> &Arc<Extension> {
        &self.connection.extension
    }

    pub(crate) fn protocol(&self) -> Protocol {
        self.connection.protocol
    }

    /// Whether it still takes requests.
    pub(crate) fn is_usable(&self) -> bool {
        !self.capacity.is_closed() && !self.connection.peer.is_closed()
    }

    /// Takes no more requests, and stops once those in flight have ended.
    pub(crate) fn retire(&self, why: Retirement) {
        self.capacity.close();
        let _ = self.retirement.set(why);
    }

    pub(super) async fn retired(&self) -> Retirement {
        *self.retirement.wait().await
    }

    pub(super) fn set_exit(&self, exit: Exit) {
        let _ = self.exit.set(exit);
    }

    pub(crate) async fn ended(&self) {
        self.exit.wait().await;
    }

    /// Waits for the process to end and returns why, so that a caller learns more than "broken
    /// pipe". The error's detail is stderr from the offset that `stderr_from` then gives, if any.
    pub(crate) async fn exit_error(
        &self,
        fault: fn(String) -> Fault,
        stderr_from: impl FnOnce() -> Option<u64>,
    ) -> HostError {
        match self.exit.wait().await {
            Exit::Revoked(refusal) => refusal.clone().into(),
            Exit::Ended(how) => {
                let detail = stderr_from().map(|offset| self.stderr.lock().after(offset));
                self.extension().fault(fault(how.clone()), detail)
            }
        }
    }
}
