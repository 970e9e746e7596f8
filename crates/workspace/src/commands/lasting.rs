//! The commands that outlast their calls: those in the background, and those with a terminal.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde_json::json;
use tokio::time::timeout;
use turnhouse_home::text;
use turnhouse_protocol::{api::ProcessInfo, extension::ToolOutput};

use super::process::Process;
use crate::{
    call::CallContext,
    error::OperationError,
    operation::{ProcessAction, ProcessCall},
};

const MAX_RUNNING: usize = 16;
/// Of those that have ended and whose last output nobody has read, the newest are kept.
const MAX_ENDED: usize = 16;
const MAX_COMMAND_BYTES: usize = 500;
/// After this long with no more output, what a process had to say is taken to be whole.
const QUIET: Duration = Duration::from_millis(200);
/// A process that is never quiet is listened to for this long.
const LONGEST_BURST: Duration = Duration::from_secs(1);
const USUAL_WAIT: Duration = Duration::from_secs(1);

/// One session's, by the number in their ids.
#[derive(Default)]
pub(super) struct Lasting(Mutex<Table>);

#[derive(Default)]
struct Table {
    latest: u64,
    processes: BTreeMap<u64, (String, Arc<Process>)>,
}

impl Lasting {
    pub(super) fn check_room(&self) -> Result<(), OperationError> {
        let running = self.list().iter().filter(|process| process.running).count();
        if running < MAX_RUNNING {
            Ok(())
        } else {
            Err(OperationError::TooManyProcesses(MAX_RUNNING))
        }
    }

    /// Gives it an id, and waits a moment for its first output, or its failure.
    pub(super) async fn adopt(
        &self,
        command: &str,
        process: Arc<Process>,
        call: &CallContext,
    ) -> ToolOutput {
        let number = {
            let table = &mut *self.0.lock();
            let ended = Vec::from_iter(
                table
                    .processes
                    .iter()
                    .filter(|(_, (_, it))| it.ending.initialized())
                    .map(|it| *it.0),
            );
            ended
                .iter()
                .rev()
                .skip(MAX_ENDED)
                .for_each(|number| drop(table.processes.remove(number)));
            table.latest += 1;
            table.processes.insert(
                table.latest,
                (text::cut(command, MAX_COMMAND_BYTES).to_owned(), process.clone()),
            );
            table.latest
        };
        if call.limits.stop.run_until_cancelled(listen(&process, USUAL_WAIT)).await.is_none() {
            end(&process).await;
        }
        self.report(number, &process)
    }

    pub(super) async fn attend(
        &self,
        input: ProcessCall,
        call: &CallContext,
    ) -> Result<ToolOutput, OperationError> {
        let (number, process) = self.find(&input.id)?;
        let wait = input.wait_ms.map_or(USUAL_WAIT, Duration::from_millis);
        let attended = async {
            match input.action {
                ProcessAction::Stop => end(&process).await,
                ProcessAction::Input if !process.ending.initialized() => {
                    process
                        .write(&input.text.ok_or(OperationError::NoText)?, wait.max(USUAL_WAIT))
                        .await?
                }
                ProcessAction::Input | ProcessAction::Output => {}
            }
            listen(&process, wait).await;
            Ok::<_, OperationError>(())
        };
        call.limits.stop.run_until_cancelled(attended).await.transpose()?;
        Ok(self.report(number, &process))
    }

    /// Its last output stays for the model to read.
    pub(super) async fn kill(&self, id: &str) -> Result<(), OperationError> {
        end(&self.find(id)?.1).await;
        Ok(())
    }

    pub(super) fn list(&self) -> Vec<ProcessInfo> {
        let info = |(number, (command, process)): (&u64, &(String, Arc<Process>))| {
            let mut info = ProcessInfo::default();
            info.process_id = id(*number);
            info.command.clone_from(command);
            info.pid = process.pid;
            info.tty = process.has_terminal;
            info.running = !process.ending.initialized();
            info
        };
        self.0.lock().processes.iter().map(info).collect()
    }

    fn find(&self, wanted: &str) -> Result<(u64, Arc<Process>), OperationError> {
        let table = self.0.lock();
        let found = table.processes.iter().find(|(number, _)| id(**number) == wanted);
        found
            .map(|(number, (_, process))| (*number, process.clone()))
            .ok_or(OperationError::NoProcess)
    }

    /// A process whose end is reported is forgotten.
    fn report(&self, number: u64, process: &Process) -> ToolOutput {
        let (id, has_ended) = (id(number), process.ending.initialized());
        let mut output = process.read();
        let note = if has_ended {
            self.0.lock().processes.remove(&number);
            let was_stopped = process.ending.get().is_some_and(|ending| ending.status.is_none());
            format!("Process {id} has ended{}.", if was_stopped { ": it was stopped" } else { "" })
        } else {
            format!(
                "Process {id} is running. The tool `process` reads it, types to it and stops it."
            )
        };
        let mut text = output.content.text();
        text::push_note(&mut text, &note);
        output.content = text.into();
        output.display = Some(json!({"process_id": id}));
        output
    }
}

fn id(number: u64) -> String {
    format!("p{number}")
}

async fn end(process: &Process) {
    process.stop.cancel();
    process.ending.wait().await;
}

/// Waits up to `patience` for output that has not been read, and then for the rest of it.
async fn listen(process: &Process, patience: Duration) {
    let mut output = process.output.subscribe();
    let heard = async {
        if timeout(patience, output.wait_for(|capture| capture.count() > 0)).await.is_ok() {
            let _ = timeout(LONGEST_BURST, async {
                while timeout(QUIET, output.changed()).await.is_ok() {}
            })
            .await;
        }
    };
    tokio::select! {
        () = heard => {}
        _ = process.ending.wait() => {}
    }
}
