//! `shell` and `command`.

mod capture;
pub(crate) mod environment;
mod hint;
mod policy;

use std::{collections::BTreeMap, time::Duration};

use tokio::time::timeout;
use turnhouse_home::text::push_note;
use turnhouse_process::{Child, Program, Report, find_program, new_scratch};
use turnhouse_protocol::extension::ToolOutput;

use self::capture::Capture;
use crate::{
    call::Terms,
    error::OperationError,
    folder::Folder,
    operation::{Command, Shell},
};

/// How long what is left of a command has after SIGTERM.
const GRACE: Duration = Duration::from_millis(500);
const DRAIN: Duration = Duration::from_millis(250);

pub(crate) async fn shell(
    folder: &Folder,
    input: Shell,
    call: &Terms,
) -> Result<ToolOutput, OperationError> {
    let shell = find_program("bash", "/".as_ref()).unwrap_or_else(|| "/bin/sh".into());
    run(folder, &[shell.display().to_string(), "-c".into(), input.command], BTreeMap::new(), call)
        .await
}

pub(crate) async fn named(
    folder: &Folder,
    input: Command,
    call: &Terms,
) -> Result<ToolOutput, OperationError> {
    let restrictions = folder.restrictions().ok_or(OperationError::NoCommand)?;
    let words = restrictions.commands.get(&input.id).ok_or(OperationError::NoCommand)?;
    run(folder, words, input.env, call).await
}

async fn run(
    folder: &Folder,
    words: &[String],
    set: BTreeMap<String, String>,
    call: &Terms,
) -> Result<ToolOutput, OperationError> {
    folder.check_root()?;
    let settings = folder.settings();
    let scratch = new_scratch(&settings.scratch);
    let mut env = environment::for_command(settings, &scratch);
    // From the client's variables only: what the model sets must not widen the sandbox.
    let sandbox =
        settings.shell.sandbox.then(|| policy::for_command(settings, &env)).transpose()?;
    env.extend(set);
    let is_confined = sandbox.is_some();
    // The program is looked for inside the sandbox, on the client's PATH.
    let cwd = settings.root.clone();
    let program =
        Program { cwd, one_output: true, sandbox, ..Program::on_path(words, env, scratch) };
    let (mut child, pipes) = Child::spawn(program).await.map_err(OperationError::Io)?;
    drop(pipes.stdin);

    let mut capture = Capture::default();
    let (mut status, mut denials) = (None, Vec::new());
    {
        let mut reading = std::pin::pin!(capture.read_all(pipes.stdout, &*call.progress));
        // The end is the process's exit, never the pipe's: something in the background may hold it.
        let ended = async {
            while status.is_none() {
                match call.stop.run_until_cancelled(child.report()).await {
                    Some(Report::Denied(what)) => denials.push(what),
                    Some(Report::Exited(exit)) => status = Some(exit),
                    None => break,
                }
            }
            child.terminate(GRACE).await;
        };
        let mut ended = std::pin::pin!(ended);
        tokio::select! {
            () = &mut reading => ended.await,
            () = &mut ended => drop(timeout(DRAIN, reading).await),
        }
    }

    let mut text = capture.into_text();
    let failed = status.is_none_or(|status| !status.success());
    let mut notes = Vec::from_iter(status.filter(|_| failed).map(|status| status.to_string()));
    if is_confined {
        notes.extend(hint::for_denial(&settings.root, &text, failed, &denials));
    }
    if text.is_empty() && !failed {
        notes.push("no output".into());
    }
    notes.iter().for_each(|note| push_note(&mut text, note));
    Ok(if failed { ToolOutput::error(text) } else { ToolOutput::new(text) })
}
