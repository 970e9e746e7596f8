//! Performs an operation in a folder on this machine, for the daemon or as a node.

use std::{io, path::PathBuf};

use serde::{Deserialize, Serialize};
use turnhouse_protocol::extension::ToolOutput;

use crate::{
    call::{CallContext, Consent, Ran, Target, add_notice},
    commands::Commands,
    error::OperationError,
    files::{self, near},
    folder::{Folder, Resolved},
    operation::{Operand, Operation},
    undo::Watching,
};

type Performed = Result<ToolOutput, OperationError>;

/// What an operation was approved for.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Approved {
    /// That of its target.
    pub(crate) subject: String,
    /// Whether the user was asked whatever the rules said.
    pub(crate) was_explicit: bool,
}

/// A link can be made or changed while the user is being asked, so it runs only if its target is still
/// the one that was approved.
pub(crate) async fn perform(
    folder: &Folder,
    commands: &Commands,
    operation: Operation,
    approved: &Approved,
    call: CallContext,
) -> Ran {
    let target = folder.target(&operation);
    if target.subject != approved.subject
        || target.consent == Consent::Always && !approved.was_explicit
    {
        return Ran::Redirected(target);
    }
    let file = FileCall::new(folder, &operation, target);
    let limits = call.limits.clone();
    let performed = match operation {
        Operation::Read(read) => {
            file.run(move |at, path| files::read(at, path, read, &limits)).await
        }
        Operation::List(list) => {
            file.run(move |at, path| files::list(at, path, list, &limits)).await
        }
        Operation::Search(search) => {
            file.run(move |at, path| files::search(at, path, search, &limits)).await
        }
        Operation::Write(write) => {
            file.run(|at, path| files::plan_write(at, path, write)?.carry_out()).await
        }
        Operation::Edit(edit) => {
            file.run(|at, path| files::plan_edit(at, path, edit)?.carry_out()).await
        }
        Operation::Delete(delete) => {
            file.run(|at, path| files::plan_delete(at, path, delete)?.carry_out()).await
        }
        Operation::Shell(_) | Operation::Command(_) | Operation::Process(_) => {
            Ok(run_command(folder, commands, operation, call).await)
        }
    };
    Ran::Done(performed.unwrap_or_else(Into::into))
}

/// What it changes in the folder is recorded, however it ends.
async fn run_command(
    folder: &Folder,
    commands: &Commands,
    operation: Operation,
    mut call: CallContext,
) -> ToolOutput {
    let watching = if operation.may_write() { Some(Watching::begin(folder).await) } else { None };
    call.heartbeat = watching.as_ref().and_then(Watching::heartbeat).map(Into::into);
    let work = async {
        match operation {
            _ if call.limits.stop.is_cancelled() => Ok(ToolOutput::default()),
            Operation::Shell(shell) => commands.shell(folder, shell, &call).await,
            Operation::Command(command) => commands.named(folder, command, &call).await,
            Operation::Process(input) => commands.attend(input, &call).await,
            _ => Err(OperationError::Operation),
        }
    };
    let mut output = commands.watching(folder, work).await.unwrap_or_else(Into::into);
    if let Some(watching) = watching
        && let Some(notice) = watching.end(commands.processes().iter().any(|it| it.running)).await
    {
        add_notice(&mut output, notice);
    }
    output
}

/// A file operation whose target has been checked. It acts there, and does not look for it again.
pub(crate) struct FileCall {
    folder: Folder,
    written: String,
    /// None if the path's links go round in a circle.
    located: Option<PathBuf>,
    writes: bool,
}

impl FileCall {
    pub(crate) fn new(folder: &Folder, operation: &Operation, target: Target) -> Self {
        let written = if let Operand::Path(path) = operation.operand() { path } else { "" };
        let writes = !operation.kind().is_read_only();
        Self { folder: folder.clone(), written: written.to_owned(), located: target.path, writes }
    }

    /// The folder that holds the target, and its path in there.
    fn admit(&self) -> Result<(Folder, Resolved), OperationError> {
        if self.written.starts_with("~/") {
            return Err(OperationError::Outside);
        }
        let located = self.located.as_ref().ok_or(io::Error::from(rustix::io::Errno::LOOP))?;
        let folder = self.folder.holding(located, self.writes)?;
        let path = folder.admit(&self.folder.locate(&self.written, false)?, located)?;
        Ok((folder, path))
    }

    /// Runs `act` on the target. If there is no such file, the error names one that looks like it.
    pub(crate) fn with_target<T>(
        &self,
        act: impl FnOnce(&Folder, Resolved) -> Result<T, OperationError>,
    ) -> Result<T, OperationError> {
        let (folder, path) = self.admit()?;
        let wanted = path.relative().to_owned();
        act(&folder, path).map_err(|error| {
            let OperationError::NotFound = error else { return error };
            let is_usable = |found: &PathBuf| {
                let whole = folder.path().join(found).canonicalize();
                whole.is_ok_and(|whole| folder.admit(&whole, &whole).is_ok())
            };
            match near::path(folder.path(), &wanted).filter(is_usable) {
                Some(found) => OperationError::Misspelt(near::did_you_mean(
                    &folder.shown(&found),
                    &self.written,
                )),
                None => error,
            }
        })
    }

    async fn run(
        self,
        act: impl FnOnce(&Folder, Resolved) -> Performed + Send + 'static,
    ) -> Performed {
        blocking(move || self.with_target(act)).await
    }
}

/// Runs file work off the runtime's threads.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, OperationError> + Send + 'static,
) -> Result<T, OperationError> {
    tokio::task::spawn_blocking(work).await.unwrap_or(Err(OperationError::Panicked))
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink, sync::Arc};

    use futures_util::future::BoxFuture;
    use turnhouse_egress::{Denial, Pass};

    use super::*;
    use crate::{
        call::{CallIds, CallLimits},
        operation::Write,
        session::{Oversight, WantedHost},
        settings::WorkspaceSettings,
        undo::ChangeLog,
    };

    struct Unattended;

    impl Oversight for Unattended {
        fn admit(&self, _: WantedHost) -> BoxFuture<'_, Result<Pass, Denial>> {
            unreachable!("a file operation makes no connection")
        }

        fn open(&self, _: crate::CallIds, _: PathBuf) -> BoxFuture<'_, bool> {
            unreachable!("a file operation needs no device")
        }
    }

    fn folder_with_docs_and_src() -> (tempfile::TempDir, Folder) {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("docs")).unwrap();
        fs::create_dir(root.path().join("src")).unwrap();
        let settings = WorkspaceSettings { root: root.path().into(), ..Default::default() };
        let undo = turnhouse_undo::Undo::new(root.path().join("undo"), Default::default()).into();
        (root, Folder::open(settings, ChangeLog { undo, author: Default::default() }).unwrap())
    }

    fn point_docs_at_src(folder: &Folder) {
        fs::remove_dir(folder.path().join("docs")).unwrap();
        symlink("src", folder.path().join("docs")).unwrap();
    }

    fn write() -> Write {
        Write { path: "docs/a".into(), content: "x".into() }
    }

    fn limits() -> CallLimits {
        CallLimits {
            max_bytes: 1000,
            stop: Default::default(),
            progress: Arc::new(drop),
            shows_output: false,
        }
    }

    #[tokio::test]
    async fn a_link_made_after_the_approval_gives_the_new_target_and_writes_nothing() {
        let (_root, folder) = folder_with_docs_and_src();
        point_docs_at_src(&folder);
        let ids = CallIds {
            session_id: "s".into(),
            turn_id: "t".into(),
            stage: None,
            call_id: "c".into(),
        };
        let call = CallContext {
            limits: limits(),
            ids,
            granted: Default::default(),
            oversight: Arc::new(Unattended),
            heartbeat: None,
        };
        let approved = Approved { subject: "docs/a".into(), was_explicit: false };
        let ran = perform(
            &folder,
            &Commands::new(PathBuf::new()),
            Operation::Write(write()),
            &approved,
            call,
        )
        .await;
        assert!(matches!(ran, Ran::Redirected(target) if target.subject == "src/a"));
        assert!(!folder.path().join("src/a").exists());
    }

    #[test]
    fn a_link_made_after_the_last_check_is_not_followed() {
        let (_root, folder) = folder_with_docs_and_src();
        let path =
            folder.admit(&folder.path().join("docs/a"), &folder.path().join("docs/a")).unwrap();
        point_docs_at_src(&folder);
        assert!(
            files::plan_write(&folder, path, write()).and_then(|plan| plan.carry_out()).is_err()
        );
        assert!(!folder.path().join("src/a").exists());
    }
}
