//! The task that owns a child process.

use std::{sync::Arc, time::Duration};

use serde_json::Value;
use tokio::{io::AsyncReadExt, process::ChildStderr, task::JoinHandle, time::timeout};
use turnhouse_gate::Refusal;
use turnhouse_process::{Child, Exceeded, Report};
use turnhouse_protocol::extension::SHUTDOWN;
use turnhouse_rpc::Closed;

use super::process::{Exit, Process, Retirement};
use crate::{egress::Egress, extension::Extension};

/// How long a process that is ending has for each step: to answer, to exit, to empty its pipes.
const STEP_TIMEOUT: Duration = Duration::from_millis(500);
/// trust.json may be edited by any means, so it has to be polled.
const TRUST_POLL_INTERVAL: Duration = Duration::from_millis(250);

/// Waits for a reason to stop a process, stops it with all that it started, and tells its callers
/// how it ended. Nothing else ever waits on the child.
pub(super) struct Monitor {
    process: Arc<Process>,
    child: Child,
    egress: Egress,
    /// The limit that it was killed for.
    exceeded: Option<Exceeded>,
    stderr_reader: JoinHandle<()>,
}

enum StopCause {
    Died,
    /// It is retired and its calls have ended, or the host is stopping.
    Unneeded,
    Revoked(Refusal),
}

impl Monitor {
    pub(super) fn spawn(process: Arc<Process>, child: Child, stderr: ChildStderr) {
        let extension = process.extension().clone();
        let stderr_reader = tokio::spawn(read_stderr(process.clone(), stderr));
        let egress = Egress::new(extension.clone(), process.grant.as_ref());
        let monitor = Self { process, child, egress, exceeded: None, stderr_reader };
        extension.context.tasks.spawn(extension.processes.track_future(monitor.run()));
    }

    async fn run(mut self) {
        let cause = self.stop_cause().await;
        let process = self.process.clone();
        process.retire(match cause {
            StopCause::Died => Retirement::Died,
            StopCause::Unneeded | StopCause::Revoked(_) => Retirement::Unneeded,
        });
        let how = self.stop(&cause).await;
        process.connection.note(&format!("ended: {how}"));
        process.set_exit(match cause {
            StopCause::Revoked(refusal) => Exit::Revoked(refusal),
            StopCause::Died | StopCause::Unneeded => Exit::Ended(how),
        });
    }

    async fn stop_cause(&mut self) -> StopCause {
        let process = &self.process.clone();
        let extension = process.extension();
        let drained = async {
            process.retired().await;
            process.capacity.drained().await;
        };
        tokio::select! {
            () = self.exited() => StopCause::Died,
            _ = process.connection.peer.closed() => StopCause::Died,
            () = drained => StopCause::Unneeded,
            () = extension.context.stopping.cancelled() => StopCause::Unneeded,
            refusal = watch_trust(process) => StopCause::Revoked(refusal),
        }
    }

    /// Ends the child, as gently as `cause` allows. Returns how it ended, in words.
    async fn stop(mut self, cause: &StopCause) -> String {
        let process = self.process.clone();
        let (extension, peer) = (process.extension(), &process.connection.peer);
        let mut grace = extension.context.settings.load().timing.grace;
        match cause {
            StopCause::Died => {
                // A reply may still be in the pipe of a process that has exited.
                let _ = timeout(STEP_TIMEOUT, peer.closed()).await;
            }
            StopCause::Unneeded => {
                let _ = timeout(STEP_TIMEOUT, peer.call::<Value>(SHUTDOWN, &())).await;
            }
            StopCause::Revoked(_) => grace = Duration::ZERO,
        }
        peer.close();
        let _ = timeout(STEP_TIMEOUT.min(grace), self.exited()).await;
        let status = self.child.terminate(grace).await;
        let _ = timeout(STEP_TIMEOUT, &mut self.stderr_reader).await;
        self.stderr_reader.abort();

        if let Some(limit) = self.exceeded {
            let id = &extension.id;
            let is_server = extension
                .context
                .settings
                .load()
                .plugins
                .get(id)
                .is_some_and(|it| it.server.is_some());
            let table = if is_server { "mcp" } else { "extensions" };
            return format!("{limit}, which can be raised under [{table}.{id}] in config.toml");
        }
        match (peer.closed().await, status) {
            (Closed::Ended, Some(status)) => status.to_string(),
            (Closed::Ended, None) => "it could not be killed".to_owned(),
            (breach, _) => breach.to_string(),
        }
    }

    /// Resolves when the child has exited. Meanwhile it serves the child's sandbox.
    async fn exited(&mut self) {
        loop {
            match self.child.report().await {
                Report::Denied(what) => self.process.extension().log.denied(&what),
                Report::Dial(dial) => self.egress.serve(dial),
                Report::Exceeded(limit) => self.exceeded = Some(limit),
                Report::Exited(_) => return,
            }
        }
    }
}

/// Reads by bytes, not lines, so that nothing the sidecar writes can fill the pipe.
async fn read_stderr(process: Arc<Process>, mut stderr: ChildStderr) {
    let mut buffer = vec![0; 16 * 1024];
    while let Ok(read @ 1..) = stderr.read(&mut buffer).await {
        process.stderr.lock().push(&buffer[..read]);
        process.extension().log.stderr(&buffer[..read]);
    }
}

/// Resolves when the process's grant is revoked. If the grant is only changed, or the extension
/// disabled or forbidden, this retires the process, so that its calls can finish.
async fn watch_trust(process: &Process) -> Refusal {
    let Extension { id, context, recheck_trust, .. } = &**process.extension();
    loop {
        let _ = timeout(TRUST_POLL_INTERVAL, recheck_trust.notified()).await;
        let Ok(trust) = context.gate.trust() else { continue };
        if process.grant.is_some() && !trust.grants.contains_key(id) {
            return Refusal::NoGrant(id.clone());
        }
        match context.gate.check(id, None) {
            Ok(grant) if grant == process.grant => {}
            // No call gets through meanwhile.
            Err(Refusal::TrustUnreadable { .. } | Refusal::PolicyUnreadable { .. }) => {}
            _ => process.retire(Retirement::Unneeded),
        }
    }
}
