//! What the host says of an endpoint.

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value};
use turnhouse_sdk::protocol::{
    WireApi,
    extension::{Capabilities, Endpoint, Initialize, ProviderSpec},
};

use crate::RequestError;

/// The fields that the audit log and the hooks have seen, which a setting therefore must not
/// change.
const RESERVED: [&str; 7] =
    ["input", "instructions", "messages", "model", "stream", "system", "tools"];

/// One provider for each endpoint that names this plugin.
pub fn providers(host: &Initialize, description: &str, apis: &[WireApi]) -> Capabilities {
    host.endpoints.iter().fold(Capabilities::default(), |capabilities, name| {
        let mut provider = ProviderSpec::new(name, description);
        provider.dynamic_models = true;
        provider.wire_apis = apis.to_vec();
        capabilities.with_provider(provider)
    })
}

pub fn endpoint(endpoint: &Option<Endpoint>) -> Result<&Endpoint, RequestError> {
    endpoint.as_ref().ok_or(RequestError::NoEndpoint)
}

/// An endpoint's `options`, as the provider's own type.
pub fn options<T: DeserializeOwned>(endpoint: &Endpoint) -> Result<T, RequestError> {
    serde_path_to_error::deserialize(&endpoint.options).map_err(RequestError::Options)
}

/// Fields that the user adds to every request.
#[derive(Default, Deserialize)]
#[serde(try_from = "Map<String, Value>")]
pub struct ExtraBody(Map<String, Value>);

impl TryFrom<Map<String, Value>> for ExtraBody {
    type Error = RequestError;

    fn try_from(fields: Map<String, Value>) -> Result<Self, RequestError> {
        refuse_reserved(fields.keys())?;
        Ok(Self(fields))
    }
}

impl ExtraBody {
    pub fn fields(&self) -> &Map<String, Value> {
        &self.0
    }

    /// Tables are merged, and any other value replaces ours.
    pub fn add_to(&self, body: &mut Value) {
        merge(&self.0, body);
    }
}

/// Fields that the user takes out of every request, for a server that refuses them.
#[derive(Default, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub struct Omit(Vec<String>);

impl TryFrom<Vec<String>> for Omit {
    type Error = RequestError;

    fn try_from(names: Vec<String>) -> Result<Self, RequestError> {
        refuse_reserved(&names)?;
        Ok(Self(names))
    }
}

impl Omit {
    pub fn names(&self) -> &[String] {
        &self.0
    }

    pub fn remove_from(&self, body: &mut Value) {
        if let Some(fields) = body.as_object_mut() {
            fields.retain(|name, _| !self.0.contains(name));
        }
    }
}

fn refuse_reserved<'a>(names: impl IntoIterator<Item = &'a String>) -> Result<(), RequestError> {
    let reserved = names.into_iter().find_map(|name| RESERVED.into_iter().find(|it| it == name));
    reserved.map_or(Ok(()), |name| Err(RequestError::ReservedField(name)))
}

fn merge(fields: &Map<String, Value>, into: &mut Value) {
    for (name, value) in fields {
        match value {
            Value::Object(fields) if into[name].is_object() => merge(fields, &mut into[name]),
            _ => into[name] = value.clone(),
        }
    }
}
