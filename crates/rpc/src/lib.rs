//! Framing, and one symmetric JSON-RPC peer over any byte stream. It knows no method name.
//!
//! Internal to Turnhouse: use `turnhouse-client` or `turnhouse-sdk`.

mod budget;
mod framing;
mod message;
mod nesting;
mod outbox;
mod peer;

pub use budget::ByteBudget;
pub use framing::{Frame, FrameReader, Framing};
pub use message::{Incoming, RemoteError, RequestId};
pub use nesting::nests_deeper_than;
pub use peer::{CallError, Closed, Inbox, Listener, Options, Peer, Pending, Route};
