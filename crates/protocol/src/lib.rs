//! Wire types of the Turnhouse socket API ([`api`]) and extension protocol ([`extension`]).
//!
//! Types are `non_exhaustive`, so that a release can add a field or a variant. Build one with its
//! constructor or `Default`, then set the public fields.

pub mod api;
mod changes;
mod controls;
mod cost;
mod event;
mod event_class;
pub mod extension;
mod limits;
mod message;
mod model;
pub mod schema;
mod turn;

pub use changes::{ChangeKind, FileChange, KeptFile, Rewind};
pub use controls::{CacheMarks, Controls, Original, ResponseFormat, ToolChoice, WireApi};
pub use cost::{Cost, Costs, Price, Source, Subtotal};
pub use event::{
    ApprovalRequest, ChildEnding, ChildTurn, Compaction, Event, EventKind, NestedProgress, Phase,
    Retry, SummarySource,
};
pub use event_class::EventClass;
pub use limits::Limits;
pub use message::{
    Block, BlockKind, Content, Document, ImageSource, InputFault, Message, Role, ToolUse,
};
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

/// For a field that a release added to a sidecar's message. An older sidecar may have used the name
/// for something else, which was ignored then and so must not be an error now.
fn or_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: serde::Deserializer<'de>,
    T: serde::de::DeserializeOwned + Default,
{
    let value: serde_json::Value = serde::Deserialize::deserialize(deserializer)?;
    Ok(T::deserialize(value).unwrap_or_default())
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

fn is_false(flag: &bool) -> bool {
    !flag
}
