//! An endpoint with its options read.

use serde::Deserialize;
use turnhouse_http::{Api, Clients, ExtraBody, Failure, Omit};
use turnhouse_sdk::protocol::extension::Endpoint;

use crate::dialect::Dialect;

pub(crate) struct Server {
    pub(crate) api: Api,
    pub(crate) dialect: Dialect,
    pub(crate) replays_reasoning: bool,
    pub(crate) extra_body: ExtraBody,
    pub(crate) omit: Omit,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Options {
    dialect: Option<Dialect>,
    replay_reasoning: Option<bool>,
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
        let Options { dialect, replay_reasoning, extra_body, omit } =
            turnhouse_http::options(endpoint)?;
        let api = clients.api(endpoint)?.with_key("authorization", "Bearer ", endpoint)?;
        let dialect = dialect
            .unwrap_or_else(|| Dialect::guess(provider, api.url().host_str(), api.url().port()));
        let replays_reasoning = replay_reasoning.unwrap_or(dialect.takes_reasoning_back());
        Ok(Self { api, dialect, replays_reasoning, extra_body, omit })
    }
}
