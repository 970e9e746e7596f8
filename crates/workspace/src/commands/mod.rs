//! `shell`, `command` and `process`: one session's commands, on the machine that runs them.

mod capture;
mod denials;
pub(crate) mod environment;
mod keeper;
mod lasting;
mod launch;
mod policy;
mod process;
mod registries;
mod scratch;
mod secrets;

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{Arc, OnceLock},
    time::Duration,
};

pub use registries::{has_a_login, registry_hosts, registry_variables};
use serde_json::json;
use tokio::{
    sync::Semaphore,
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use turnhouse_process::{SpareWarden, find_program, remove_scratch};
use turnhouse_protocol::{api::ProcessInfo, extension::ToolOutput};

use self::{
    lasting::Lasting,
    launch::{Invocation, Launch},
    process::Process,
    scratch::Scratch,
};
use crate::{
    call::CallContext,
    error::OperationError,
    folder::Folder,
    local::blocking,
    operation::{Command, ProcessCall, Shell},
    session::Granted,
    triggers::TriggerWatch,
};

/// The key in a result's `display` of the files that git runs, if the command has changed any.
pub const CHANGED_TRIGGERS: &str = "changed_git_files";
const PROGRESS_EVERY: Duration = Duration::from_millis(250);
/// How much of the end of its output a running command shows.
const PROGRESS_BYTES: usize = 1000;
/// Starting the next warden takes a core, which the turn first needs for its result.
const BEFORE_REFILL: Duration = Duration::from_millis(3);
/// In all sessions together.
const MAX_LASTING: usize = 256;

static LASTING_PLACES: Semaphore = Semaphore::const_new(MAX_LASTING);

/// What a session's commands share: a temporary folder, a localhost, and the processes that last.
pub(crate) struct Commands {
    scratch: Scratch,
    lasting: Lasting,
    watch: TriggerWatch,
    /// From the first command on.
    warden: OnceLock<Arc<SpareWarden>>,
    ending: CancellationToken,
    tasks: TaskTracker,
}

impl Commands {
    /// The folder is made for the first command.
    pub(crate) fn new(scratch: PathBuf) -> Self {
        Self {
            scratch: Scratch::new(scratch),
            lasting: Lasting::default(),
            watch: TriggerWatch::default(),
            warden: OnceLock::default(),
            ending: CancellationToken::default(),
            tasks: TaskTracker::default(),
        }
    }

    /// Does one of the things below, and says in the result what git would now run differently.
    pub(crate) async fn watching(
        &self,
        folder: &Folder,
        work: impl Future<Output = Result<ToolOutput, OperationError>>,
    ) -> Result<ToolOutput, OperationError> {
        let watching = self.watch.begin(folder.settings());
        let mut output = work.await?;
        let changed = watching.end(folder.settings(), !self.lasting.list().is_empty());
        if !changed.is_empty() {
            output.display.get_or_insert(json!({}))[CHANGED_TRIGGERS] = changed.into();
        }
        Ok(output)
    }

    pub(crate) async fn shell(
        &self,
        folder: &Folder,
        input: Shell,
        call: &CallContext,
    ) -> Result<ToolOutput, OperationError> {
        let Shell { command, background, tty, read_only } = input;
        let shell = find_program("bash", "/".as_ref()).unwrap_or_else(|| "/bin/sh".into());
        let words = vec![shell.display().to_string(), "-c".into(), command.clone()];
        let settings = folder.settings().clone();
        let secrets = match read_only {
            true => Some(blocking(move || Ok(secrets::find(&settings)?)).await?),
            false => None,
        };
        let invocation = Invocation { words, is_found: true, env: BTreeMap::new(), tty, secrets };
        if !background && !tty {
            return self.run(folder, &invocation, call).await;
        }
        self.lasting.check_room()?;
        let process = self.start(folder, &invocation, call, &call.granted, true).await?;
        Ok(self.lasting.adopt(&command, process, call).await)
    }

    pub(crate) async fn named(
        &self,
        folder: &Folder,
        input: Command,
        call: &CallContext,
    ) -> Result<ToolOutput, OperationError> {
        let restrictions = folder.restrictions().ok_or(OperationError::NoCommand)?;
        let words = restrictions.commands.get(&input.id).ok_or(OperationError::NoCommand)?;
        self.run(
            folder,
            &Invocation {
                words: words.clone(),
                is_found: false,
                env: input.env,
                tty: false,
                secrets: None,
            },
            call,
        )
        .await
    }

    pub(crate) async fn attend(
        &self,
        input: ProcessCall,
        call: &CallContext,
    ) -> Result<ToolOutput, OperationError> {
        self.lasting.attend(input, call).await
    }

    pub(crate) fn processes(&self) -> Vec<ProcessInfo> {
        self.lasting.list()
    }

    /// False if there is no such process.
    pub(crate) async fn kill(&self, id: &str) -> bool {
        self.lasting.kill(id).await.is_ok()
    }

    /// Returns when every process has ended.
    pub(crate) async fn end(&self) {
        self.ending.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    pub(crate) async fn remove_scratch(&self) {
        let folder = self.scratch.path().to_owned();
        let _ = tokio::task::spawn_blocking(move || remove_scratch(&folder)).await;
    }

    /// Runs a command to its end. A sandbox cannot be widened, so one that turns out to need a device
    /// runs again if the user says so.
    async fn run(
        &self,
        folder: &Folder,
        invocation: &Invocation,
        call: &CallContext,
    ) -> Result<ToolOutput, OperationError> {
        let mut granted = call.granted.clone();
        loop {
            let process = self.start(folder, invocation, call, &granted, false).await?;
            let _kill_if_dropped = process.stop.clone().drop_guard();
            if call.limits.stop.run_until_cancelled(watch(&process, call)).await.is_none() {
                process.stop.cancel();
                process.ending.wait().await;
            }
            let mut output = process.read();
            if let Some(device) = process.wanted_device(&output).map(PathBuf::from)
                && !invocation.is_read_only()
                && !granted.devices.contains(&device)
                && call
                    .limits
                    .stop
                    .run_until_cancelled(call.oversight.open(call.ids.clone(), device.clone()))
                    .await
                    == Some(true)
            {
                granted.devices.push(device);
                continue;
            }
            if output.content.text().is_empty() && !call.limits.stop.is_cancelled() {
                output.content = "[no output]".into();
            }
            return Ok(output);
        }
    }

    async fn start(
        &self,
        folder: &Folder,
        invocation: &Invocation,
        call: &CallContext,
        granted: &Granted,
        lasts: bool,
    ) -> Result<Arc<Process>, OperationError> {
        folder.check_root()?;
        let place = lasts.then(|| LASTING_PLACES.try_acquire()).transpose();
        let place = place.map_err(|_| OperationError::TooManyProcesses(MAX_LASTING))?;
        let mut launch = Launch::prepare(invocation, folder.settings(), &self.scratch, granted)?;
        launch.program.heartbeat = call.heartbeat.clone().filter(|_| !lasts);
        let warden = self.warden.get_or_init(SpareWarden::shared).clone();
        let (process, task) = Process::start(
            launch,
            folder.settings(),
            &warden,
            call,
            lasts,
            self.ending.child_token(),
        )
        .await?;
        self.tasks.spawn(async move {
            task.await;
            drop(place);
            tokio::spawn(async move {
                sleep(BEFORE_REFILL).await;
                let _ = tokio::task::spawn_blocking(move || warden.refill()).await;
            });
        });
        Ok(process)
    }
}

/// Resolves when the process has ended. Meanwhile it shows the end of its output, or if it may not,
/// how much there is.
async fn watch(process: &Process, call: &CallContext) {
    let mut reported = 0;
    while timeout(PROGRESS_EVERY, process.ending.wait()).await.is_err() {
        let count = process.output.borrow().count();
        if std::mem::replace(&mut reported, count) != count {
            (call.limits.progress)(match call.limits.shows_output {
                true => process.output.borrow().last_lines(PROGRESS_BYTES),
                false => format!("{count} bytes of output"),
            });
        }
    }
}
