//! What the Models API says of a model, so that no table of model names goes stale here.

use std::collections::HashMap;

use parking_lot::Mutex;
use serde_json::Value;
use turnhouse_http::{Api, Failure};
use turnhouse_sdk::protocol::extension::ModelSpec;

use crate::thinking::{BUDGETS, Style};

const EFFORTS: [&str; 5] = ["low", "medium", "high", "xhigh", "max"];
/// Anthropic's and llama.cpp's.
const WINDOW_FIELDS: [&str; 2] = ["/max_input_tokens", "/meta/n_ctx"];
const LARGEST_PAGE: &str = "1000";
const MAX_REMEMBERED: usize = 1024;

/// What shapes a request.
#[derive(Clone)]
pub(crate) struct Abilities {
    pub(crate) max_tokens: Option<u64>,
    pub(crate) thinking: Style,
    pub(crate) takes_effort: bool,
    pub(crate) enforces_schemas: bool,
    pub(crate) streams_tool_input: bool,
}

/// The host asks about a model before it calls it, and the answer is kept here for the call. It
/// outlives a failed look-up, so that a request keeps its shape and its cached prefix.
#[derive(Default)]
pub(crate) struct Catalogue(Mutex<HashMap<(String, String), Abilities>>);

impl Catalogue {
    pub(crate) async fn look_up(&self, api: &Api, id: &str) -> Result<ModelSpec, Failure> {
        let entry = entry(api, id).await?;
        let mut known = self.0.lock();
        if known.len() == MAX_REMEMBERED {
            known.clear();
        }
        known.insert(key(api, id), Abilities::of(&entry));
        Ok(spec(id, &entry))
    }

    pub(crate) fn abilities(&self, api: &Api, id: &str) -> Abilities {
        self.0.lock().get(&key(api, id)).cloned().unwrap_or_else(|| Abilities::of(&Value::Null))
    }
}

impl Abilities {
    /// Where the entry is silent, an effort is passed on in the newest spelling.
    fn of(entry: &Value) -> Self {
        let capabilities = &entry["capabilities"];
        let thinks = |style| supports(&capabilities["thinking"]["types"][style]);
        Self {
            max_tokens: entry["max_tokens"].as_u64().filter(|tokens| *tokens > 0),
            thinking: match (thinks("adaptive"), thinks("enabled")) {
                (Some(true), Some(false)) => Style::AlwaysAdaptive,
                (Some(false), Some(true)) => Style::Budgeted,
                (Some(false), _) => Style::Never,
                _ => Style::Adaptive,
            },
            takes_effort: supports(&capabilities["effort"]) != Some(false),
            enforces_schemas: supports(&capabilities["structured_outputs"]) == Some(true),
            // Every Claude model can, but other servers may refuse the field that asks for it.
            streams_tool_input: capabilities.is_object(),
        }
    }
}

pub(crate) async fn list(api: &Api) -> Result<Vec<ModelSpec>, Failure> {
    let entries = entries(api).await?;
    Ok(entries.iter().filter_map(|entry| Some(spec(entry["id"].as_str()?, entry))).collect())
}

/// Null if the server has none. Only the model's own path knows aliases, and llama.cpp has only
/// the list.
async fn entry(api: &Api, id: &str) -> Result<Value, Failure> {
    match api.at(&["models", id]).get().await {
        Err(failure) if failure.is_missing() => {}
        found => return found,
    }
    match entries(api).await {
        Err(failure) if failure.is_missing() => Ok(Value::Null),
        listed => Ok(listed?.into_iter().find(|entry| entry["id"] == id).unwrap_or_default()),
    }
}

async fn entries(api: &Api) -> Result<Vec<Value>, Failure> {
    api.at(&["models"]).with_query("limit", LARGEST_PAGE).listing().await
}

fn spec(id: &str, entry: &Value) -> ModelSpec {
    let capabilities = &entry["capabilities"];
    let mut spec = ModelSpec::new(id);
    spec.context_window = WINDOW_FIELDS.iter().find_map(|field| entry.pointer(field)?.as_u64());
    spec.capabilities.images = supports(&capabilities["image_input"]);
    spec.effort_levels = match Abilities::of(entry).thinking {
        Style::Budgeted => BUDGETS.iter().map(|(level, _)| level.to_string()).collect(),
        _ => (EFFORTS.into_iter())
            .filter(|level| supports(&capabilities["effort"][level]) == Some(true))
            .map(String::from)
            .collect(),
    };
    spec
}

fn key(api: &Api, id: &str) -> (String, String) {
    (api.url().to_string(), id.to_owned())
}

fn supports(capability: &Value) -> Option<bool> {
    capability["supported"].as_bool()
}
