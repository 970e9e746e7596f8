//! The API's methods, a file for each area.
//!
//! A method's params and result are declared in `turnhouse_protocol::api`. Here it is an `async fn`
//! that takes those params, and a line in its file's `register`.

mod approval;
mod audit;
mod command;
mod daemon;
mod extension;
mod memory;
mod model;
mod policy;
mod session;
mod store;
mod stream;
mod subscribe;
mod turn;
mod undo;

use std::sync::Arc;

use jsonrpsee::core::{RegisterMethodError, server::Methods};

use super::table::Table;
use crate::daemon::Daemon;

pub(super) fn all(daemon: Arc<Daemon>) -> Result<Methods, RegisterMethodError> {
    let mut table = Table::new(daemon);
    daemon::register(&mut table)?;
    session::register(&mut table)?;
    subscribe::register(&mut table)?;
    turn::register(&mut table)?;
    approval::register(&mut table)?;
    undo::register(&mut table)?;
    model::register(&mut table)?;
    stream::register(&mut table)?;
    command::register(&mut table)?;
    extension::register(&mut table)?;
    memory::register(&mut table)?;
    store::register(&mut table)?;
    audit::register(&mut table)?;
    policy::register(&mut table)?;
    Ok(table.into_methods())
}
