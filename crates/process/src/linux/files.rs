//! The Landlock ruleset, which limits files, TCP ports and signals as far as the kernel can.

use std::{
    fs,
    os::fd::{AsFd, AsRawFd},
    path::{Path, PathBuf},
};

use landlock::{
    ABI, Access, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, NetPort, PathBeneath,
    PathFd, Ruleset, RulesetAttr, RulesetCreated, RulesetCreatedAttr, RulesetError, Scope,
};

use super::since;
use crate::sandbox::{Network, Policy, SYSTEM_FOLDERS};

const DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];
/// The first makes a new terminal. The second is the sandbox's own, since it has left the user's.
const TERMINAL_DEVICES: [&str; 2] = ["/dev/ptmx", "/dev/tty"];
/// The first often leads out of /etc. The second is this program, which runs the bundled sidecars.
const SYSTEM_LINKS: [&str; 2] = ["/etc/resolv.conf", "/proc/self/exe"];
const RESOLVER_SOCKETS: [&str; 2] =
    ["/run/systemd/resolve/io.systemd.Resolve", "/run/avahi-daemon/socket"];
const DNS: u16 = 53;

pub(super) fn ruleset(policy: &Policy, version: u8) -> Result<RulesetCreated, RulesetError> {
    let abi = ABI::from(i32::from(version));
    let mut ruleset = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(abi))?;
    if version >= since::SIGNALS {
        ruleset = ruleset.scope(Scope::Signal | Scope::AbstractUnixSocket)?;
    }
    let udp =
        if version >= since::UDP { AccessNet::ConnectSendUdp.into() } else { BitFlags::EMPTY };
    match policy.network {
        Network::Ports(_) => {
            ruleset = ruleset.handle_access(AccessNet::BindTcp | AccessNet::ConnectTcp | udp)?
        }
        // The warden binds and connects in its place.
        Network::Brokered(_) if version >= since::TCP => {
            ruleset = ruleset.handle_access(AccessNet::from_all(abi))?
        }
        _ => {}
    }
    let mut ruleset = ruleset.create()?;
    if let Network::Ports(ports) = &policy.network {
        for port in ports {
            ruleset = ruleset.add_rule(NetPort::new(*port, AccessNet::ConnectTcp))?;
        }
        ruleset = ruleset.add_rule(NetPort::new(DNS, udp | AccessNet::ConnectTcp))?;
    }

    let read = AccessFs::from_read(abi) & !AccessFs::ResolveUnix;
    let own = AccessFs::from_all(abi) & !(AccessFs::MakeChar | AccessFs::MakeBlock);
    let write = own & !AccessFs::ResolveUnix;
    // The system's paths may be links, so they are opened as they are. Those of the policy
    // must still be canonical.
    let resolvers = RESOLVER_SOCKETS
        .iter()
        .filter(|_| matches!(policy.network, Network::Ports(_) | Network::Any));
    let terminals = TERMINAL_DEVICES.iter().filter(|_| policy.terminals);
    let fixed = (SYSTEM_FOLDERS.iter().chain(&SYSTEM_LINKS).map(|path| (path, read)))
        .chain(DEVICES.iter().chain(terminals).map(|path| (path, write)))
        .chain(resolvers.map(|path| (path, AccessFs::ResolveUnix.into())))
        .map(|(path, rights)| (Path::new(path), rights))
        .filter_map(|(path, rights)| Some((PathFd::new(path).ok()?, path, rights)));
    let granted = (policy.read.iter().map(|path| (path, read)))
        .chain(policy.write.iter().map(|path| (path, write)))
        .chain(policy.own.iter().map(|path| (path, own)))
        .filter_map(|(path, rights)| Some((open_canonical(path)?, path.as_path(), rights)));
    for (opened, path, rights) in fixed.chain(granted) {
        let hidden = if rights == read { &policy.hidden[..] } else { &[] };
        ruleset = allow(ruleset, opened, path, rights, hidden, abi)?;
    }
    Ok(ruleset)
}

/// Landlock can only allow. So a folder that has something hidden beneath it can only be listed, and
/// each of its other entries gets a rule of its own.
fn allow(
    mut ruleset: RulesetCreated,
    opened: PathFd,
    path: &Path,
    rights: BitFlags<AccessFs>,
    hidden: &[PathBuf],
    abi: ABI,
) -> Result<RulesetCreated, RulesetError> {
    if hidden.iter().any(|hidden| path.starts_with(hidden)) {
        return Ok(ruleset);
    }
    let beneath = Vec::from_iter(hidden.iter().filter(|it| it.starts_with(path)).cloned());
    if beneath.is_empty() {
        let rights = if path.is_dir() { rights } else { rights & AccessFs::from_file(abi) };
        return if rights.is_empty() {
            Ok(ruleset)
        } else {
            ruleset.add_rule(PathBeneath::new(opened, rights))
        };
    }
    ruleset = ruleset.add_rule(PathBeneath::new(opened, AccessFs::ReadDir))?;
    for entry in fs::read_dir(path).into_iter().flatten().flatten() {
        let path = entry.path();
        // Opening a link would follow it, and what it leads to has a rule of its own or none.
        if let Some(opened) = open_canonical(&path) {
            ruleset = allow(ruleset, opened, &path, rights, &beneath, abi)?;
        }
    }
    Ok(ruleset)
}

/// Opens a path that was canonical when it was checked. `None` if it is gone, or a link has since
/// taken the place of any part of it.
fn open_canonical(path: &Path) -> Option<PathFd> {
    let opened = PathFd::new(path).ok()?;
    let real = fs::read_link(format!("/proc/self/fd/{}", opened.as_fd().as_raw_fd())).ok()?;
    (real == path).then_some(opened)
}
