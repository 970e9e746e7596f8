//! The step by which an extension says how it is built.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use turnhouse_gate::trust::Network;

use super::error::ManifestError;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Setup {
    pub command: String,
    #[serde(default)]
    pub args: Vec<String>,
    #[serde(default)]
    pub network: Network,
}

impl Setup {
    /// Synaps names only a script, which cannot say where it downloads from.
    pub(super) fn parse(written: &Value) -> Result<Self, ManifestError> {
        match written.as_str() {
            Some(script) => Ok(Self {
                command: "bash".into(),
                args: vec![script.into()],
                network: Network::Any(true),
            }),
            None => Self::deserialize(written).map_err(ManifestError::Setup),
        }
    }
}
