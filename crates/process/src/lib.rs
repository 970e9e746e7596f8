//! The one place where Turnhouse starts a child process.

#![expect(clippy::disallowed_methods, reason = "this is the crate that may")]

mod child;
mod detached;
mod platform;

pub use child::{Child, Pipes, Program};
pub use detached::spawn_detached;
pub use platform::{own_executable, working_folder_of};
