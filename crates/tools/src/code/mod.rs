//! `code`: JavaScript whose only reach is the tools that it is given.
//!
//! Each script has a sandboxed process of its own, so that neither a busy loop nor a fault in the
//! JavaScript engine can touch the daemon. This is the daemon's side; `runner` is the other.

mod runner;
mod signatures;

use std::{io, num::NonZeroUsize, path::Path, time::Duration};

use parking_lot::Mutex;
pub use runner::serve;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
pub use signatures::spec;
use tokio::{
    io::AsyncWriteExt,
    process::{ChildStdin, ChildStdout},
    sync::mpsc,
};
use turnhouse_process::Child;
use turnhouse_protocol::extension::ToolOutput;
use turnhouse_rpc::{Frame, FrameReader, Framing};

/// The hidden subcommand that must call `serve`.
pub const COMMAND: &str = "run-script";

/// A script holds back its further calls until one of these has ended.
const MAX_CALLS_IN_FLIGHT: usize = 16;

/// `[code]` in the config.
#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    memory_bytes: NonZeroUsize,
    /// The time that it may compute, as opposed to wait for tools.
    busy_ms: u32,
}

impl Default for Limits {
    fn default() -> Self {
        Self { memory_bytes: const { NonZeroUsize::new(64 << 20).unwrap() }, busy_ms: 10_000 }
    }
}

impl Limits {
    /// The largest text that goes into a script or comes out of one.
    pub fn max_text_bytes(&self) -> usize {
        self.memory_bytes.get() / 8
    }
}

#[derive(Serialize, Deserialize)]
pub struct Script {
    pub source: String,
    pub tools: Vec<String>,
    pub limits: Limits,
}

#[derive(Serialize, Deserialize)]
pub struct ScriptCall {
    id: u32,
    pub name: String,
    pub input: Map<String, Value>,
    pub timeout_ms: Option<u64>,
}

/// Kept outside the run, so that it outlives one that is cut short.
#[derive(Default)]
pub struct Log(Mutex<String>);

impl Log {
    pub fn before(&self, mut output: ToolOutput) -> ToolOutput {
        output.content = format!("{}{}", self.0.lock(), output.content.text()).into();
        output
    }
}

pub struct Answer {
    id: u32,
    results: mpsc::Sender<Settled>,
}

#[derive(Serialize, Deserialize)]
enum FromScript {
    Call(ScriptCall),
    Log(String),
    End { text: String, is_error: bool },
}

#[derive(Serialize, Deserialize)]
struct Settled {
    id: u32,
    text: String,
    is_error: bool,
}

impl Script {
    /// Gives the script's run, which kills it when dropped, and its calls, which end with that.
    pub fn start(
        self,
        scratch: &Path,
        log: &Log,
    ) -> (impl Future<Output = ToolOutput>, mpsc::Receiver<(ScriptCall, Answer)>) {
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
        calls: mpsc::Sender<(ScriptCall, Answer)>,
    ) -> io::Result<ToolOutput> {
        let (child, pipes) = Child::spawn(crate::helper::program(COMMAND, scratch)?).await?;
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
        stdin.write_all(&line(self)?).await?;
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
        calls: &mpsc::Sender<(ScriptCall, Answer)>,
        results: &mpsc::Sender<Settled>,
    ) -> io::Result<Option<ToolOutput>> {
        let mut frames = FrameReader::new(stdout, Framing::Lines, self.limits.memory_bytes.get());
        while let Some(Frame::Message(message)) = frames.next().await? {
            match serde_json::from_slice(&message)? {
                FromScript::Call(call) => {
                    let answer = Answer { id: call.id, results: results.clone() };
                    let _ = calls.send((call, answer)).await;
                }
                FromScript::Log(line) => {
                    // The script's process bounds this too, but runs a stranger's code.
                    let mut log = log.0.lock();
                    let room = (2 * runner::MAX_LOG_BYTES).saturating_sub(log.len());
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

impl Answer {
    pub fn send(self, output: &ToolOutput) {
        let (text, is_error) = (output.content.text(), output.is_error);
        // There is room for every call in flight, so this fails only when the script has ended.
        let _ = self.results.try_send(Settled { id: self.id, text, is_error });
    }
}

fn line(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}
