//! Calling a model: finding it, passing the gate, and telling one failure from another.

mod caller;
mod failure;
mod gated;
mod providers;
mod witness;

pub use caller::ModelCaller;
pub(crate) use failure::{Backoff, Failure};
pub(crate) use gated::{GatedProviders, Outgoing};
pub use providers::Providers;
pub(crate) use providers::Route;
#[cfg(test)]
pub(crate) use providers::{Provider, ProviderCall};
pub(crate) use witness::Witness;
