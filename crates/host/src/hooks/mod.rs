//! Extensions' hooks. They run one after another, in the order of their extensions' ids.
//!
//! - A tool hook is a *guard* (`guards`). If it cannot answer, the call is blocked or its output
//!   withheld.
//! - So is a `before_request` hook (`requests`). If it cannot answer, the request is not sent.
//! - Any other hook is an *observer* (`observers`). If it cannot answer, it is passed over with a
//!   notice.
//!
//! All reach a sidecar through `subscriber`, and leave it to `compose` what the answers of several
//! hooks amount to.

pub(crate) mod action;
pub(crate) mod compose;
mod filter;
pub(crate) mod guards;
pub(crate) mod observers;
mod original;
pub(crate) mod requests;
pub mod sample;
pub(crate) mod subscriber;
