//! A team's PostgreSQL database: its machines, its policy and budgets, and a copy of each machine's audit log.
//!
//! A machine's role can read the tables, and can write only through the functions in `schema/`. Each of those is
//! one statement, so a machine that is paused or cut off holds no lock. Start there.
//!
//! - [`Database`] is the connection, and [`Member`] is this machine in it.
//! - [`TeamLink`] is the daemon's part: it fetches the policy, ships the log, and counts budgets for the gate.
//! - [`admin`] makes the schema and the roles, and sets the policy.
//! - [`status`] and [`logs`] read what the machines have sent.
//!
//! The queue's tables are in the schema too. The `jobs` crate uses those.

mod address;
pub mod admin;
mod database;
mod error;
mod ledger;
mod link;
mod listener;
pub mod logs;
mod member;
mod schema;
mod shipper;
pub mod status;

pub use tokio_postgres::types::ToSql;

pub use self::{
    address::TeamSettings,
    database::{Database, Params},
    error::TeamError,
    link::TeamLink,
    member::Member,
};
