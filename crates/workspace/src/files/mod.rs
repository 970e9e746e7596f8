//! The file operations. They block, so they run off the runtime's threads.

mod change;
mod diff;
mod edit;
mod find;
mod read;

pub use read::attachment_type;

pub(crate) use change::{delete, write};
pub(crate) use edit::edit;
pub(crate) use find::{list, search};
pub(crate) use read::{read, read_spilled};

pub(crate) const IGNORE_FILES: [&str; 3] = [".gitignore", ".ignore", ".git/info/exclude"];
