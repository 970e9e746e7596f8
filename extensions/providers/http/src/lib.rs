//! What the bundled providers share: HTTP, event streams, and the rules for tools, schemas, endings
//! and errors that every hosted API has. It knows the shape of no message and no reply.

mod api;
mod body;
mod calls;
mod clients;
mod connection;
mod ending;
mod error;
mod events;
mod fields;
mod names;
mod per_model;
pub mod schema;
mod server_error;
mod settings;
mod tools;
mod unsupported;

pub use api::{Api, read_up_to};
pub use body::{Body, Omissions, set_present};
pub use calls::{IncomingCalls, OutgoingIds};
pub use clients::Clients;
pub use connection::{client_builder, custom_headers};
pub use ending::ReplyEnding;
pub use error::{RequestError, origin_and_cause};
pub use events::{Assembly, Delta, Events, StreamFormat, note_dropped_output};
pub use fields::{IMAGE_TYPES, data_url, file_name, items, non_empty, seconds_since_1970};
pub use per_model::PerModel;
pub use server_error::ServerError;
pub use settings::{ExtraBody, Omit, endpoint, options, providers};
pub use tools::{FittedTool, Toolset};
pub use unsupported::Unsupported;
