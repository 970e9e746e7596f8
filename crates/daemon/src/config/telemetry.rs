//! `[telemetry]`.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use schemars::JsonSchema;
use serde::Deserialize;
use turnhouse_gate::Gate;
use turnhouse_home::template;
use turnhouse_protocol::api::Environment;
use turnhouse_telemetry::{ExportError, Exporter};

use super::values::{CollectorUrl, HeaderName};

#[derive(Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Telemetry {
    endpoint: Option<CollectorUrl>,
    headers: BTreeMap<HeaderName, String>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum TelemetryError {
    #[error("a header of [telemetry] needs the variable {0}, which the daemon was started without")]
    Unset(String),
    #[error(transparent)]
    Export(#[from] ExportError),
}

impl Telemetry {
    /// None unless the config, or OpenTelemetry's own variable, names a collector.
    pub(crate) async fn start(&self, gate: &Arc<Gate>) -> Result<Option<Exporter>, TelemetryError> {
        let env = Environment::current();
        let is_disabled =
            env.get("OTEL_SDK_DISABLED").is_some_and(|it| it.eq_ignore_ascii_case("true"));
        let endpoint =
            self.endpoint.as_ref().map(|url| &*url.0).or(env.get("OTEL_EXPORTER_OTLP_ENDPOINT"));
        let Some(endpoint) = endpoint.filter(|_| !is_disabled) else { return Ok(None) };
        let mut headers = HashMap::new();
        for (HeaderName(name), value) in &self.headers {
            let value = template::fill(value, |variable| env.get(variable).map(str::to_owned));
            headers.insert(name.clone(), value.map_err(|it| TelemetryError::Unset(it.into()))?);
        }
        Ok(Some(Exporter::start(gate.clone(), endpoint, headers).await?))
    }
}
