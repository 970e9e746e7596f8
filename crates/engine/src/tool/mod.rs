//! What a tool is, as the dispatcher sees it. Built-in tools and extensions' implement the same trait.

mod call;
mod definition;
mod footprint;
mod set;
mod tree;

pub use crate::rules::Subject;
pub use call::{
    Call, Input, NestedCall, NestedStart, Nesting, NotStarted, Outcome, Petitioner, with_text,
};
pub use definition::{Definition, Delegation, Previewed, Reservation, Tool};
pub use footprint::Footprint;
pub(crate) use set::Encoded;
pub use set::{Registered, ToolSet, ToolSource};
pub use tree::{CallTree, NestedLimits, Share};
