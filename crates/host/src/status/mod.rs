//! What `turnhouse ext` asks for: how extensions are, and reloading them.

pub(crate) mod inspector;
pub(crate) mod reloader;
pub mod terms;
