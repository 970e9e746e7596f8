//! OpenTelemetry traces and metrics, sent over OTLP.
//!
//! Until [`Exporter::start`] is called, a [`Span`] is empty and costs nothing. After that, ending one only
//! puts it in a bounded queue, which another thread sends. No span is ever given a message's content.
//!
//! `span` has every name from the GenAI conventions, since those still change.

mod export;
mod span;

pub use export::{ExportError, Exporter};
pub use span::{ModelCall, Parent, Span};
