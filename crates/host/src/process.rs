//! One process of an extension, from spawn to exit.

use std::{sync::Arc, time::Duration};

use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::{
    sync::{Semaphore, SetOnce},
    task::JoinHandle,
    time::timeout,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use turnhouse_gate::{SpawnPermit, trust::Grant};
use turnhouse_process::{Child, Program};
use turnhouse_protocol::{
    Method,
    extension::{Capabilities, Initialize, Initialized, SHUTDOWN},
};
use turnhouse_rpc::{CallError, Closed, Framing, Inbox, Incoming, Options, Peer, RemoteError};

use crate::{Fault, HostError, handshake, host::Context, output::Output};

const MAX_CONCURRENCY: u32 = 4096;
/// How long a process that is ending has for each step: to answer, to exit, to empty its pipes.
const MOMENT: Duration = Duration::from_millis(500);

pub(crate) struct Sidecar {
    pub(crate) process: Arc<Process>,
    pub(crate) grant: Option<Grant>,
    pub(crate) capabilities: Capabilities,
}

pub(crate) struct Process {
    pub(crate) id: String,
    pub(crate) pid: u32,
    pub(crate) peer: Peer,
    pub(crate) slots: Arc<Semaphore>,
    pub(crate) requests: TaskTracker,
    pub(crate) grace: Duration,
    retired: CancellationToken,
    output: Output,
    /// How it ended, in words.
    ending: SetOnce<String>,
}

impl Sidecar {
    pub(crate) async fn start(
        context: &Context,
        permit: SpawnPermit,
        program: &Program,
        greeting: &Initialize,
    ) -> Result<Self, HostError> {
        let process = Process::spawn(context, &greeting.plugin_id, program)?;
        let grant = permit.into_grant();
        let greeted = process.greet(greeting, grant.as_ref(), context.settings.handshake).await;
        let answer = greeted.inspect_err(|_| process.retire())?;
        process
            .slots
            .add_permits(answer.max_concurrency.unwrap_or(1).clamp(1, MAX_CONCURRENCY) as usize);
        Ok(Self { process, grant, capabilities: answer.capabilities })
    }
}

impl Process {
    fn spawn(context: &Context, id: &str, program: &Program) -> Result<Arc<Self>, HostError> {
        let (child, pipes) = Child::spawn(program).map_err(|source| {
            let command = program.path.display().to_string();
            HostError::sidecar(id, Fault::Spawn { command, source: source.into() }, None)
        })?;
        let options = Options {
            max_frame_bytes: context.settings.max_frame_bytes,
            route: request_id,
            ..Options::new(Framing::ContentLength)
        };
        let (peer, inbox) = Peer::start(pipes.stdout, pipes.stdin, options);
        let process = Arc::new(Self {
            id: id.to_owned(),
            pid: child.pid(),
            peer,
            slots: Arc::new(Semaphore::new(0)),
            requests: TaskTracker::new(),
            grace: context.settings.grace,
            retired: CancellationToken::new(),
            output: Output::default(),
            ending: SetOnce::new(),
        });
        tracing::info!(sidecar = id, pid = process.pid, "started");
        let stderr = tokio::spawn(process.output.clone().drain(pipes.stderr));
        tokio::spawn(process.clone().serve(inbox));
        context.tasks.spawn(process.clone().keep(child, stderr, context.stopping.clone()));
        Ok(process)
    }

    async fn greet(
        &self,
        greeting: &Initialize,
        grant: Option<&Grant>,
        patience: Duration,
    ) -> Result<Initialized, HostError> {
        let (fault, detail) =
            match timeout(patience, self.peer.call(Initialize::NAME, greeting)).await {
                Ok(Ok(answer)) => match handshake::check(&answer, grant) {
                    Ok(()) => return Ok(answer),
                    Err(fault) => (fault, None),
                },
                Ok(Err(CallError::Closed(_))) => return Err(self.death(Fault::DiedStarting).await),
                Ok(Err(error @ CallError::Shape(_))) => {
                    (Fault::Handshake("its answer has the wrong shape"), Some(error.to_string()))
                }
                Ok(Err(error)) => {
                    (Fault::Handshake("it answered with an error"), Some(error.to_string()))
                }
                Err(_) => (Fault::SilentStart(patience), Some(self.output.tail())),
            };
        Err(HostError::sidecar(&self.id, fault, detail))
    }

    /// Takes no more requests, and stops once those in flight have ended.
    pub(crate) fn retire(&self) {
        self.slots.close();
        self.requests.close();
        self.retired.cancel();
    }

    pub(crate) fn is_usable(&self) -> bool {
        !self.slots.is_closed() && !self.peer.is_closed()
    }

    /// Waits for the process to end, so that a caller learns why, and not just "broken pipe".
    pub(crate) async fn death(&self, fault: fn(String) -> Fault) -> HostError {
        let ending = self.ending.wait().await.clone();
        HostError::sidecar(&self.id, fault(ending), Some(self.output.tail()))
    }

    async fn serve(self: Arc<Self>, mut inbox: Inbox) {
        while let Some(incoming) = inbox.recv().await {
            match incoming {
                Incoming::Request { id, .. } => {
                    let _ =
                        self.peer.respond::<()>(&id, Err(RemoteError::method_not_found())).await;
                }
                Incoming::Notification { .. } => {}
                Incoming::Stray(text) => self.output.push(&[&text[..], b"\n"].concat()),
            }
        }
    }

    /// Owns the child until it has ended.
    async fn keep(
        self: Arc<Self>,
        mut child: Child,
        stderr: JoinHandle<()>,
        stopping: CancellationToken,
    ) {
        let drained = async {
            self.retired.cancelled().await;
            self.requests.wait().await;
        };
        let asked_to_stop = tokio::select! {
            _ = child.wait() => false,
            _ = self.peer.closed() => false,
            () = drained => true,
            () = stopping.cancelled() => true,
        };
        self.retire();
        if asked_to_stop {
            let _ = timeout(MOMENT, self.peer.call::<serde_json::Value>(SHUTDOWN, &())).await;
        } else {
            // A reply may still be in the pipe of a process that has exited.
            let _ = timeout(MOMENT, self.peer.closed()).await;
        }
        self.peer.close();
        let _ = timeout(MOMENT, child.wait()).await;
        let status = child.terminate(self.grace).await;
        let stop_reading = stderr.abort_handle();
        let _ = timeout(MOMENT, stderr).await;
        stop_reading.abort();

        let ending = match (self.peer.closed().await, status) {
            (Closed::Ended, Ok(status)) => status.to_string(),
            (Closed::Ended, Err(error)) => error.to_string(),
            (breach, _) => breach.to_string(),
        };
        tracing::info!(sidecar = self.id, pid = self.pid, ending, "ended");
        let _ = self.ending.set(ending);
    }
}

fn request_id(_method: &str, params: &RawValue) -> Option<u64> {
    #[derive(Deserialize)]
    struct Addressed {
        request_id: u64,
    }
    serde_json::from_str(params.get()).ok().map(|Addressed { request_id }| request_id)
}
