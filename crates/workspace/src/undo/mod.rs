//! A folder's part in undo: what is covered there, and whose its changes are.

mod report;

use std::{path::Path, sync::Arc};

pub use report::Reported;
pub(crate) use report::{ListChanges, RewindFiles};
use turnhouse_undo::{Author, Scope, Undo, UndoError, Watch};

use crate::{folder::Folder, repository::Repository, settings::WorkspaceSettings};

const LEFT_RUNNING: &str =
    "Undo does not cover what a background command changed after its call had returned.";

/// Where one turn's changes are recorded.
#[derive(Clone)]
pub(crate) struct ChangeLog {
    pub(crate) undo: Arc<Undo>,
    pub(crate) author: Author,
}

/// A call that could change anything in the folder, from before it starts until it has ended.
#[must_use]
pub struct Watching {
    folder: Folder,
    watch: Result<Option<Watch>, UndoError>,
}

impl Watching {
    pub(crate) async fn begin(folder: &Folder) -> Self {
        let watch = off_the_runtime(folder, |folder| {
            let ChangeLog { undo, author } = folder.log();
            with_scopes(folder.settings(), |scopes| undo.begin(author, scopes))
        });
        Self { folder: folder.clone(), watch: watch.await }
    }

    pub(crate) fn heartbeat(&self) -> Option<&Path> {
        Some(self.watch.as_ref().ok()?.as_ref()?.heartbeat())
    }

    /// Gives a notice for the user, if the call's changes could not be recorded.
    pub async fn end(self, leaves_a_process: bool) -> Option<String> {
        let Self { folder, watch } = self;
        let ended = off_the_runtime(&folder, move |folder| {
            let ChangeLog { undo, author } = folder.log();
            let ended = watch.and_then(|watch| {
                let Some(watch) = watch else { return Ok(()) };
                with_scopes(folder.settings(), |scopes| undo.end(watch, scopes))?;
                if leaves_a_process { undo.add_note(author, LEFT_RUNNING) } else { Ok(()) }
            });
            ended.inspect_err(|error| folder.log().note_failure(error))
        });
        ended.await.err().map(|error| not_recorded(&error))
    }
}

impl ChangeLog {
    /// Has a later rewind say that something is missing, if that much can still be written.
    pub(crate) fn note_failure(&self, error: &UndoError) {
        let _ = self.undo.add_note(&self.author, &format!("A change was not recorded: {error}."));
    }
}

pub(crate) fn not_recorded(error: &UndoError) -> String {
    format!("what this call changes cannot be undone, since it was not recorded: {error}")
}

/// Records what commands changed before a crash, which has to come before anything else that is recorded.
pub(crate) fn recover(folder: &Folder) -> Result<(), UndoError> {
    with_scopes(folder.settings(), |scopes| folder.log().undo.recover(scopes))
}

/// The session's folder, and those that were added to it.
fn with_scopes<T>(settings: &WorkspaceSettings, work: impl FnOnce(&[Scope<'_>]) -> T) -> T {
    let WorkspaceSettings { root, added, private, secret_files, key_files, .. } = settings;
    let all = || [root].into_iter().chain(added);
    // One that is inside another is covered by that.
    let mut roots = Vec::from_iter(
        all().filter(|it| !all().any(|other| it != &other && it.starts_with(other))),
    );
    roots.dedup();
    let tests = Vec::from_iter(roots.iter().map(|root| {
        move |path: &Path, is_folder: bool| {
            secret_files.covers(path, is_folder) || key_files.contains(&root.join(path))
        }
    }));
    let repository = Repository::around(settings);
    let scopes = roots.iter().zip(&tests).map(|(root, is_secret)| Scope {
        root,
        is_in_a_repository: repository.as_ref().is_some_and(|it| root.starts_with(&it.top)),
        private,
        is_secret,
        secrets_key: secret_files.patterns(),
    });
    work(&Vec::from_iter(scopes))
}

async fn off_the_runtime<T: Send + 'static>(
    folder: &Folder,
    work: impl FnOnce(&Folder) -> Result<T, UndoError> + Send + 'static,
) -> Result<T, UndoError> {
    let folder = folder.clone();
    tokio::task::spawn_blocking(move || work(&folder)).await.map_err(std::io::Error::from)?
}
