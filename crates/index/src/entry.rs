//! What the index reads of a record.

use std::borrow::Cow;

use jiff::{Timestamp, tz::Offset};
use serde::Deserialize;
use turnhouse_protocol::Usage;

pub(crate) const OUTCOME: &str = "provider_outcome";

#[derive(Deserialize)]
pub(crate) struct Entry<'a> {
    timestamp: &'a str,
    #[serde(skip)]
    pub(crate) time: Timestamp,
    event: &'a str,
    pub(crate) session_id: Option<Cow<'a, str>>,
    pub(crate) call_id: Option<Cow<'a, str>>,
    plugin_id: Option<Cow<'a, str>>,
    provider_id: Option<Cow<'a, str>>,
    model_id: Option<Cow<'a, str>>,
    #[serde(default)]
    caller: Caller,
    pub(crate) outcome: Option<&'a str>,
    #[serde(default)]
    pub(crate) duration_ms: u64,
    #[serde(default)]
    pub(crate) usage: Usage,
    pub(crate) cost: Option<f64>,
    pub(crate) currency: Option<String>,
}

#[derive(Clone, Default, Deserialize)]
struct Caller {
    project: Option<String>,
    key: Option<String>,
}

/// The things that a question can ask for, and that few records differ in.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Facet {
    pub(crate) event: String,
    pub(crate) model: Option<String>,
    pub(crate) project: Option<String>,
    pub(crate) key: Option<String>,
}

impl<'a> Entry<'a> {
    /// None if the line is not a record.
    pub(crate) fn parse(line: &'a [u8]) -> Option<Self> {
        let entry: Self = serde_json::from_slice(line).ok()?;
        Some(Self { time: entry.timestamp.parse().ok()?, ..entry })
    }

    pub(crate) fn facet(&self) -> Facet {
        let model = match (&self.plugin_id, &self.provider_id, &self.model_id) {
            (Some(plugin), Some(provider), Some(model)) => {
                Some(format!("{plugin}:{provider}:{model}"))
            }
            _ => None,
        };
        let Caller { project, key } = self.caller.clone();
        Facet { event: self.event.to_owned(), model, project, key }
    }

    /// In UTC.
    pub(crate) fn day(&self) -> String {
        Offset::UTC.to_datetime(self.time).date().to_string()
    }
}
