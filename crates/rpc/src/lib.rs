//! Framing, and one symmetric JSON-RPC peer over any byte stream. It knows no method name.
//!
//! A [`Peer`] is either end of a connection: it sends requests and matches their responses, and
//! puts whatever else arrives in an [`Inbox`]. Every queue is bounded, so a side that stops reading
//! slows the other down and costs it no memory. [`FrameReader`] can be used alone.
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
pub use nesting::{MAX_VALUES, has_too_many_values, nests_deeper_than};
pub use peer::{CallError, Closed, Inbox, Listener, Options, Peer, Pending, Route};
