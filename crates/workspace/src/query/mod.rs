//! What Turnhouse itself asks of a folder, as opposed to the operations that a model asks for.

mod instructions;
mod preview;
pub(crate) mod skills;

pub use instructions::Instructions;
pub(crate) use instructions::{FindInstructions, from_the_top};
pub use preview::Preview;
pub(crate) use preview::PreviewCall;
use serde::{Serialize, de::DeserializeOwned};

use crate::{error::OperationError, folder::Folder};

/// It is answered on the machine that has the folder. A new one also needs a line in `remote/node.rs`.
pub(crate) trait Query: Serialize + DeserializeOwned + Send + 'static {
    /// What a node is sent it as.
    const METHOD: &'static str;
    type Answer: Serialize + DeserializeOwned + Send + 'static;

    /// It may block.
    fn answer(self, folder: &Folder) -> Result<Self::Answer, OperationError>;
}

/// Why a query has no answer.
#[derive(Debug, thiserror::Error)]
pub enum QueryError {
    /// The folder's own reason. It may come from a node, so it is only text.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Unreachable(#[from] turnhouse_protocol::TurnError),
}

pub(crate) async fn answer<Q: Query>(
    folder: &Folder,
    query: Q,
) -> Result<Q::Answer, OperationError> {
    let folder = folder.clone();
    crate::local::blocking(move || query.answer(&folder)).await
}
