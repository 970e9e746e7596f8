//! An endpoint with its options read.

use serde::Deserialize;
use turnhouse_http::{Api, Clients, ExtraBody, Omit, RequestError};
use turnhouse_sdk::protocol::extension::Endpoint;

use crate::{dialect::Dialect, ollama, quirks::Quirks, responses};

/// Where one call goes, and the user's options for it.
pub(crate) struct Server {
    pub(crate) name: String,
    pub(crate) api: Api,
    pub(crate) dialect: Dialect,
    /// The API that the user has named, which is never given up for another.
    pub(crate) chosen_api_kind: Option<ApiKind>,
    pub(crate) replays_reasoning: bool,
    pub(crate) extra_body: ExtraBody,
    pub(crate) omit: Omit,
}

/// Which API a call is made with.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ApiKind {
    Responses,
    Chat,
    Ollama,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Options {
    dialect: Option<Dialect>,
    replay_reasoning: Option<bool>,
    api: Option<ApiKind>,
    extra_body: ExtraBody,
    omit: Omit,
}

impl Server {
    pub(crate) fn new(
        clients: &Clients,
        provider: &str,
        endpoint: &Option<Endpoint>,
    ) -> Result<Self, RequestError> {
        let endpoint = turnhouse_http::endpoint(endpoint)?;
        let options: Options = turnhouse_http::options(endpoint)?;
        let api = clients.api(endpoint)?;
        let guess = || Dialect::guess(provider, api.url().host_str(), api.url().port());
        let dialect = options.dialect.unwrap_or_else(guess);
        Ok(Self {
            name: provider.to_owned(),
            api: api.with_key(dialect.key_header(endpoint.api_key.as_deref()), endpoint)?,
            dialect,
            chosen_api_kind: options.api,
            replays_reasoning: options.replay_reasoning.unwrap_or(dialect.takes_reasoning_back()),
            extra_body: options.extra_body,
            omit: options.omit,
        })
    }

    /// The API to call: the user's choice, or else the dialect's own unless the quirks or the
    /// options rule it out.
    pub(crate) fn api_kind(&self, quirks: Quirks) -> ApiKind {
        self.chosen_api_kind.unwrap_or(match self.dialect {
            _ if quirks.needs_responses => ApiKind::Responses,
            _ if quirks.is_another_server => ApiKind::Chat,
            Dialect::OpenAi | Dialect::Azure if self.changes_only(responses::FIELDS) => {
                ApiKind::Responses
            }
            Dialect::Ollama if self.changes_only(ollama::FIELDS) => ApiKind::Ollama,
            _ => ApiKind::Chat,
        })
    }

    /// Whether the user's options touch only these fields. Options that name others were written
    /// for Chat Completions, and work only there.
    fn changes_only(&self, fields: &[&str]) -> bool {
        let mut changed = self.extra_body.fields().keys().chain(self.omit.names());
        changed.all(|name| fields.contains(&name.as_str()))
    }
}
