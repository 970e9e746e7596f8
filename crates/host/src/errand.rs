//! A program that runs to its end on an extension's behalf: a build, a sign-in, or a token's refresh.
//!
//! It is always confined, and its only way out is the proxy, so each of its connections is on record.

use std::{collections::BTreeSet, process::ExitStatus, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::net::lookup_host;
use tokio_util::task::AbortOnDropHandle;
use turnhouse_egress::{Denial, Gatekeeper, Pass, Proxy, Upstream, Wanted, proxy_variables};
use turnhouse_gate::{
    Dialer, Gate, Purpose,
    trust::{HostPort, Network},
};
use turnhouse_process::{
    Child, Pipes, Program, Report,
    sandbox::{self, Policy},
};
use turnhouse_protocol::api::Environment;

use crate::error::{Fault, HostError};

const MAX_DENIALS: usize = 16;

pub struct Errand<'a> {
    pub gate: &'a Arc<Gate>,
    pub id: &'a str,
    pub purpose: Purpose,
    pub reach: Reach,
}

/// Where an errand may connect.
#[derive(Clone, Default)]
pub struct Reach {
    /// Any host of the internet. That leaves out this machine and its own network.
    pub is_public: bool,
    pub named: Network,
    /// Hosts that the user has chosen, which are reached at whatever address they have.
    pub chosen: BTreeSet<HostPort>,
    /// Whether that goes for all of their ports.
    pub at_any_port: bool,
}

/// Dropping it kills the errand.
pub struct Running(AbortOnDropHandle<Finished>);

#[derive(Default)]
pub struct Finished {
    pub status: Option<ExitStatus>,
    /// What its sandbox refused, and the connections that failed, in words.
    pub obstacles: BTreeSet<String>,
}

struct Keeper {
    gate: Arc<Gate>,
    dialer: Dialer,
    reach: Reach,
    obstacles: Mutex<BTreeSet<String>>,
}

impl Errand<'_> {
    /// Starts `program`, which has the files that `policy` gives it.
    pub async fn start(
        self,
        mut program: Program,
        policy: Policy,
    ) -> Result<(Running, Pipes), HostError> {
        let Self { gate, id, purpose, mut reach } = self;
        let failed = |fault| HostError::Sidecar { id: id.to_owned(), fault, detail: None };
        let network = sandbox::Network::Brokered(None);
        sandbox::check(&network).map_err(|source| {
            failed(Fault::Unconfinable { id: id.to_owned(), source: source.into() })
        })?;
        program.sandbox = Some(Policy { network, ..policy });
        program.env.extend(proxy_variables(""));
        let dialer = gate.admit_errand(id, purpose).await?;
        for host in reach.chosen.clone() {
            reach.chosen.extend(
                lookup_host((host.host(), host.port))
                    .await
                    .into_iter()
                    .flatten()
                    .map(HostPort::from),
            );
        }

        let command = program.path.display().to_string();
        let (child, pipes) =
            Child::spawn(program).await.map_err(|source| failed(Fault::spawn(&command, source)))?;
        let keeper = Keeper { gate: gate.clone(), dialer, reach, obstacles: Mutex::default() };
        Ok((Running(AbortOnDropHandle::new(tokio::spawn(serve(child, keeper.into())))), pipes))
    }
}

impl Running {
    /// Waits until the program has ended, and all that it left running has been killed.
    pub async fn finished(self) -> Finished {
        self.0.await.unwrap_or_default()
    }
}

async fn serve(mut child: Child, keeper: Arc<Keeper>) -> Finished {
    let proxy = Proxy::new(keeper.clone(), Upstream::of(&Environment::current()), None);
    loop {
        match child.report().await {
            Report::Dial(dial) => proxy.serve(dial),
            Report::Denied(what) => keeper.note_failure(&format!("the sandbox denied {what}")),
            Report::Exceeded(limit) => keeper.note_failure(&limit.to_string()),
            Report::Exited(_) => break,
        }
    }
    let status = child.terminate(Duration::ZERO).await;
    Finished { status, obstacles: keeper.obstacles.lock().clone() }
}

impl Reach {
    fn allows(&self, Wanted { to, is_private }: &Wanted) -> bool {
        let is_chosen =
            |it: &HostPort| it.host() == to.host() && (self.at_any_port || it.port == to.port);
        let is_named = matches!(self.named, Network::List(_)) && self.named.allows(to, *is_private);
        self.is_public && !is_private || is_named || self.chosen.iter().any(is_chosen)
    }
}

impl Gatekeeper for Keeper {
    fn admit(&self, wanted: Wanted) -> BoxFuture<'_, Result<Pass, Denial>> {
        Box::pin(async move {
            let Self { gate, dialer, reach, .. } = self;
            if reach.allows(&wanted) {
                let permit = gate.admit_egress(dialer, &wanted.to, "consent").await;
                return Ok(permit.inspect_err(|why| self.note_failure(&why.to_string()))?.into());
            }
            gate.deny_egress(dialer, &wanted.to, "consent").await;
            let denial = format!(
                "the sandbox denied a connection to {}, which --network would allow",
                wanted.to
            );
            self.note_failure(&denial);
            Err(Denial(denial))
        })
    }

    fn note_failure(&self, why: &str) {
        let mut obstacles = self.obstacles.lock();
        if obstacles.len() < MAX_DENIALS {
            obstacles.insert(why.to_owned());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_private_address_is_reached_only_if_it_is_named() {
        let host = |text: &str| HostPort::try_from(text.to_owned()).unwrap();
        let reach = Reach {
            is_public: true,
            named: Network::Any(true),
            chosen: [host("10.0.0.1:80")].into(),
            at_any_port: false,
        };
        let allows = |to, is_private| reach.allows(&Wanted { to: host(to), is_private });
        assert!(allows("example.com:443", false) && allows("10.0.0.1:80", true));
        assert!(!allows("10.0.0.1:22", true) && !allows("10.0.0.2:80", true));
    }
}
