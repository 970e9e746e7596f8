//! One process of an extension, from spawn to exit.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, value::RawValue};
use tokio::{
    io::AsyncReadExt,
    process::ChildStderr,
    sync::{Semaphore, SetOnce},
    task::JoinHandle,
    time::{Instant, timeout},
};
use tokio_util::task::TaskTracker;
use turnhouse_gate::{Refusal, SpawnPermit, trust::Grant};
use turnhouse_process::{Child, Report, Tail};
use turnhouse_protocol::{
    Method,
    extension::{Capabilities, Initialize, SHUTDOWN},
};
use turnhouse_rpc::{CallError, Closed, Framing, Options, Peer, Route};

use crate::{
    Fault, HostError, command,
    extension::{Catalogue, Extension},
    handshake,
    launch::{Launch, spawn_fault},
    manifest::Protocol,
    nested::Parents,
    shares::Shares,
    v1,
};

const MAX_CONCURRENCY: u32 = 4096;
const STDERR_TAIL_BYTES: usize = 2048;
/// How long a process that is ending has for each step: to answer, to exit, to empty its pipes.
const MOMENT: Duration = Duration::from_millis(500);
/// trust.json may be edited by any means, so a running process has to look.
const TRUST_EVERY: Duration = Duration::from_millis(250);

pub(crate) struct Process {
    pub(crate) extension: Arc<Extension>,
    pub(crate) grant: Option<Grant>,
    pub(crate) protocol: Protocol,
    pub(crate) pid: u32,
    pub(crate) peer: Peer,
    pub(crate) slots: Arc<Semaphore>,
    pub(crate) slot_count: AtomicUsize,
    pub(crate) shares: Shares,
    pub(crate) parents: Parents,
    /// The requests that have a slot or wait for one.
    pub(crate) requests: TaskTracker,
    pub(crate) activity: Activity,
    pub(crate) stderr: Mutex<Tail>,
    pub(crate) catalogue: SetOnce<Arc<Catalogue>>,
    retired: SetOnce<Retirement>,
    ending: SetOnce<Ending>,
}

pub(crate) struct Activity {
    pub(crate) sent: AtomicU64,
    pub(crate) answered: AtomicU64,
    pub(crate) latest: Mutex<Instant>,
}

/// Why a process takes no more requests.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Retirement {
    Died,
    Hung,
    Unneeded,
}

enum Ending {
    Revoked(Refusal),
    Other(String),
}

impl Process {
    /// Gives the process once it has answered `initialize`, and what it registered.
    pub(crate) async fn start(
        extension: &Arc<Extension>,
        permit: SpawnPermit,
        Launch { program, protocol, greeting, secrets, .. }: Launch,
        patience: Duration,
    ) -> Result<(Arc<Self>, Arc<Catalogue>), HostError> {
        secrets.iter().for_each(|secret| extension.logbook.hide(secret));
        let command = program.path.display().to_string();
        let spawned = Child::spawn(program).await;
        let (child, pipes) =
            spawned.map_err(|source| extension.fault(spawn_fault(&command, source), None))?;
        let options = Options {
            max_frame_bytes: extension.context.settings.load().max_frame_bytes,
            route: if protocol == Protocol::V1 { v1::route } else { route },
            ..Options::new(Framing::ContentLength)
        };
        let (peer, inbox) = Peer::start(pipes.stdout, pipes.stdin, options);
        let process = Arc::new(Self {
            extension: extension.clone(),
            grant: permit.into_grant(),
            protocol,
            pid: child.pid(),
            peer,
            slots: Arc::new(Semaphore::new(0)),
            slot_count: 0.into(),
            shares: Shares::default(),
            parents: Parents::default(),
            requests: TaskTracker::new(),
            activity: Activity {
                sent: 0.into(),
                answered: 0.into(),
                latest: Instant::now().into(),
            },
            stderr: Tail::new(STDERR_TAIL_BYTES).into(),
            catalogue: SetOnce::new(),
            retired: SetOnce::new(),
            ending: SetOnce::new(),
        });
        extension.starts.fetch_add(1, Ordering::Relaxed);
        process.note("started");
        let stderr = tokio::spawn(process.clone().drain(pipes.stderr));
        tokio::spawn(process.clone().serve(inbox));
        extension
            .context
            .tasks
            .spawn(extension.processes.track_future(process.clone().keep(child, stderr)));

        let greeted = process.greet(&greeting, patience).await;
        let Capabilities { providers, tools, .. } =
            greeted.inspect_err(|_| process.retire(Retirement::Unneeded))?;
        let tools = Arc::new(tools).into();
        let catalogue = Arc::new(Catalogue { grant: process.grant.clone(), providers, tools });
        let _ = process.catalogue.set(catalogue.clone());
        Ok((process, catalogue))
    }

    async fn greet(
        &self,
        greeting: &Initialize,
        patience: Duration,
    ) -> Result<Capabilities, HostError> {
        let params = v1::adapt(self.protocol, greeting, &v1::INITIALIZE_KEYS);
        let (fault, detail) =
            match timeout(patience, self.peer.call::<Value>(Initialize::NAME, &params)).await {
                Ok(Ok(answer)) => match handshake::check(&answer, greeting, self.grant.as_ref()) {
                    Ok(answer) => {
                        let concurrency =
                            answer.max_concurrency.filter(|_| self.protocol == Protocol::V2);
                        let slots = concurrency.unwrap_or(1).clamp(1, MAX_CONCURRENCY) as usize;
                        self.slot_count.store(slots, Ordering::Relaxed);
                        self.slots.add_permits(slots);
                        *self.activity.latest.lock() = Instant::now();
                        return Ok(answer.capabilities);
                    }
                    Err(refused) => refused,
                },
                Ok(Err(CallError::Closed(_))) => {
                    return Err(self.death(Fault::DiedStarting, || Some(0)).await);
                }
                Ok(Err(error)) => {
                    (Fault::Handshake("it answered with an error"), Some(error.to_string()))
                }
                Err(_) => {
                    let said = Some(self.stderr.lock().after(0)).filter(|said| !said.is_empty());
                    (
                        Fault::SilentStart(patience),
                        said.or_else(|| self.extension.logbook.stray_sample()),
                    )
                }
            };
        Err(self.extension.fault(fault, detail))
    }

    /// Takes no more requests, and stops once those in flight have ended.
    pub(crate) fn retire(&self, why: Retirement) {
        self.slots.close();
        self.shares.close();
        self.requests.close();
        let _ = self.retired.set(why);
    }

    pub(crate) async fn retired(&self) -> Retirement {
        *self.retired.wait().await
    }

    pub(crate) fn is_usable(&self) -> bool {
        !self.slots.is_closed() && !self.peer.is_closed()
    }

    pub(crate) async fn ended(&self) {
        self.ending.wait().await;
    }

    /// Waits for the process to end, so that a caller learns why, and not just "broken pipe".
    /// The detail is its stderr from the offset that `shown_from` gives.
    pub(crate) async fn death(
        &self,
        fault: fn(String) -> Fault,
        shown_from: impl FnOnce() -> Option<u64>,
    ) -> HostError {
        match self.ending.wait().await {
            Ending::Revoked(refusal) => refusal.clone().into(),
            Ending::Other(how) => {
                let detail = shown_from().map(|offset| self.stderr.lock().after(offset));
                self.extension.fault(fault(how.clone()), detail)
            }
        }
    }

    pub(crate) fn note(&self, what: &str) {
        tracing::info!(sidecar = self.extension.id, pid = self.pid, "{what}");
        self.extension.logbook.note(format_args!("process {} {what}", self.pid));
    }

    /// Reads by bytes, not lines, so that nothing the sidecar writes can fill the pipe.
    async fn drain(self: Arc<Self>, mut stderr: ChildStderr) {
        let mut buffer = vec![0; 16 * 1024];
        while let Ok(read @ 1..) = stderr.read(&mut buffer).await {
            self.stderr.lock().push(&buffer[..read]);
            self.extension.logbook.stderr(&buffer[..read]);
        }
    }

    /// Owns the child until it and all that it started have ended.
    async fn keep(self: Arc<Self>, mut child: Child, mut stderr: JoinHandle<()>) {
        let context = &self.extension.context;
        let drained = async {
            self.retired().await;
            self.requests.wait().await;
        };
        let mut revoked = None;
        let why = tokio::select! {
            () = self.exit_of(&mut child) => Retirement::Died,
            _ = self.peer.closed() => Retirement::Died,
            () = drained => Retirement::Unneeded,
            () = context.stopping.cancelled() => Retirement::Unneeded,
            refusal = self.revocation() => {
                revoked = Some(refusal);
                Retirement::Unneeded
            }
        };
        self.retire(why);
        let grace =
            if revoked.is_some() { Duration::ZERO } else { context.settings.load().timing.grace };
        if why == Retirement::Died {
            // A reply may still be in the pipe of a process that has exited.
            let _ = timeout(MOMENT, self.peer.closed()).await;
        } else if revoked.is_none() {
            let _ = timeout(MOMENT, self.peer.call::<Value>(SHUTDOWN, &())).await;
        }
        self.peer.close();
        let _ = timeout(MOMENT.min(grace), self.exit_of(&mut child)).await;
        let status = child.terminate(grace).await;
        let _ = timeout(MOMENT, &mut stderr).await;
        stderr.abort();

        let how = match (self.peer.closed().await, status) {
            (Closed::Ended, Some(status)) => status.to_string(),
            (Closed::Ended, None) => "it could not be killed".to_owned(),
            (breach, _) => breach.to_string(),
        };
        self.note(&format!("ended: {how}"));
        let _ = self.ending.set(revoked.map_or(Ending::Other(how), Ending::Revoked));
    }

    async fn exit_of(&self, child: &mut Child) {
        while let Report::Denied(what) = child.report().await {
            self.extension.logbook.denied(&what);
        }
    }

    /// Resolves when the grant is gone. One that is only changed or disabled lets calls finish.
    async fn revocation(&self) -> Refusal {
        let Extension { id, context, recheck, .. } = &*self.extension;
        loop {
            let _ = timeout(TRUST_EVERY, recheck.notified()).await;
            let Ok(trust) = context.gate.trust() else { continue };
            let grant = trust.grants.get(id).filter(|_| self.grant.is_some());
            if self.grant.is_some() && grant.is_none() {
                return Refusal::NoGrant(id.clone());
            }
            if grant != self.grant.as_ref()
                || trust.disabled.get(id).is_some_and(|entry| entry.disabled)
            {
                self.retire(Retirement::Unneeded);
            }
        }
    }
}

fn route(method: &str, params: &RawValue) -> Route {
    #[derive(Deserialize)]
    struct Addressed {
        request_id: u64,
    }
    if command::is_output(method) {
        return Route::Every;
    }
    serde_json::from_str(params.get())
        .map_or(Route::Inbox, |Addressed { request_id }| Route::Request(request_id))
}
