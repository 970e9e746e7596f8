//! Wire types of the Turnhouse socket API ([`api`]) and extension protocol ([`extension`]).
//!
//! Types are `non_exhaustive`, so that a release can add a field or a variant. Build one with its
//! constructor or `Default`, then set the public fields.

pub mod api;
mod event;
pub mod extension;
mod limits;
mod message;
mod model;
pub mod schema;
mod turn;

pub use event::{
    ApprovalRequest, ChildEnding, ChildTurn, Compaction, Event, EventKind, NestedProgress, Phase,
    Retry, SummarySource,
};
pub use limits::Limits;
pub use message::{Block, BlockKind, Content, ImageSource, InputFault, Message, Role, ToolUse};
pub use model::{InvalidModelId, ModelId, Sampling, Usage};
pub use turn::{Ending, ErrorCode, TurnError, TurnResult, TurnStatus};

/// A request type: its fields are the params of one JSON-RPC method.
pub trait Method: serde::Serialize + serde::de::DeserializeOwned {
    const NAME: &'static str;
    type Output: serde::Serialize + serde::de::DeserializeOwned;
}

macro_rules! methods {
    ($($name:literal: $params:ty => $output:ty,)*) => {
        $(impl $crate::Method for $params {
            const NAME: &'static str = $name;
            type Output = $output;
        })*

        pub(crate) fn describe_methods(document: &mut $crate::schema::Document) {
            $(document.method::<$params, $output>($name);)*
        }
    };
}
pub(crate) use methods;

fn is_false(flag: &bool) -> bool {
    !flag
}
