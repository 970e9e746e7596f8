//! What the model is sent: the history, the tools and the settings, made to fit it.

pub(crate) mod adapt;
mod attachments;
mod compaction;
mod exclusions;
mod gauge;
mod offer;
mod repair;
pub(crate) mod request;
mod search;
mod transcript;
mod window;

pub(crate) use self::{
    exclusions::{Exclusion, Rejections},
    repair::Repairs,
    window::Context,
};
