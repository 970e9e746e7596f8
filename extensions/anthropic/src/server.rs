//! An endpoint with its options read.

use serde::Deserialize;
use turnhouse_http::{Api, Clients, ExtraBody, Failure, Omit};
use turnhouse_sdk::protocol::extension::Endpoint;

use crate::cache::Cache;

const API_VERSION: &str = "2023-06-01";

pub(crate) struct Server {
    /// At `/v1`.
    pub(crate) api: Api,
    pub(crate) options: Options,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Options {
    pub(crate) cache: Cache,
    betas: Vec<String>,
    pub(crate) extra_body: ExtraBody,
    pub(crate) omit: Omit,
}

impl Server {
    pub(crate) fn new(clients: &Clients, endpoint: &Option<Endpoint>) -> Result<Self, Failure> {
        let endpoint = turnhouse_http::endpoint(endpoint)?;
        let options: Options = turnhouse_http::options(endpoint)?;
        // base_url needs no `/v1`, but those who also use the `openai` plugin will write one.
        let mut api = (clients.api(endpoint)?.above("v1").at(&["v1"]))
            .with_key("x-api-key", "", endpoint)?
            .with_header("anthropic-version", API_VERSION)?;
        if !options.betas.is_empty() {
            api = api.with_header("anthropic-beta", &options.betas.join(","))?;
        }
        Ok(Self { api, options })
    }
}
