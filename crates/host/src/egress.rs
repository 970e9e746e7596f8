//! Sidecars' connections: through the proxy to the hosts of a grant, and through the key relay.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use turnhouse_egress::{Denial, Gatekeeper, Lease, Pass, Proxy, Upstream, Wanted};
use turnhouse_gate::{
    Dialer,
    trust::{Grant, Network},
};
use turnhouse_process::Dial;
use turnhouse_protocol::{api::Environment, extension::Endpoint};

use crate::{
    error::{DestinationError, HostError},
    extension::Extension,
};

/// One process's way out of its sandbox. Dropping it ends that process's connections.
pub(crate) struct Egress {
    extension: Arc<Extension>,
    proxy: Proxy,
}

struct Keeper {
    extension: Arc<Extension>,
    dialer: Dialer,
    allowed: Network,
    /// For the audit log.
    decided_by: &'static str,
}

impl Egress {
    pub(crate) fn new(extension: Arc<Extension>, grant: Option<&Grant>) -> Self {
        let allowed = grant.map(|grant| grant.access.sandbox.network.clone()).unwrap_or_default();
        let dialer = Dialer::Extension { plugin_id: extension.id.clone() };
        let keeper = Keeper { extension: extension.clone(), dialer, allowed, decided_by: "grant" };
        Self {
            extension,
            proxy: Proxy::new(Arc::new(keeper), Upstream::of(&Environment::current()), None),
        }
    }

    pub(crate) fn serve(&self, dial: Dial) {
        if self.extension.context.key_relay.is_at(dial.to) {
            dial.allow()
        } else {
            self.proxy.serve(dial)
        }
    }
}

/// If the grant says that the extension holds no keys, this puts the relay in the endpoint's place, for as long as the
/// lease is kept. Take it after the request's permit.
pub(crate) async fn withhold_key(
    extension: &Arc<Extension>,
    grant: Option<&Grant>,
    provider: &str,
    endpoint: &mut Option<Endpoint>,
) -> Result<Option<Lease>, HostError> {
    let is_relayed = grant.is_some_and(|grant| grant.access.key_relay);
    let Some(real) = endpoint.take_if(|_| is_relayed) else { return Ok(None) };
    // The relay connects only to the endpoint, which the user has named.
    let keeper = Keeper {
        extension: extension.clone(),
        allowed: Network::Any(true),
        dialer: Dialer::Relay { plugin_id: extension.id.clone() },
        decided_by: "endpoint",
    };
    let lease =
        extension.context.key_relay.lend(real, Arc::new(keeper)).await.map_err(|error| {
            HostError::Destination {
                id: format!("{}:{provider}", extension.id),
                source: DestinationError::Relay(error.into()),
            }
        })?;
    *endpoint = Some(lease.endpoint.clone());
    Ok(Some(lease))
}

impl Gatekeeper for Keeper {
    fn admit(&self, Wanted { to, is_private }: Wanted) -> BoxFuture<'_, Result<Pass, Denial>> {
        Box::pin(async move {
            let Extension { id, context, log, .. } = &*self.extension;
            if self.allowed.allows(&to, is_private) {
                let permit = context.gate.admit_egress(&self.dialer, &to, self.decided_by).await;
                return Ok(permit
                    .inspect_err(|why| log.denied(&format!("a connection ({why})")))?
                    .into());
            }
            context.gate.deny_egress(&self.dialer, &to, self.decided_by).await;
            let what = format!(
                "a connection to {to}; `turnhouse trust grant {id} --network` sets its hosts"
            );
            log.denied(&what);
            Err(Denial(format!("the sandbox denied {what}")))
        })
    }

    fn note_failure(&self, why: &str) {
        self.extension.log.connection_failed(why);
    }
}
