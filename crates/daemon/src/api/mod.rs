//! The socket API, on jsonrpsee's method table. A request passes `server`, `connection` and `router`
//! on its way to one of the `methods`.

mod caller;
mod connection;
mod error;
mod methods;
mod outlet;
mod router;
mod server;
mod table;
mod validate;

pub(crate) use server::Server;
