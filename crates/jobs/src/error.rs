use std::{io, path::PathBuf};

use turnhouse_team::TeamError;

#[derive(Debug, thiserror::Error)]
pub enum QueueError {
    #[error(transparent)]
    Team(#[from] TeamError),
    #[error("cannot use the queue {}: {source}", path.display())]
    Local { path: PathBuf, source: rusqlite::Error },
    #[error("the queue {} is from a later version of Turnhouse; upgrade this one", .0.display())]
    Newer(PathBuf),
    #[error("the queue holds something that this version cannot read: {0}")]
    Malformed(#[from] serde_json::Error),
    #[error("no job or batch has the id {0}; `turnhouse job list` shows those that there are")]
    NoJob(String),
    #[error("{0} is a batch of several jobs; name one of them, such as {0}-1")]
    Several(String),
    #[error(
        "{source}; the jobs may have been queued all the same, as `turnhouse job list {batch}` will show"
    )]
    Unconfirmed { batch: String, source: Box<Self> },
    #[error("cannot use the queue: {0}")]
    Io(#[from] io::Error),
}

impl QueueError {
    /// Whether trying again may help.
    pub fn is_passing(&self) -> bool {
        match self {
            Self::Team(error) => error.is_passing(),
            Self::Local { source, .. } => {
                source.sqlite_error_code() == Some(rusqlite::ErrorCode::DatabaseBusy)
            }
            _ => false,
        }
    }
}
