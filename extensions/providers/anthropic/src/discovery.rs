//! What the Models API says of a model, so that no table of model names goes stale here.

use serde_json::Value;
use turnhouse_http::{Failure, IMAGE_TYPES, ServerError, seconds_since_1970};
use turnhouse_sdk::protocol::extension::{Lifecycle, ModelSpec};

use crate::{
    server::Server,
    thinking::{BUDGETS, NO_EFFORT, Style},
};

const EFFORTS: [&str; 5] = ["low", "medium", "high", "xhigh", "max"];
/// Anthropic's and llama.cpp's.
const WINDOW_FIELDS: [&str; 2] = ["/max_input_tokens", "/meta/n_ctx"];
const LARGEST_PAGE: &str = "1000";
const MAX_IMAGE_BYTES: usize = 5 << 20;
const MAX_IMAGE_SIDE: usize = 8000;
/// For a window of 200,000 tokens. A larger one takes more, up to what the server rejects.
const MAX_PDF_PAGES: u64 = 100;

/// What shapes a request.
#[derive(Clone)]
pub(crate) struct Abilities {
    pub(crate) max_tokens: Option<u64>,
    /// A guess, for when `max_tokens` is not known: clouds and gateways describe no model.
    pub(crate) writes_at_length: bool,
    pub(crate) thinking: Style,
    /// The `thinking.type` that turns thinking off, if leaving the field out is not known to.
    pub(crate) no_thinking: Option<&'static str>,
    pub(crate) takes_effort: bool,
    pub(crate) enforces_schemas: bool,
    pub(crate) streams_tool_input: bool,
}

impl Abilities {
    pub(crate) fn undescribed(id: &str) -> Self {
        Self::of(id, &Value::Null)
    }

    /// Gives whether the server rejected a `max_tokens` that was only guessed, which is now lower.
    pub(crate) fn lower_guess(&mut self, error: &ServerError) -> bool {
        let is_wrong = self.max_tokens.is_none()
            && self.writes_at_length
            && error.rejects_with(&["max_tokens"]);
        self.writes_at_length &= !is_wrong;
        is_wrong
    }

    /// Where the entry is silent, an effort is passed on in the newest spelling.
    fn of(id: &str, entry: &Value) -> Self {
        let capabilities = &entry["capabilities"];
        let thinks = |style: &str| supports(&capabilities["thinking"]["types"][style]);
        let is_described = capabilities.is_object();
        Self {
            max_tokens: entry["max_tokens"].as_u64().filter(|tokens| *tokens > 0),
            writes_at_length: is_claude(id),
            thinking: match (thinks("adaptive"), thinks("enabled")) {
                (Some(true), Some(false)) => Style::AlwaysAdaptive,
                (Some(false), Some(true)) => Style::Budgeted,
                (Some(false), _) => Style::Never,
                _ => Style::Adaptive,
            },
            no_thinking: ["disabled", "between_tools"]
                .into_iter()
                .find(|style| thinks(style) == Some(true) || !is_described),
            takes_effort: supports(&capabilities["effort"]) != Some(false),
            enforces_schemas: supports(&capabilities["structured_outputs"]) == Some(true),
            // Every Claude model can, but other servers may refuse the field that asks for it.
            streams_tool_input: is_described,
        }
    }
}

pub(crate) async fn list(server: &Server) -> Result<Vec<ModelSpec>, Failure> {
    let entries = entries(server).await?;
    Ok(entries
        .iter()
        .filter_map(|entry| Some(spec(server, entry["id"].as_str()?, entry)))
        .collect())
}

pub(crate) async fn look_up(server: &Server, id: &str) -> Result<(ModelSpec, Abilities), Failure> {
    let entry = if server.is_vertex { Value::Null } else { entry(server, id).await? };
    Ok((spec(server, id, &entry), Abilities::of(id, &entry)))
}

/// Null if the server has none. Only the model's own path knows aliases, and llama.cpp has only
/// the list.
async fn entry(server: &Server, id: &str) -> Result<Value, Failure> {
    match server.api.at(&["models", id]).get().await {
        Err(failure) if failure.is_missing() => {}
        found => return found,
    }
    match entries(server).await {
        Err(failure) if failure.is_missing() => Ok(Value::Null),
        listed => Ok(listed?.into_iter().find(|entry| entry["id"] == id).unwrap_or_default()),
    }
}

async fn entries(server: &Server) -> Result<Vec<Value>, Failure> {
    if server.is_vertex {
        return Ok(Vec::new());
    }
    server.api.at(&["models"]).with_query("limit", LARGEST_PAGE).listing().await
}

fn spec(server: &Server, id: &str, entry: &Value) -> ModelSpec {
    let (capabilities, abilities) = (&entry["capabilities"], Abilities::of(id, entry));
    let mut spec = ModelSpec::new(id);
    spec.context_window = WINDOW_FIELDS.iter().find_map(|field| entry.pointer(field)?.as_u64());
    spec.capabilities.images = supports(&capabilities["image_input"]);
    spec.capabilities.pdfs = supports(&capabilities["pdf_input"]).unwrap_or(is_claude(id));
    spec.effort_levels = effort_levels(capabilities, &abilities);
    spec.limits.image_types = IMAGE_TYPES.map(String::from).into();
    spec.limits.max_image_bytes = Some(MAX_IMAGE_BYTES);
    spec.limits.max_image_side = Some(MAX_IMAGE_SIDE);
    spec.limits.max_pdf_pages = (spec.context_window <= Some(200_000)).then_some(MAX_PDF_PAGES);
    let service = if server.is_vertex { "google" } else { "anthropic" };
    spec.service = is_claude(id).then(|| service.to_owned());
    spec.released = seconds_since_1970(&entry["created_at"]);
    spec.lifecycle = match entry["lifecycle"].as_str() {
        Some("deprecated") => Lifecycle::Deprecated,
        Some("retired") => Lifecycle::Retired,
        _ => Lifecycle::Active,
    };
    spec
}

fn effort_levels(capabilities: &Value, abilities: &Abilities) -> Vec<String> {
    let is_supported = |level: &&str| supports(&capabilities["effort"][level]) == Some(true);
    let mut levels: Vec<_> = match abilities.thinking {
        Style::Budgeted => BUDGETS.iter().map(|(level, _)| *level).collect(),
        _ => EFFORTS.into_iter().filter(is_supported).collect(),
    };
    // With no level declared, any is passed on.
    if !levels.is_empty() && abilities.no_thinking.is_some() {
        levels.insert(0, NO_EFFORT);
    }
    levels.into_iter().map(String::from).collect()
}

fn is_claude(id: &str) -> bool {
    id.contains("claude")
}

fn supports(capability: &Value) -> Option<bool> {
    capability["supported"].as_bool()
}
