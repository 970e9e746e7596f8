//! A session's folder as a turn uses it, whether it is on this machine or another.

use std::{
    io,
    path::{Component, Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use turnhouse_gate::ToolPermit;
use turnhouse_protocol::{Rewind, api::FileChanges};
use turnhouse_undo::Author;

use crate::{
    call::{CallContext, CallIds, CallLimits, Ran, Target},
    error::OperationError,
    files,
    folder::Folder,
    local::{self, Approved},
    operation::{Operand, Operation, OperationKind},
    query::{self, FindInstructions, Instructions, Preview, PreviewCall, Query, QueryError},
    remote::{Connection, Unreachable},
    repository::{GitState, Repository},
    session::{Attendance, Consents, Granted, InUse, ShellHandle, ShellSession},
    settings::{Remote, Restrictions, WorkspaceSettings},
    spill,
    undo::{ChangeLog, ListChanges, Reported, RewindFiles, Watching},
};

/// Says what an operation would touch, and performs it. No operation leaves the folder, or reaches
/// Turnhouse's own files.
#[derive(Clone)]
pub struct Workspace {
    settings: Arc<WorkspaceSettings>,
    location: Location,
    shell: ShellHandle,
    author: Author,
}

#[derive(Clone)]
enum Location {
    Local(Folder),
    Remote(Remote),
}

/// An operation with nothing left to wait for.
pub struct Ready {
    operation: Operation,
    ids: CallIds,
    runner: Runner,
    session: InUse,
    granted: Granted,
}

enum Runner {
    /// It reads this file of spilled output, which is here even if the workspace is not.
    Spill(PathBuf),
    Folder(Folder),
    Node(Arc<Connection>),
}

impl Workspace {
    /// A remote one is not reached until an operation runs, and then through `shell`'s link. Changes are
    /// recorded as `author`'s.
    pub fn open(
        settings: WorkspaceSettings,
        shell: ShellHandle,
        author: Author,
    ) -> io::Result<Self> {
        Ok(if let Some(remote) = settings.remote.clone() {
            Self { settings: settings.into(), location: Location::Remote(remote), shell, author }
        } else {
            let folder = Folder::open(
                settings,
                ChangeLog { undo: shell.undo().clone(), author: author.clone() },
            )?;
            Self {
                settings: folder.settings().clone(),
                location: Location::Local(folder),
                shell,
                author,
            }
        })
    }

    pub fn path(&self) -> &Path {
        &self.settings.root
    }

    /// None if it is on another machine.
    pub fn local_path(&self) -> Option<&Path> {
        self.settings.remote.is_none().then(|| self.path())
    }

    /// Its path, kept apart from the same path on any other machine.
    pub fn identity(&self) -> PathBuf {
        match &self.settings.remote {
            Some(remote) => format!("{}:{}", remote.name, self.path().display()).into(),
            None => self.path().to_owned(),
        }
    }

    /// The top of its repository, or else its own folder. A configured workspace is in no project.
    pub fn project(&self) -> Option<PathBuf> {
        let top = || {
            Repository::around(&self.settings).map_or_else(|| self.path().to_owned(), |it| it.top)
        };
        self.restrictions().is_none().then(top)
    }

    /// None if it is in no repository, or on another machine.
    pub fn git_state(&self) -> Option<GitState> {
        self.local_path().and_then(|_| Repository::around(&self.settings)).map(Repository::state)
    }

    /// The operation as it has to run here.
    pub fn confine(&self, mut operation: Operation) -> Operation {
        if let Operation::Shell(shell) = &mut operation {
            shell.read_only |= self.settings.is_read_only;
        }
        operation
    }

    pub fn restrictions(&self) -> Option<&Restrictions> {
        self.settings.restrictions.as_ref()
    }

    /// Where child processes on this machine get their temporary folders.
    pub fn scratch(&self) -> &Path {
        &self.settings.scratch
    }

    /// In a remote workspace this follows no links, since only the node can see them.
    pub fn target(&self, operation: &Operation) -> Target {
        match &self.location {
            Location::Local(folder) => folder.target(operation),
            Location::Remote(_) => {
                self.settings.target(operation, |path| Some(self.normalised(path)))
            }
        }
    }

    /// The path at or under which is all that the operation touches. None if it may touch anything,
    /// or change what another operation's path means.
    pub fn extent(&self, operation: &Operation) -> Option<PathBuf> {
        if operation.kind() == OperationKind::Delete {
            return None;
        }
        let path = self.target(operation).path?;
        // An ignore file decides what `List` and `Search` find beneath it.
        let is_ignore_file = files::IGNORE_FILES.iter().any(|name| path.ends_with(name));
        match self.location {
            Location::Local(_) => (!is_ignore_file).then_some(path),
            Location::Remote(..) => Some(self.path().to_owned()),
        }
    }

    /// Whether its `secret_files` would cover a file at this path in another folder.
    pub fn names_a_secret(&self, relative: &Path) -> bool {
        self.settings.names_a_secret(relative)
    }

    /// Refuses what can be refused without a look at the folder, so that nobody is asked about it.
    pub fn check(&self, operation: &Operation) -> Result<(), OperationError> {
        self.settings.check(operation)?;
        match (&self.location, operation.operand()) {
            // An absolute path may lead inside through a link that only the node can see.
            (Location::Remote(..), Operand::Path(path)) if Path::new(path).is_relative() => {
                self.settings.admit(&self.normalised(path), false)
            }
            _ => Ok(()),
        }
    }

    /// Opens the link to a remote workspace, if this operation needs that. While it runs, the caller has
    /// to put the questions of the session's commands to the user.
    pub async fn ready(
        &self,
        operation: Operation,
        ids: CallIds,
        consents: Consents,
    ) -> Result<(Ready, Attendance), Unreachable> {
        let WorkspaceSettings { shell, spill, .. } = &*self.settings;
        let session = self.enter();
        if operation.kind().runs_commands() {
            session.keep();
        }
        if operation.may_write() {
            session.expect_changes();
        }
        let runner = match (spill::file_read_by(&operation, spill), &self.location) {
            (Some(file), _) => Runner::Spill(file),
            (None, Location::Local(folder)) => Runner::Folder(folder.clone()),
            (None, Location::Remote(remote)) => Runner::Node(
                session
                    .0
                    .link
                    .connection(&self.settings, remote, &ids, &self.author, &session.0.overseer)
                    .await?,
            ),
        };
        let (mut attendance, granted) = session.0.overseer.attend(&ids, &shell.network, consents);
        if !operation.kind().runs_commands() {
            attendance.close();
        }
        Ok((Ready { operation, ids, runner, session, granted }, attendance))
    }

    /// What the operation would change. It fails as the operation would, and is empty for a command.
    pub async fn preview(&self, operation: &Operation) -> Result<Preview, QueryError> {
        match PreviewCall::of(operation) {
            Some(query) => self.ask(query).await,
            None => Ok(Preview::default()),
        }
    }

    /// The project's instructions, from the top of its repository down to this folder. A node's are left to
    /// `instructions_for`, since a turn may never need the link.
    pub async fn instructions(&self) -> Vec<Instructions> {
        let Location::Local(folder) = &self.location else { return Vec::new() };
        let Some(query) = query::from_the_top(folder) else { return Vec::new() };
        self.ask(query).await.unwrap_or_default()
    }

    /// The instructions that hold for these targets' paths, beyond those that `instructions` gives.
    pub async fn instructions_for(&self, paths: Vec<PathBuf>) -> Vec<Instructions> {
        let query = FindInstructions { paths, from_the_root: self.local_path().is_none() };
        self.ask(query).await.unwrap_or_default()
    }

    /// The start of each `SKILL.md` of the project's own. A node's are not looked for, since a turn may never
    /// need the link.
    pub async fn skills(&self) -> Vec<Instructions> {
        let Location::Local(folder) = &self.location else { return Vec::new() };
        let places = query::skills::places(folder);
        if places.is_empty() {
            return Vec::new();
        }
        let folder = folder.clone();
        local::blocking(move || Ok(query::skills::files(&folder, places))).await.unwrap_or_default()
    }

    /// Begins to record what an extension's tool changes here. None if the folder is out of its reach.
    pub async fn watch(&self) -> Option<Watching> {
        let Location::Local(folder) = &self.location else { return None };
        self.enter().expect_changes();
        Some(Watching::begin(folder).await)
    }

    /// What these turns of the session have changed.
    pub async fn changes(
        &self,
        turn_ids: Vec<String>,
        with_diffs: bool,
    ) -> Result<Reported<FileChanges>, QueryError> {
        self.ask(ListChanges { turn_ids, with_diffs }).await
    }

    /// What the turn that is ending has changed. It costs nothing if that made no call which could.
    pub async fn changes_of_the_turn(&self) -> FileChanges {
        if !self.shell.take_has_changes(self.local_path().is_none()).await {
            return FileChanges::default();
        }
        let listed = self.changes(vec![self.author.turn_id.clone()], false).await;
        listed.map(|it| it.report).unwrap_or_default()
    }

    /// Puts back what these turns of the session have changed.
    pub async fn rewind(
        &self,
        permit: ToolPermit,
        turn_ids: Vec<String>,
    ) -> Result<Reported<Rewind>, QueryError> {
        if permit.scope().is_read_only {
            return Err(QueryError::Refused(OperationError::BeyondPermit.to_string()));
        }
        self.enter().expect_changes();
        self.ask(RewindFiles { turn_ids }).await
    }

    /// Keeps output that is too long for the history in a file, and gives the words that tell a model
    /// where. `Read` pages that by line, so a line longer than `max_line_bytes` is broken.
    pub async fn spill(&self, output: String, max_line_bytes: usize) -> io::Result<String> {
        let folder = self.settings.spill.clone();
        let write = move || spill::write(&folder, &output, max_line_bytes.max(4));
        let path = tokio::task::spawn_blocking(write).await??;
        Ok(format!("`read` can page the whole output in {}", path.display()))
    }

    async fn ask<Q: Query>(&self, query: Q) -> Result<Q::Answer, QueryError> {
        let remote = match &self.location {
            Location::Local(folder) => {
                let answer = query::answer(folder, query).await;
                return answer.map_err(|error| QueryError::Refused(error.to_string()));
            }
            Location::Remote(remote) => remote,
        };
        let Author { session_id, turn_id } = self.author.clone();
        let ids = CallIds { session_id, turn_id, stage: None, call_id: Q::METHOD.into() };
        let session = self.enter();
        let ShellSession { link, overseer, .. } = &*session.0;
        let connection =
            link.connection(&self.settings, remote, &ids, &self.author, overseer).await;
        let connection = connection
            .map_err(|(Unreachable::Unusable(error) | Unreachable::Lost(error))| error)?;
        connection.ask(&query, remote).await
    }

    fn enter(&self) -> InUse {
        self.shell.enter(&self.settings.scratch, self.settings.shell.idle)
    }

    fn normalised(&self, path: &str) -> PathBuf {
        let mut normal = PathBuf::new();
        for part in self.path().join(path).components() {
            match part {
                Component::ParentDir => _ = normal.pop(),
                part => normal.push(part),
            }
        }
        normal
    }
}

impl Ready {
    /// Every failure is a result that the model can act on. `timeout` is for a node, which keeps to
    /// it even if the link is lost.
    pub async fn run(self, permit: ToolPermit, limits: CallLimits, timeout: Duration) -> Ran {
        let Self { operation, ids, runner, session, granted } = self;
        let scope = permit.scope();
        if scope.is_read_only && !operation.kind().is_read_only() {
            return Ran::Done(OperationError::BeyondPermit.into());
        }
        let approved =
            Approved { subject: scope.subject.clone(), was_explicit: scope.was_explicit };
        let call = CallContext {
            limits,
            ids,
            granted,
            oversight: session.0.overseer.clone(),
            heartbeat: None,
        };
        match (runner, operation) {
            (Runner::Spill(file), Operation::Read(read)) => {
                let page = local::blocking(move || files::read_spilled(&file, &read, &call.limits));
                Ran::Done(page.await.unwrap_or_else(Into::into))
            }
            (Runner::Spill(_), _) => Ran::Done(OperationError::Private.into()),
            (Runner::Folder(folder), operation) => {
                local::perform(&folder, &session.0.commands, operation, &approved, call).await
            }
            (Runner::Node(connection), operation) => {
                connection.run(&operation, approved, timeout, call).await
            }
        }
    }
}
