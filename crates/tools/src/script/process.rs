//! The daemon's side: it starts a script's process, feeds it, and listens to it.

use std::{io, path::Path, time::Duration};

use parking_lot::Mutex;
use tokio::{
    io::AsyncWriteExt,
    process::{ChildStdin, ChildStdout},
    sync::mpsc,
};
use turnhouse_process::Child;
use turnhouse_protocol::extension::ToolOutput;
use turnhouse_rpc::{Frame, FrameReader, Framing};
use turnhouse_workspace::helper;

use super::wire::{
    COMMAND, FromScript, MAX_CALLS_IN_FLIGHT, MAX_LOG_BYTES, Script, ScriptCall, Settled, line,
};

/// A script, as the daemon runs it.
pub(crate) struct ScriptProcess(pub(crate) Script);

/// What a script has logged. It is kept outside the run, so that it outlives one that is cut short.
#[derive(Default)]
pub(crate) struct Log(Mutex<String>);

impl Log {
    /// The output, with the log in front of it.
    pub(crate) fn before(&self, mut output: ToolOutput) -> ToolOutput {
        output.content = format!("{}{}", self.0.lock(), output.content.text()).into();
        output
    }
}

/// Takes the result of one call back to the script.
pub(crate) struct Responder {
    id: u32,
    results: mpsc::Sender<Settled>,
}

impl ScriptProcess {
    /// Gives the script's run, which kills it when dropped, and its calls, which end with that.
    pub(crate) fn start(
        self,
        scratch: &Path,
        log: &Log,
    ) -> (impl Future<Output = ToolOutput>, mpsc::Receiver<(ScriptCall, Responder)>) {
        let (calls, received) = mpsc::channel(MAX_CALLS_IN_FLIGHT);
        let run = async move {
            let failed = |error| ToolOutput::error(format!("The script could not run: {error}."));
            self.run(scratch, log, calls).await.unwrap_or_else(failed)
        };
        (run, received)
    }

    async fn run(
        self,
        scratch: &Path,
        log: &Log,
        calls: mpsc::Sender<(ScriptCall, Responder)>,
    ) -> io::Result<ToolOutput> {
        let (child, pipes) = Child::spawn(helper::program(COMMAND, scratch)).await?;
        let (results, settled) = mpsc::channel(MAX_CALLS_IN_FLIGHT);
        let feed = async {
            // If it no longer reads, its output or its end says why.
            let _ = self.feed(pipes.stdin, settled).await;
            std::future::pending().await
        };
        let output = tokio::select! {
            output = self.listen(pipes.stdout, log, &calls, &results) => output?,
            never = feed => never,
        };
        let status = child.terminate(Duration::ZERO).await;
        let status = status.map_or("it hangs".into(), |status| status.to_string());
        Ok(output.unwrap_or_else(|| ToolOutput::error(format!("The script crashed: {status}."))))
    }

    async fn feed(
        &self,
        mut stdin: ChildStdin,
        mut settled: mpsc::Receiver<Settled>,
    ) -> io::Result<()> {
        stdin.write_all(&line(&self.0)?).await?;
        while let Some(result) = settled.recv().await {
            stdin.write_all(&line(&result)?).await?;
        }
        Ok(())
    }

    /// None if the process ended with no result.
    async fn listen(
        &self,
        stdout: ChildStdout,
        log: &Log,
        calls: &mpsc::Sender<(ScriptCall, Responder)>,
        results: &mpsc::Sender<Settled>,
    ) -> io::Result<Option<ToolOutput>> {
        let mut frames = FrameReader::new(stdout, Framing::Lines, self.0.limits.memory_bytes.get());
        while let Some(Frame::Message(message)) = frames.next().await? {
            match serde_json::from_slice(&message)? {
                FromScript::Call(call) => {
                    let responder = Responder { id: call.id, results: results.clone() };
                    let _ = calls.send((call, responder)).await;
                }
                FromScript::Log(line) => {
                    // The script's process bounds this too, but runs a stranger's code.
                    let mut log = log.0.lock();
                    let room = (2 * MAX_LOG_BYTES).saturating_sub(log.len());
                    *log += turnhouse_home::text::cut(&line, room);
                }
                FromScript::End { text, is_error } => {
                    let mut output = ToolOutput::new(text);
                    output.is_error = is_error;
                    return Ok(Some(output));
                }
            }
        }
        Ok(None)
    }
}

impl Responder {
    pub(crate) fn send(self, output: &ToolOutput) {
        let (text, is_error) = (output.content.text(), output.is_error);
        // There is room for every call in flight, so this fails only when the script has ended.
        let _ = self.results.try_send(Settled { id: self.id, text, is_error });
    }
}
