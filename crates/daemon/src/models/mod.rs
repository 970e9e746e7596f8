//! The models that the config and the environment make available.

mod endpoints;
mod exported;
mod listing;
mod pick;
mod ranking;

pub(crate) use endpoints::{Endpoints, overlaid};
pub(crate) use listing::Listing;
pub use pick::LAST_RESORT;
pub(crate) use pick::{PickError, pick};
