//! A conversation as the text that a model was trained on, and its text as a reply.

mod calls;
mod conversation;
mod jinja;
mod template;

pub(crate) use calls::{CALL_MARKERS, ReplyReader};
pub(crate) use template::Template;

/// Applied to all text that the template did not write, to keep control tokens out of it.
type Quote<'a> = &'a dyn Fn(&str) -> String;
