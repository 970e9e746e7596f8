//! How a built-in tool is defined: by [`BuiltIn`], or by [`WorkspaceTool`] if it is one operation on
//! the workspace.

mod built_in;
mod entry;
mod schema;
mod workspace;

pub use built_in::ToolServices;
pub(crate) use built_in::{BuiltIn, Listing};
pub(crate) use entry::Registration;
pub(crate) use schema::{list_choices, property};
pub(crate) use workspace::WorkspaceTool;
