//! Performs an operation in a folder on this machine, for the daemon or as a node.

use std::{io, path::PathBuf};

use serde::{Deserialize, Serialize};
use turnhouse_protocol::extension::ToolOutput;

use crate::{
    call::{CallLimits, Consent, Ran, Target, Terms},
    commands::Commands,
    error::OperationError,
    files,
    folder::{Folder, Resolved},
    operation::{Operand, Operation, Read},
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
    call: Terms,
) -> Ran {
    let target = folder.target(&operation);
    if target.subject != approved.subject
        || target.consent == Consent::Always && !approved.was_explicit
    {
        return Ran::Redirected(target);
    }
    let file = FileCall::new(folder, &operation, target, &call.limits);
    let performed = match operation {
        Operation::Read(read) => file.run(read, files::read).await,
        Operation::List(list) => file.run(list, files::list).await,
        Operation::Search(search) => file.run(search, files::search).await,
        Operation::Write(write) => file.run(write, files::write).await,
        Operation::Edit(edit) => file.run(edit, files::edit).await,
        Operation::Delete(delete) => file.run(delete, files::delete).await,
        Operation::Shell(shell) => {
            commands.watching(folder, commands.shell(folder, shell, &call)).await
        }
        Operation::Command(command) => {
            commands.watching(folder, commands.named(folder, command, &call)).await
        }
        Operation::Process(input) => commands.watching(folder, commands.attend(input, &call)).await,
    };
    Ran::Done(performed.unwrap_or_else(Into::into))
}

/// Reads a file for Turnhouse itself, as `Read` would.
pub(crate) async fn read(folder: &Folder, read: Read, limits: &CallLimits) -> Performed {
    let operation = Operation::Read(read.clone());
    FileCall::new(folder, &operation, folder.target(&operation), limits)
        .run(read, files::read)
        .await
}

/// A file operation whose target has been checked. It acts there, and does not look for it again.
struct FileCall<'a> {
    folder: &'a Folder,
    written: String,
    /// None if the path's links go round in a circle.
    located: Option<PathBuf>,
    writes: bool,
    limits: &'a CallLimits,
}

impl<'a> FileCall<'a> {
    fn new(
        folder: &'a Folder,
        operation: &Operation,
        target: Target,
        limits: &'a CallLimits,
    ) -> Self {
        let written = if let Operand::Path(path) = operation.operand() { path } else { "" };
        let writes = !operation.kind().is_read_only();
        Self { folder, written: written.to_owned(), located: target.path, writes, limits }
    }

    async fn run<A: Send + 'static>(
        self,
        arguments: A,
        act: fn(&Folder, Resolved, A, &CallLimits) -> Performed,
    ) -> Performed {
        if self.written.starts_with("~/") {
            return Err(OperationError::Outside);
        }
        let located = self.located.ok_or(io::Error::from(rustix::io::Errno::LOOP))?;
        let (own, limits) = (self.folder.clone(), self.limits.clone());
        blocking(move || {
            let folder = own.holding(&located, self.writes)?;
            act(
                &folder,
                folder.admit(&own.locate(&self.written, false)?, &located)?,
                arguments,
                &limits,
            )
        })
        .await
    }
}

/// Runs file work off the runtime's threads.
pub(crate) async fn blocking(work: impl FnOnce() -> Performed + Send + 'static) -> Performed {
    tokio::task::spawn_blocking(work).await.unwrap_or(Err(OperationError::Panicked))
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink, sync::Arc};

    use futures_util::future::BoxFuture;
    use turnhouse_egress::{Denial, Pass};

    use super::*;
    use crate::{
        call::CallIds,
        operation::Write,
        session::{Oversight, WantedHost},
        settings::WorkspaceSettings,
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
        (root, Folder::open(settings).unwrap())
    }

    fn point_docs_at_src(folder: &Folder) {
        fs::remove_dir(folder.path().join("docs")).unwrap();
        symlink("src", folder.path().join("docs")).unwrap();
    }

    fn write() -> Write {
        Write { path: "docs/a".into(), content: "x".into() }
    }

    fn limits() -> CallLimits {
        CallLimits { max_bytes: 1000, stop: Default::default(), progress: Arc::new(drop) }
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
        let call = Terms {
            limits: limits(),
            ids,
            granted: Default::default(),
            oversight: Arc::new(Unattended),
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
        assert!(files::write(&folder, path, write(), &limits()).is_err());
        assert!(!folder.path().join("src/a").exists());
    }
}
