//! The overseer, across a link. The proxy is on the node, and the gate and the user are with the daemon.

use std::{
    collections::{HashMap, HashSet},
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};
use turnhouse_egress::{Denial, Pass};
use turnhouse_gate::Traffic;
use turnhouse_rpc::{CallError, Peer, RemoteError, RequestId};

use super::{policy::NodePolicy, wire};
use crate::{
    call::CallIds,
    clock::Clock,
    session::{Overseer, Oversight, WantedHost},
};

/// More than any number of commands would have open. It bounds what a node can make the daemon hold.
const MAX_PASSES: usize = 4096;

#[derive(Serialize, Deserialize)]
struct Closed {
    pass: u64,
    traffic: Traffic,
}

/// The node's end.
pub(super) struct RemoteOverseer {
    pub(super) peer: Peer,
    pub(super) policy: NodePolicy,
    /// The calls' time, which stands still while the daemon decides.
    pub(super) clock: Clock,
}

/// The daemon's end. Dropping it records the connections that the node never closed.
pub(super) struct OversightServer {
    overseer: Arc<Overseer>,
    /// Those that the daemon has sent, so that a node cannot put anything else on record.
    calls: Mutex<HashSet<CallIds>>,
    passes: Mutex<HashMap<u64, Pass>>,
    next_pass: AtomicU64,
}

impl Oversight for RemoteOverseer {
    fn admit(&self, wanted: WantedHost) -> BoxFuture<'_, Result<Pass, Denial>> {
        Box::pin(async move {
            let denial = |why| Denial(format!("a connection to {} ({why})", wanted.to));
            if !self.policy.allows_network() {
                return Err(denial("see [node] in the node's config.toml"));
            }
            let _pause = self.clock.pause();
            let pass =
                self.peer.call(wire::CONNECT, &wanted).await.map_err(|error| match error {
                    CallError::Remote(error) => Denial(error.message),
                    _ => denial("the link to the daemon is lost"),
                })?;
            let (peer, runtime) = (self.peer.clone(), tokio::runtime::Handle::current());
            Ok(Pass::new(move |traffic| {
                runtime.spawn(
                    async move { peer.notify(wire::CLOSED, &Closed { pass, traffic }).await },
                );
            }))
        })
    }

    fn open(&self, ids: CallIds, device: PathBuf) -> BoxFuture<'_, bool> {
        Box::pin(async move {
            let _pause = self.clock.pause();
            self.policy.allows_writing(&device)
                && self.peer.call(wire::DEVICE, &(ids, device)).await.unwrap_or(false)
        })
    }
}

impl OversightServer {
    pub(super) fn new(overseer: Arc<Overseer>) -> Self {
        Self {
            overseer,
            calls: Mutex::default(),
            passes: Mutex::default(),
            next_pass: AtomicU64::default(),
        }
    }

    pub(super) fn expect(&self, ids: &CallIds) {
        self.calls.lock().insert(ids.clone());
    }

    pub(super) async fn answer(
        &self,
        peer: &Peer,
        id: &RequestId,
        method: &str,
        params: &RawValue,
    ) {
        let refused = |why: String| RemoteError::new(RemoteError::INVALID_PARAMS, why);
        let answer = async {
            match method {
                wire::CONNECT => {
                    let wanted = serde_json::from_str::<WantedHost>(params.get()).ok();
                    let wanted = wanted.filter(|it| {
                        self.calls.lock().contains(&it.ids) && self.passes.lock().len() < MAX_PASSES
                    });
                    let wanted = wanted.ok_or_else(|| {
                        refused("a connection (the daemon cannot take it)".into())
                    })?;
                    let pass =
                        self.overseer.admit(wanted).await.map_err(|Denial(why)| refused(why))?;
                    let number = self.next_pass.fetch_add(1, Ordering::Relaxed);
                    self.passes.lock().insert(number, pass);
                    Ok(Value::from(number))
                }
                wire::DEVICE => {
                    let (ids, device) = serde_json::from_str(params.get())
                        .map_err(|error| refused(error.to_string()))?;
                    Ok(self.overseer.open(ids, device).await.into())
                }
                _ => Err(RemoteError::method_not_found()),
            }
        };
        let _ = peer.respond(id, answer.await).await;
    }

    pub(super) fn close(&self, params: &RawValue) {
        if let Ok(Closed { pass, traffic }) = serde_json::from_str(params.get())
            && let Some(pass) = self.passes.lock().remove(&pass)
        {
            pass.close(traffic);
        }
    }
}
