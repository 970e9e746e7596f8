//! What the host says of an endpoint.

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value};
use turnhouse_sdk::protocol::extension::{Capabilities, Endpoint, Initialize, ProviderSpec};

use crate::Failure;

/// The audit log and the hooks have seen these, so a setting must not change them.
const RESERVED: [&str; 7] =
    ["input", "instructions", "messages", "model", "stream", "system", "tools"];

/// One provider for each endpoint that names this plugin.
pub fn providers(host: &Initialize, description: &str) -> Capabilities {
    host.endpoints.iter().fold(Capabilities::default(), |capabilities, name| {
        let mut provider = ProviderSpec::new(name, description);
        provider.dynamic_models = true;
        capabilities.with_provider(provider)
    })
}

pub fn endpoint(endpoint: &Option<Endpoint>) -> Result<&Endpoint, Failure> {
    endpoint.as_ref().ok_or(Failure::NoEndpoint)
}

pub fn options<T: DeserializeOwned>(endpoint: &Endpoint) -> Result<T, Failure> {
    serde_path_to_error::deserialize(&endpoint.options).map_err(Failure::Options)
}

/// Fields that the user adds to every request.
#[derive(Default, Deserialize)]
#[serde(try_from = "Map<String, Value>")]
pub struct ExtraBody(Map<String, Value>);

impl TryFrom<Map<String, Value>> for ExtraBody {
    type Error = Failure;

    fn try_from(fields: Map<String, Value>) -> Result<Self, Failure> {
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
    type Error = Failure;

    fn try_from(names: Vec<String>) -> Result<Self, Failure> {
        refuse_reserved(&names)?;
        Ok(Self(names))
    }
}

impl Omit {
    pub fn names(&self) -> &[String] {
        &self.0
    }

    pub fn take_from(&self, body: &mut Value) {
        if let Some(fields) = body.as_object_mut() {
            fields.retain(|name, _| !self.0.contains(name));
        }
    }
}

fn refuse_reserved<'a>(names: impl IntoIterator<Item = &'a String>) -> Result<(), Failure> {
    let reserved = names.into_iter().find_map(|name| RESERVED.into_iter().find(|it| it == name));
    reserved.map_or(Ok(()), |name| Err(Failure::ReservedField(name)))
}

fn merge(fields: &Map<String, Value>, into: &mut Value) {
    for (name, value) in fields {
        match value {
            Value::Object(fields) if into[name].is_object() => merge(fields, &mut into[name]),
            _ => into[name] = value.clone(),
        }
    }
}
