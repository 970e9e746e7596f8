//! What the index reads of a record.

use std::borrow::Cow;

use jiff::{Timestamp, tz::Offset};
use serde::Deserialize;
use turnhouse_protocol::Usage;

pub(crate) const OUTCOME: &str = "provider_outcome";

#[derive(Deserialize)]
pub(crate) struct Entry<'a> {
    #[serde(default)]
    pub(crate) seq: u64,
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
    decision: Option<&'a str>,
    destination: Option<Cow<'a, str>>,
    host: Option<Cow<'a, str>>,
    port: Option<u16>,
    request_bytes: Option<u64>,
    sent_bytes: Option<u64>,
    pub(crate) received_bytes: Option<u64>,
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
    pub(crate) plugin: Option<String>,
    pub(crate) host: Option<String>,
    /// A call's outcome, or the decision on anything else.
    pub(crate) outcome: Option<String>,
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
        Facet {
            event: self.event.to_owned(),
            model,
            project,
            key,
            plugin: self.plugin_id.as_deref().map(Into::into),
            host: self.host(),
            outcome: self.outcome.or(self.decision).map(Into::into),
        }
    }

    /// A connection's bytes, or the size of a call's request.
    pub(crate) fn sent_bytes(&self) -> Option<u64> {
        self.sent_bytes.or(self.request_bytes)
    }

    /// As in a URL, so that a call's destination and a connection to it have the same name.
    fn host(&self) -> Option<String> {
        if let Some(origin) = &self.destination {
            return origin.split_once("://").map(|(_, host)| host.to_owned());
        }
        let host = self.host.as_deref()?;
        let host = if host.contains(':') { format!("[{host}]") } else { host.to_owned() };
        Some(match self.port {
            None | Some(80 | 443) => host,
            Some(port) => format!("{host}:{port}"),
        })
    }

    /// In UTC.
    pub(crate) fn day(&self) -> String {
        Offset::UTC.to_datetime(self.time).date().to_string()
    }
}
