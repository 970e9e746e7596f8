//! All that needs Linux: Landlock, seccomp, the subreaper and `/proc`.
//!
//! The rest of the crate uses only what is exported here, so a port to another system is one more
//! module with the same exports.

mod broker;
mod confinement;
mod descendants;
mod files;
mod localhost;
mod namespaces;
mod procfs;
mod spawn;
mod sys;
mod syscalls;

pub(crate) use broker::Broker;
pub use confinement::{check, landlock_abi};
pub(crate) use descendants::{Descendants, machine_memory};
pub use localhost::{Listener, Localhost};
pub(crate) use namespaces::mount_private_devices;
pub(crate) use procfs::own_children;
pub use procfs::{is_program_replaced, own_executable, working_folder_of};
pub(crate) use spawn::{become_warden, spawn_confined};
pub(crate) use sys::{set_mmap_threshold, start_apart, take_inherited, trim_heap};

/// The first version of Landlock's ABI that can do each of these.
mod since {
    pub(super) const TRUNCATE: u8 = 3;
    pub(super) const TCP: u8 = 4;
    pub(super) const SIGNALS: u8 = 6;
    pub(super) const UNIX_SOCKETS: u8 = 9;
    pub(super) const UDP: u8 = 10;
}
