//! Enforcing a policy: Landlock for files, ports and signals, and seccomp for what Landlock cannot
//! see.

use std::{io, os::fd::OwnedFd};

use rustix::thread::{CapabilitySet, capabilities, set_capabilities};

use super::{files, since, sys, syscalls};
use crate::sandbox::{Network, Policy, Unenforceable};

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

/// A policy that is ready to be entered. It is prepared before the fork, since after that an error
/// can reach the warden only as a number.
pub(super) struct Confinement {
    ruleset: landlock::RulesetCreated,
    policy: Policy,
    abi: u8,
}

impl Confinement {
    /// Builds the ruleset, and drops this process's capabilities so that the child inherits none
    /// but those that root needs for files.
    pub(super) fn prepare(policy: &Policy, abi: u8) -> io::Result<Self> {
        // Root keeps its access to other users' files, which Landlock bounds, and nothing else.
        let mut held = capabilities(None)?;
        held.permitted &= CapabilitySet::DAC_OVERRIDE | CapabilitySet::FOWNER;
        held.effective = held.permitted;
        held.inheritable = CapabilitySet::empty();
        set_capabilities(None, held)?;
        let ruleset = files::ruleset(policy, abi).map_err(io::Error::other)?;
        Ok(Self { ruleset, policy: policy.clone(), abi })
    }

    /// Confines this process for good. Returns the descriptor for the broker to listen on, if the
    /// kernel gave one.
    pub(super) fn enter(self) -> io::Result<Option<OwnedFd>> {
        self.ruleset.restrict_self().map_err(io::Error::other)?;
        syscalls::restrict(&self.policy, self.abi).map_err(io::Error::other)
    }
}
