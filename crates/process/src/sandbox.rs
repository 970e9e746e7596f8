//! What a confined program may do, and whether this machine can hold it to that.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use crate::linux::{check, landlock_abi};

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

/// How much of the network a confined program may use.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Network {
    #[default]
    None,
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
