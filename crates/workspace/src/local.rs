//! Performs an operation in a folder on this machine, for the daemon or as a node.

use std::{io, path::PathBuf};

use turnhouse_protocol::extension::ToolOutput;

use crate::{
    call::{Ran, Terms},
    commands,
    error::OperationError,
    files,
    folder::{Folder, Resolved},
    operation::{Operand, Operation},
};

type Performed = Result<ToolOutput, OperationError>;

/// `approved` is the subject of the target that the operation was approved for. A link can be made
/// or changed while the user is being asked, so it runs only if that is still its target.
pub(crate) async fn perform(
    folder: &Folder,
    operation: Operation,
    approved: &str,
    call: Terms,
) -> Ran {
    let target = folder.target(&operation);
    if target.subject != approved {
        return Ran::Redirected(target);
    }
    let (Operand::Path(written) | Operand::Command(written)) = operation.operand();
    let file = FileCall { folder, written: written.to_owned(), located: target.path, call: &call };
    let performed = match operation {
        Operation::Read(read) => file.run(read, files::read).await,
        Operation::List(list) => file.run(list, files::list).await,
        Operation::Search(search) => file.run(search, files::search).await,
        Operation::Write(write) => file.run(write, files::write).await,
        Operation::Edit(edit) => file.run(edit, files::edit).await,
        Operation::Delete(delete) => file.run(delete, files::delete).await,
        Operation::Shell(shell) => commands::shell(folder, shell, &call).await,
        Operation::Command(command) => commands::named(folder, command, &call).await,
    };
    Ran::Done(performed.unwrap_or_else(Into::into))
}

/// A file operation whose target has been checked. It acts there, and does not look for it again.
struct FileCall<'a> {
    folder: &'a Folder,
    written: String,
    /// None if the path's links go round in a circle.
    located: Option<PathBuf>,
    call: &'a Terms,
}

impl FileCall<'_> {
    async fn run<A: Send + 'static>(
        self,
        arguments: A,
        act: fn(&Folder, Resolved, A, &Terms) -> Performed,
    ) -> Performed {
        let located = self.located.ok_or(io::Error::from(rustix::io::Errno::LOOP))?;
        let folder = self.folder.clone();
        let call = self.call.clone();
        blocking(move || act(&folder, folder.admit(&self.written, &located)?, arguments, &call))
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

    use super::*;
    use crate::{operation::Write, settings::WorkspaceSettings};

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

    fn call() -> Terms {
        Terms { max_bytes: 1000, stop: Default::default(), progress: Arc::new(drop) }
    }

    #[tokio::test]
    async fn a_link_made_after_the_approval_gives_the_new_target_and_writes_nothing() {
        let (_root, folder) = folder_with_docs_and_src();
        point_docs_at_src(&folder);
        let ran = perform(&folder, Operation::Write(write()), "docs/a", call()).await;
        assert!(matches!(ran, Ran::Redirected(target) if target.subject == "src/a"));
        assert!(!folder.path().join("src/a").exists());
    }

    #[test]
    fn a_link_made_after_the_last_check_is_not_followed() {
        let (_root, folder) = folder_with_docs_and_src();
        let path = folder.admit("docs/a", &folder.path().join("docs/a")).unwrap();
        point_docs_at_src(&folder);
        assert!(files::write(&folder, path, write(), &call()).is_err());
        assert!(!folder.path().join("src/a").exists());
    }
}
