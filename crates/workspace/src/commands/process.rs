//! One command, from its start until all that it has started are gone.

use std::{pin::pin, process::ExitStatus, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{ChildStdin, ChildStdout},
    sync::{SetOnce, watch},
    time::timeout,
};
use tokio_util::sync::CancellationToken;
use turnhouse_egress::Proxy;
use turnhouse_home::text::push_note;
use turnhouse_process::{
    Child, Exceeded, Report, SpareWarden, Stdio,
    sandbox::{Network, Policy},
};
use turnhouse_protocol::extension::ToolOutput;

use super::{
    capture::Capture,
    denials,
    keeper::{CommandGatekeeper, Denials},
    launch::Launch,
};
use crate::{call::CallContext, error::OperationError, settings::WorkspaceSettings};

/// How long what is left of a command has after SIGTERM.
const GRACE: Duration = Duration::from_millis(500);
const DRAIN: Duration = Duration::from_millis(250);
/// Of a command that ends with its call, this much of the start is kept besides the end.
const HEAD_BYTES: usize = 4 * 1024 * 1024;
const LASTING_HEAD_BYTES: usize = 64 * 1024;

/// A task of its own reads its output and answers its warden, whether or not a call is watching.
pub(super) struct Process {
    pub(super) pid: u32,
    pub(super) has_terminal: bool,
    /// Canceling it ends the command.
    pub(super) stop: CancellationToken,
    pub(super) ending: SetOnce<Ending>,
    pub(super) output: watch::Sender<Capture>,
    input: tokio::sync::Mutex<Option<ChildStdin>>,
    settings: Arc<WorkspaceSettings>,
    policy: Option<Policy>,
    denials: Arc<Denials>,
}

#[derive(Default)]
pub(super) struct Ending {
    /// None if it was stopped.
    pub(super) status: Option<ExitStatus>,
    exceeded: Option<Exceeded>,
}

impl Process {
    /// Also gives its task, for the caller to spawn. Only one that `lasts` has any input.
    pub(super) async fn start(
        Launch { program, upstream, registries }: Launch,
        settings: &Arc<WorkspaceSettings>,
        warden: &SpareWarden,
        call: &CallContext,
        lasts: bool,
        stop: CancellationToken,
    ) -> Result<(Arc<Self>, impl Future<Output = ()> + use<>), OperationError> {
        let (policy, has_terminal) = (program.sandbox.clone(), program.stdio == Stdio::Terminal);
        let (child, pipes) = warden.spawn(program).await.map_err(OperationError::Io)?;
        let denials = Arc::<Denials>::default();
        let keeper = CommandGatekeeper {
            oversight: call.oversight.clone(),
            ids: call.ids.clone(),
            registries,
            denials: denials.clone(),
            control: (!has_terminal).then(|| child.control()),
            pause: Mutex::default(),
        };
        let localhost = match policy.as_ref().map(|policy| &policy.network) {
            Some(Network::Brokered(localhost)) => localhost.clone(),
            _ => None,
        };
        let proxy = Proxy::new(Arc::new(keeper), upstream, localhost);
        let process = Arc::new(Self {
            pid: child.pid(),
            has_terminal,
            stop,
            ending: SetOnce::new(),
            output: watch::Sender::new(Capture::new(if lasts {
                LASTING_HEAD_BYTES
            } else {
                HEAD_BYTES
            })),
            input: lasts.then_some(pipes.stdin).into(),
            settings: settings.clone(),
            policy,
            denials,
        });
        Ok((process.clone(), process.run(child, pipes.stdout, proxy)))
    }

    /// Gives up once the process has taken none of it for `patience`.
    pub(super) async fn write(&self, text: &str, patience: Duration) -> Result<(), OperationError> {
        let mut input = self.input.lock().await;
        let input = input.as_mut().ok_or(OperationError::NoInput)?;
        let mut typed = 0;
        while typed < text.len() {
            let written = timeout(patience, input.write(&text.as_bytes()[typed..])).await;
            typed += written
                .map_err(|_| OperationError::InputFull(typed))?
                .map_err(|_| OperationError::NoInput)?;
        }
        Ok(())
    }

    /// What it has written since this was last called, with notes on how it ended and what it was denied.
    pub(super) fn read(&self) -> ToolOutput {
        let ending = self.ending.get();
        let mut text = String::new();
        self.output.send_if_modified(|capture| {
            text = capture.take(ending.is_none());
            false
        });
        if self.has_terminal {
            text = console::strip_ansi_codes(&text).replace("\r\n", "\n");
        }
        let failure = ending.and_then(|ending| match ending {
            Ending { exceeded: Some(limit), .. } => Some(format!("The command was killed: {limit}. The user can raise that under [shell] in config.toml.")),
            Ending { status, .. } => status.filter(|status| !status.success()).map(|it| it.to_string()),
        });
        let failed = failure.is_some();
        let denied =
            |policy| denials::note(policy, &self.settings.root, &text, failed, self.denials.take());
        let notes = [failure, self.policy.as_ref().and_then(denied)];
        notes.iter().flatten().for_each(|note| push_note(&mut text, note));

        if failed { ToolOutput::error(text) } else { ToolOutput::new(text) }
    }

    pub(super) fn wanted_device(&self, output: &ToolOutput) -> Option<&'static str> {
        denials::wanted_device(
            self.policy.as_ref().filter(|_| output.is_error)?,
            &output.content.text(),
        )
    }

    async fn run(self: Arc<Self>, mut child: Child, stdout: ChildStdout, proxy: Proxy) {
        let mut reading = pin!(self.read_all(stdout));
        // The end is the process's exit, never the pipe's: something in the background may hold it.
        let mut ended = pin!(async {
            let mut ending = Ending::default();
            while ending.status.is_none()
                && let Some(report) = self.stop.run_until_cancelled(child.report()).await
            {
                match report {
                    Report::Denied(what) => self.denials.add(what),
                    Report::Dial(dial) => proxy.serve(dial),
                    Report::Exceeded(limit) => ending.exceeded = Some(limit),
                    Report::Exited(status) => ending.status = Some(status),
                }
            }
            child.terminate(GRACE).await;
            ending
        });
        let ending = tokio::select! {
            () = &mut reading => ended.await,
            ending = &mut ended => {
                let _ = timeout(DRAIN, reading).await;
                ending
            }
        };
        let _ = self.ending.set(ending);
    }

    async fn read_all(&self, mut stdout: ChildStdout) {
        let mut buffer = vec![0; 64 * 1024];
        while let Ok(read @ 1..) = stdout.read(&mut buffer).await {
            self.output.send_modify(|capture| capture.push(&buffer[..read]));
        }
    }
}
