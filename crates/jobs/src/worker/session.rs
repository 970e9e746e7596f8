//! The session that a job runs in, and the changes that it has made there.

use turnhouse_client::{Client, Error as ClientError};
use turnhouse_protocol::{
    ErrorCode, Limits, TurnError,
    api::{DaemonReload, ModelPick, SessionCreate, SessionDiff, SessionGet, SessionInfo},
};

use super::{
    BoxError,
    attempt::{Attempt, AttemptError},
    diff::Diff,
    folder::{Folder, FolderError, Origin},
    history::Earlier,
};
use crate::{job::Outcome, spec::Spec};

pub(super) struct Prepared {
    pub(super) session_id: String,
    /// The end of its log before this job.
    pub(super) last_seq: u64,
    /// None in a named workspace.
    folder: Option<Folder>,
    notes: Vec<String>,
}

impl Prepared {
    /// A follow-up goes on in the session of the job before it. If that is on another machine, is gone, or has
    /// an interrupted attempt of this job in it, it gets a new one with the same messages and files.
    pub(super) async fn new(
        attempt: &Attempt,
        spec: &Spec,
        limits: &Limits,
    ) -> Result<Self, AttemptError> {
        let Attempt { worker, claim, .. } = attempt;
        let client = worker.link.client().await?;
        // So that an edit of config.toml holds for the next job, as it does for the next command.
        let _ = client.call(&DaemonReload::default()).await;
        let earlier = Earlier::of(&worker.queue, claim).await?;
        let existing =
            match earlier.session_on(&worker.queue.machine).filter(|_| claim.attempts == 0) {
                Some(session_id) => find(&client, session_id).await?,
                None => None,
            };

        let (mut folder, mut notes) = (None, Vec::new());
        if spec.workspace.is_none() {
            let path = existing
                .as_ref()
                .map_or_else(|| worker.folders.new_path(&claim.lease), |it| it.cwd.clone());
            let (commit, diff) = earlier.files();
            let origin = Origin {
                repo: spec.repo.as_deref(),
                revision: spec.revision.as_deref(),
                commit,
                diff,
            };
            let opened = worker.folders.open(path, origin).await.map_err(unusable)?;
            let lost = earlier.with_unknown_changes().filter(|_| !opened.was_there);
            notes.extend(lost.map(|id| {
                format!("what {id} changed is not known, and so was not in this job's folder")
            }));
            folder = Some(opened);
        }
        if let Some(SessionInfo { session_id, last_seq, .. }) = existing {
            return Ok(Self { session_id, last_seq, folder, notes });
        }

        let mut create = SessionCreate::default();
        create.cwd = folder.as_ref().map(|folder| folder.path().to_owned());
        create.workspace.clone_from(&spec.workspace);
        create.limits = Some(spec.limits.within(limits));
        create.messages = earlier.messages(&worker.queue).await?;
        create.metadata =
            Some([("job_id".to_owned(), claim.lease.job_id.clone().into())].into_iter().collect());
        if spec.model.is_none() {
            let mut pick = ModelPick::default();
            pick.env = Some(worker.options.env.clone());
            let picked = client.call(&pick).await;
            create.model = Some(
                picked
                    .map_err(|error| AttemptError::of_daemon(error, ErrorCode::ModelUnknown))?
                    .model,
            );
        }
        let created = client.call(&create).await;
        let session_id = created
            .map_err(|error| AttemptError::of_daemon(error, ErrorCode::WorkspaceUnavailable))?
            .session_id;
        Ok(Self { session_id, last_seq: 0, folder, notes })
    }

    /// Adds the diff to the outcome. The job's folder then goes, since a follow-up can make it again from that.
    pub(super) async fn close(self, attempt: &Attempt, outcome: &mut Outcome) {
        outcome.notes = self.notes;
        let Some(folder) = self.folder else {
            return add_workspace_diff(attempt, &self.session_id, outcome).await;
        };
        outcome.commit = folder.commit().map(Into::into);
        let (path, machine) = (folder.path().display().to_string(), &attempt.worker.queue.machine);
        let kept = format!("its folder {path} on {machine} is kept for a week");
        match folder.into_diff().await {
            Ok(Diff { text, gaps }) => {
                outcome.diff = Some(text);
                outcome
                    .notes
                    .extend(gaps.into_iter().map(|gap| format!("its diff lacks {gap}; {kept}")));
            }
            Err(error) => outcome.notes.push(format!("it has no diff, since {error}; {kept}")),
        }
    }
}

async fn find(client: &Client, session_id: &str) -> Result<Option<SessionInfo>, AttemptError> {
    let mut get = SessionGet::new(session_id);
    get.after = Some(i64::MAX.unsigned_abs());
    match client.call(&get).await {
        Ok(page) => Ok(Some(page.info)),
        Err(ClientError::Refused { .. }) => Ok(None),
        Err(error) => Err(AttemptError::Unable(error.to_string())),
    }
}

/// A workspace is the worker's own, and may be on a node, so only the daemon knows what the session has changed in it.
async fn add_workspace_diff(
    Attempt { worker, .. }: &Attempt,
    session_id: &str,
    outcome: &mut Outcome,
) {
    let mut ask = SessionDiff::new(session_id);
    ask.env = Some(worker.options.env.clone());
    let changes = async { Ok::<_, BoxError>(worker.link.client().await?.call(&ask).await?) };
    match changes.await {
        Ok(changes) => {
            let without_diff = changes
                .files
                .iter()
                .filter(|file| file.diff.is_none() && !file.path.ends_with('/'));
            outcome.notes.extend(
                without_diff.take(100).map(|file| {
                    format!("{} was {}, and is not in the diff", file.path, file.change)
                }),
            );
            outcome.notes.extend(changes.notes);
            outcome.diff = Some(changes.files.into_iter().filter_map(|file| file.diff).collect());
        }
        Err(error) => outcome.notes.push(format!("it has no diff, since {error}")),
    }
}

fn unusable(error: FolderError) -> AttemptError {
    AttemptError::Refused(TurnError::new(
        ErrorCode::WorkspaceUnavailable,
        format!("the job's folder cannot be made: {error}"),
    ))
}
