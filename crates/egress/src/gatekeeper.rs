use futures_util::future::BoxFuture;
use turnhouse_gate::{EgressPermit, Refusal, Traffic, trust::HostPort};

/// Decides where one sandbox may connect, and puts each decision on record.
pub trait Gatekeeper: Send + Sync {
    /// It may wait for the user.
    fn admit(&self, wanted: Wanted) -> BoxFuture<'_, Result<Pass, Denial>>;

    /// A connection that was admitted could not be made. Few programs show the proxy's own answer.
    fn note_failure(&self, _why: &str) {}
}

/// A connection that a sandbox asks for.
#[derive(Clone)]
pub struct Wanted {
    pub to: HostPort,
    /// Whether it is to this machine or its own network, which has to be named to be reached.
    pub is_private: bool,
}

/// Why there is no connection, in words for whoever wanted it.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Denial(pub String);

/// The right to make one connection. Dropping it puts the connection's bytes on record.
pub struct Pass {
    pub(crate) traffic: Traffic,
    close: Option<Box<dyn FnOnce(Traffic) + Send + Sync>>,
}

impl Pass {
    /// For a node, whose permit is with its daemon.
    pub fn new(close: impl FnOnce(Traffic) + Send + Sync + 'static) -> Self {
        Self { traffic: Traffic::default(), close: Some(Box::new(close)) }
    }

    /// For a connection whose bytes were counted elsewhere.
    pub fn close(mut self, traffic: Traffic) {
        self.traffic = traffic;
    }
}

impl From<EgressPermit> for Pass {
    fn from(permit: EgressPermit) -> Self {
        Self::new(|traffic| permit.close(traffic))
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        if let Some(close) = self.close.take() {
            close(self.traffic);
        }
    }
}

impl From<Refusal> for Denial {
    fn from(refusal: Refusal) -> Self {
        Self(refusal.to_string())
    }
}
