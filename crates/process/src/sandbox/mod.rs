//! The sandbox: Landlock for files, ports and signals, and seccomp for what Landlock cannot see.

mod files;
pub(crate) mod syscalls;

use std::{io, os::fd::OwnedFd, path::PathBuf};

use rustix::thread::{CapabilitySet, capabilities, set_capabilities};
use serde::{Deserialize, Serialize};

use crate::sys;

/// The first version of Landlock that can do each of these.
mod since {
    pub(super) const TRUNCATE: u8 = 3;
    pub(super) const TCP: u8 = 4;
    pub(super) const SIGNALS: u8 = 6;
    pub(super) const UNIX_SOCKETS: u8 = 9;
    pub(super) const UDP: u8 = 10;
}

/// What every confined program may read and run.
pub const SYSTEM_FOLDERS: [&str; 13] = [
    "/bin",
    "/sbin",
    "/usr",
    "/lib",
    "/lib32",
    "/lib64",
    "/etc",
    "/opt",
    "/nix/store",
    "/gnu/store",
    "/snap",
    "/proc",
    "/sys",
];

/// All that a program may do beyond reading the system's folders. A path that does not exist is
/// left out, and so is one in `read` or `write` that is not canonical when it is opened.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Policy {
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    /// As `write`, and Unix sockets there may be used, where the kernel can tell them apart.
    pub own: Vec<PathBuf>,
    pub network: Network,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Network {
    #[default]
    None,
    /// Connecting to these TCP ports of any host, and DNS.
    Ports(Vec<u16>),
    Any,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Unenforceable {
    #[error(
        "this kernel has no Landlock, which needs Linux 5.13 and `landlock` in its `lsm=` option"
    )]
    NoLandlock,
    #[error("this kernel or processor has no seccomp filters")]
    NoSeccomp,
    #[error("this kernel cannot limit the network to some ports, which needs Linux 6.7")]
    Ports,
}

/// The kernel's Landlock version, or `TURNHOUSE_LANDLOCK_ABI` if that is lower.
pub fn landlock_abi() -> u8 {
    let forced = std::env::var("TURNHOUSE_LANDLOCK_ABI").ok().and_then(|abi| abi.parse().ok());
    sys::landlock_abi().min(forced.unwrap_or(u8::MAX))
}

/// Whether this machine can hold a program to a policy with this network.
pub fn check(network: &Network) -> Result<(), Unenforceable> {
    match landlock_abi() {
        0 => Err(Unenforceable::NoLandlock),
        _ if !sys::has_seccomp() || syscalls::architecture().is_err() => {
            Err(Unenforceable::NoSeccomp)
        }
        ..since::TCP if matches!(network, Network::Ports(_)) => Err(Unenforceable::Ports),
        _ => Ok(()),
    }
}

/// Whether a program's output has one of the errors that the sandbox causes, as Python, Node, Rust
/// and the shell put them. This is only ever a hint to the user.
pub fn looks_like_denial(output: &str) -> bool {
    let output = output.to_lowercase();
    ["permission denied", "operation not permitted", "eacces", "eperm"]
        .iter()
        .any(|words| output.contains(words))
}

/// A policy made ready in the warden, where an error can still be put in words.
pub(crate) struct Confinement {
    ruleset: landlock::RulesetCreated,
    network: Network,
    abi: u8,
}

impl Confinement {
    pub(crate) fn prepare(policy: &Policy, abi: u8) -> io::Result<Self> {
        // Root keeps its access to other users' files, which Landlock bounds, and nothing else.
        let mut held = capabilities(None)?;
        held.permitted &= CapabilitySet::DAC_OVERRIDE | CapabilitySet::FOWNER;
        (held.effective, held.inheritable) = (held.permitted, CapabilitySet::empty());
        set_capabilities(None, held)?;
        let ruleset = files::ruleset(policy, abi).map_err(io::Error::other)?;
        Ok(Self { ruleset, network: policy.network.clone(), abi })
    }

    /// Confines this process for good. Gives the descriptor that the broker is to listen on.
    pub(crate) fn enter(self) -> io::Result<Option<OwnedFd>> {
        self.ruleset.restrict_self().map_err(io::Error::other)?;
        syscalls::restrict(&self.network, self.abi).map_err(io::Error::other)
    }
}
