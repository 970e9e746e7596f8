//! The Landlock ruleset.

use std::path::Path;

use landlock::{
    ABI, Access, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, NetPort, PathBeneath,
    PathFd, Ruleset, RulesetAttr, RulesetCreated, RulesetCreatedAttr, RulesetError, Scope,
};

use super::{Network, Policy, SYSTEM_FOLDERS, since};

const DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];
/// It is often a link out of /etc.
const RESOLVER_SETTINGS: &str = "/etc/resolv.conf";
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
    if let Network::Ports(_) = policy.network {
        ruleset = ruleset.handle_access(AccessNet::BindTcp | AccessNet::ConnectTcp | udp)?;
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
    let mut allow = |path: &Path, mut rights: BitFlags<AccessFs>| {
        if !path.is_dir() {
            rights &= AccessFs::from_file(abi);
        }
        match PathFd::new(path) {
            Ok(opened) if !rights.is_empty() => {
                (&mut ruleset).add_rule(PathBeneath::new(opened, rights)).map(drop)
            }
            _ => Ok(()),
        }
    };
    SYSTEM_FOLDERS
        .iter()
        .chain([&RESOLVER_SETTINGS])
        .try_for_each(|path| allow(path.as_ref(), read))?;
    DEVICES.iter().try_for_each(|path| allow(path.as_ref(), write))?;
    if policy.network != Network::None {
        RESOLVER_SOCKETS
            .iter()
            .try_for_each(|path| allow(path.as_ref(), AccessFs::ResolveUnix.into()))?;
    }
    for (paths, rights) in [(&policy.read, read), (&policy.write, write), (&policy.own, own)] {
        paths.iter().try_for_each(|path| allow(path, rights))?;
    }
    Ok(ruleset)
}
