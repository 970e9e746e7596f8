//! The file operations. They block, so they run off the runtime's threads.

mod change;
pub(crate) mod diff;
mod edit;
mod glob;
mod list;
pub(crate) mod near;
mod read;
mod search;
mod walk;

pub use read::attachment_type;

pub(crate) use change::{plan_delete, plan_write};
pub(crate) use edit::plan_edit;
pub(crate) use list::list;
pub(crate) use read::{read, read_spilled, read_text};
pub(crate) use search::search;

pub(crate) const IGNORE_FILES: [&str; 3] = [".gitignore", ".ignore", ".git/info/exclude"];
