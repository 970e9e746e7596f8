//! What the bundled providers share of HTTP.

mod connection;

pub use connection::client_builder;
