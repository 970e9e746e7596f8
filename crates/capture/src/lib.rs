//! The digest of each request to a model, and copies of those requests.
//!
//! A request is taken as *pieces* of JSON: its settings, its system prompt, its tools, and each of its messages.
//! Most are the same as in the request before it, so they are hashed once, and stored once.
//!
//! - [`Digester`] gives what the audit log says of a request.
//! - [`store`] keeps the requests themselves, if the user asks for that.

mod digest;
mod piece;
pub mod store;

pub use digest::{Digested, Digester, KEY_ADVICE, check_key};
pub use piece::Piece;
