//! The one place where Turnhouse starts a child process.
//!
//! [`Child::spawn`] runs a [`Program`] under a [`warden`]: this binary again, as a small process that
//! confines the child to a [`sandbox::Policy`], adopts all of its descendants, and kills them when
//! the daemon lets go or dies. So no process outlives the daemon that started it, even after
//! `kill -9`. The few children that need no warden, such as the daemon itself, start in `unwatched`.
//!
//! The crate knows nothing of what a child says, or of why it may run. All that needs Linux, and
//! all `unsafe`, is in `linux`; the rest needs only Unix.

#![expect(clippy::disallowed_methods, reason = "this is the crate that may")]

mod child;
mod dial;
mod group;
mod heartbeat;
mod installation;
mod lifeline;
mod limits;
mod linux;
pub mod memory;
mod program;
pub mod sandbox;
mod scratch;
mod spare;
mod tail;
mod terminal;
mod unwatched;
mod uplink;
pub mod warden;

pub use child::{Child, Control, Paused, Pipes, Report, has_private_devices};
pub use dial::Dial;
pub use group::Group;
pub use installation::{beside, find_program, installation};
pub use limits::{Exceeded, Limits};
pub use linux::{is_program_replaced, own_executable, working_folder_of};
pub use program::{Program, Stdio};
pub use scratch::{new_scratch, remove_scratch};
pub use spare::SpareWarden;
pub use tail::Tail;
pub use unwatched::{become_program, command_within, run_in_foreground, spawn_detached};
