//! What the bundled providers share: HTTP, event streams, and the rules for tool calls, schemas
//! and errors that every hosted API has. It knows the shape of no message and no reply.

mod api;
mod calls;
mod clients;
mod connection;
mod events;
mod failure;
mod images;
mod refusal;
pub mod schema;
mod settings;

pub use api::{Api, read_up_to};
pub use calls::{IncomingCalls, OutgoingIds, tool_name};
pub use clients::Clients;
pub use connection::client_builder;
pub use events::{Assembly, Delta, Events};
pub use failure::{Failure, origin_and_cause};
pub use images::unreadable_image;
use refusal::Refusal;
pub use settings::{ExtraBody, Omit, endpoint, options, providers};
