//! What a confined program may do, and whether this machine can hold it to that.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

pub use crate::linux::{Listener, Localhost, check, landlock_abi};

/// Where a program with [`Network::Brokered`] finds its proxy. Nothing listens there: see
/// [`Dial::intercept`](crate::Dial::intercept).
pub const PROXY: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(127, 0, 0, 254)), 3128);
pub const SHARED_MEMORY: &str = "/dev/shm";
pub const TERMINALS: &str = "/dev/pts";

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
/// left out, and so is one that is not canonical when it is opened.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Policy {
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    /// As `write`, and Unix sockets there may be used, where the kernel can tell them apart.
    pub own: Vec<PathBuf>,
    /// Canonical paths beneath what it may read, whose names it sees and whose contents it does not.
    pub hidden: Vec<PathBuf>,
    /// Whether it is also kept from setting the times of files that it may not write.
    pub guards_times: bool,
    pub network: Network,
    /// Whether it may make pseudo-terminals.
    pub terminals: bool,
    /// Where the machine allows namespaces, this folder is its `/dev/shm`, and `/dev/pts` is its own.
    pub shared_memory: Option<PathBuf>,
}

impl Policy {
    /// `path` is canonical.
    pub fn may_write(&self, path: &Path) -> bool {
        self.write.iter().chain(&self.own).any(|root| path.starts_with(root))
    }

    /// `path` is canonical.
    pub fn may_read(&self, path: &Path) -> bool {
        let mut roots = self.read.iter().map(PathBuf::as_path).chain(SYSTEM_FOLDERS.map(Path::new));
        let is_hidden = self.hidden.iter().any(|hidden| path.starts_with(hidden));
        self.may_write(path) || !is_hidden && roots.any(|root| path.starts_with(root))
    }
}

/// How much of the network a confined program may use.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Network {
    #[default]
    None,
    /// TCP on loopback, where each connection waits for the daemon as a [`Dial`](crate::Dial). With a
    /// localhost it may also listen, and reach those who share that.
    Brokered(Option<Localhost>),
    /// Connecting to these TCP ports of any host, and DNS.
    Ports(Vec<u16>),
    Any,
}

/// Why this machine cannot enforce a policy.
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

/// Whether a program's output has one of the errors that the sandbox causes, as Python, Node, Rust
/// and the shell put them. This is only ever a hint to the user.
pub fn looks_like_denial(output: &str) -> bool {
    let output = output.to_lowercase();
    ["permission denied", "operation not permitted", "eacces", "eperm"]
        .iter()
        .any(|words| output.contains(words))
}
