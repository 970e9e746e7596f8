//! An endpoint with its options read.

use serde::Deserialize;
use turnhouse_http::{Api, Clients, ExtraBody, Failure, Omit};
use turnhouse_sdk::protocol::extension::Endpoint;

use crate::{dialect::Dialect, ollama, quirks::Quirks, responses};

pub(crate) struct Server {
    pub(crate) name: String,
    pub(crate) api: Api,
    pub(crate) dialect: Dialect,
    /// The one that the user has named, which is never given up for another.
    pub(crate) chosen_wire: Option<Wire>,
    pub(crate) replays_reasoning: bool,
    pub(crate) extra_body: ExtraBody,
    pub(crate) omit: Omit,
}

/// Which API a call is made with.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Wire {
    Responses,
    Chat,
    Ollama,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Options {
    dialect: Option<Dialect>,
    replay_reasoning: Option<bool>,
    api: Option<Wire>,
    extra_body: ExtraBody,
    omit: Omit,
}

impl Server {
    pub(crate) fn new(
        clients: &Clients,
        provider: &str,
        endpoint: &Option<Endpoint>,
    ) -> Result<Self, Failure> {
        let endpoint = turnhouse_http::endpoint(endpoint)?;
        let options: Options = turnhouse_http::options(endpoint)?;
        let api = clients.api(endpoint)?;
        let guess = || Dialect::guess(provider, api.url().host_str(), api.url().port());
        let dialect = options.dialect.unwrap_or_else(guess);
        Ok(Self {
            name: provider.to_owned(),
            api: api.with_key(dialect.key_header(endpoint.api_key.as_deref()), endpoint)?,
            dialect,
            chosen_wire: options.api,
            replays_reasoning: options.replay_reasoning.unwrap_or(dialect.takes_reasoning_back()),
            extra_body: options.extra_body,
            omit: options.omit,
        })
    }

    pub(crate) fn wire(&self, quirks: Quirks) -> Wire {
        self.chosen_wire.unwrap_or(match self.dialect {
            _ if quirks.needs_responses => Wire::Responses,
            _ if quirks.is_another_server => Wire::Chat,
            Dialect::OpenAi | Dialect::Azure if self.changes_only(responses::FIELDS) => {
                Wire::Responses
            }
            Dialect::Ollama if self.changes_only(ollama::FIELDS) => Wire::Ollama,
            _ => Wire::Chat,
        })
    }

    /// Options that name other fields were written for Chat Completions, and work only there.
    fn changes_only(&self, fields: &[&str]) -> bool {
        let mut changed = self.extra_body.fields().keys().chain(self.omit.names());
        changed.all(|name| fields.contains(&name.as_str()))
    }
}
