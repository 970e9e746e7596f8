//! The way out of a sandbox that has a list of hosts, or none.
//!
//! The warden lets such a sandbox connect only to the daemon. Start at [`Proxy`], which reads where
//! the program wants to go, asks its [`Gatekeeper`], and has `dialing` make the connection. The
//! [`KeyRelay`] does the same for a provider's endpoint, and puts the key in on the way.
//!
//! It does not know of sessions or grants, and never looks inside a tunnel.

mod addresses;
mod dialing;
mod error;
mod gatekeeper;
mod head;
mod proxy;
mod pump;
mod relay;
mod tls;
mod upstream;

pub use gatekeeper::{Denial, Gatekeeper, Pass, Wanted};
pub use proxy::{Proxy, is_proxy_variable, proxy_variables};
pub use relay::{KeyRelay, Lease, RelayError};
pub use upstream::Upstream;
