//! The Chat Completions API, which nearly every server has, each in its own way.

mod assembly;
mod calls;
mod messages;
#[cfg(test)]
mod properties;
mod reasoning;
mod request;

pub(crate) use assembly::ChatAssembly;
pub(crate) use request::{body, original};
