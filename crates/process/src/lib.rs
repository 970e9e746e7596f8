//! The one place where Turnhouse starts a child process.
//!
//! Each child runs under a warden: this program again, as a small process that confines the child,
//! adopts all of its descendants, and kills them when the daemon lets go or dies.

#![expect(clippy::disallowed_methods, reason = "this is the crate that may")]

mod child;
mod installation;
mod lifeline;
mod platform;
pub mod sandbox;
mod sys;
mod tail;
mod unwatched;
pub mod warden;

pub use child::{Child, Pipes, Program, Report, new_scratch};
pub use installation::{beside, find_program, installation};
pub use platform::{is_program_replaced, own_executable, working_folder_of};
pub use tail::Tail;
pub use unwatched::{become_program, run_in_foreground, spawn_detached, spawn_within};
