//! Which models a server has, and the window that each really runs with.
//!
//! The list is the only request that must succeed. What a server's own API adds is a bonus.

use jiff::Timestamp;
use serde_json::Value;
use turnhouse_http::{Api, Failure, items, seconds_since_1970};
use turnhouse_sdk::protocol::{
    Price,
    extension::{Lifecycle, ModelSpec},
};

use crate::{dialect::Dialect, ollama, server::Server};

/// vLLM's; Groq's and DeepSeek's; OpenRouter's and xAI's; Mistral's; llama.cpp's.
const WINDOW_FIELDS: [&str; 5] =
    ["/max_model_len", "/context_window", "/context_length", "/max_context_length", "/meta/n_ctx"];
/// OpenAI's, OpenRouter's and Mistral's.
const END_FIELDS: [&str; 3] = ["shutdown_date", "expiration_date", "deprecation"];
/// What llama.cpp, vLLM, SGLang, Ollama and LM Studio give as a model's `owned_by`.
const SELF_HOSTED: [&str; 5] = ["llamacpp", "vllm", "sglang", "library", "organization_owner"];

pub(crate) struct Found {
    pub(crate) specs: Vec<ModelSpec>,
    /// The list shows that it is not the hosted service whose dialect it has.
    pub(crate) is_self_hosted: bool,
}

/// With `wanted`, gives just that model, also if it is not listed: the dialect says enough of it.
pub(crate) async fn models(server: &Server, wanted: Option<&str>) -> Result<Found, Failure> {
    let (dialect, root) = (server.dialect, server.api.above("v1"));
    let own_names =
        if dialect == Dialect::Ollama { ollama::discovery::names(server).await? } else { None };
    let has_own_api = own_names.is_some();
    let listing = match has_own_api {
        true => Vec::new(),
        false => match server.api.at(&["models"]).listing().await {
            Err(failure) if failure.is_missing() && wanted.is_some() => Vec::new(),
            listing => listing?,
        },
    };
    let is_owned_by = |owner: &str| listing.iter().any(|entry| entry["owned_by"] == owner);
    let is_self_hosted =
        dialect.service(&server.name).is_some() && SELF_HOSTED.into_iter().any(is_owned_by);
    let mut specs = own_names
        .unwrap_or_else(|| listing.iter().filter_map(|entry| listed(entry, dialect)).collect());

    if dialect == Dialect::LlamaCpp || is_owned_by("llamacpp") {
        llama_cpp(&root, &mut specs, wanted).await;
    }
    if let Some(wanted) = wanted {
        let found = specs.into_iter().find(|spec| ollama::discovery::is_same(&spec.id, wanted));
        specs = vec![found.unwrap_or_else(|| ModelSpec::new(wanted))];
        wanted.clone_into(&mut specs[0].id);
    }
    let mut specs = match dialect {
        Dialect::Ollama => ollama::discovery::describe(server, specs, has_own_api).await,
        Dialect::LmStudio => lm_studio(&root, specs).await,
        _ => specs,
    };
    for spec in &mut specs {
        spec.limits = dialect.limits();
        if !is_self_hosted {
            spec.service = dialect.service(&server.name).map(str::to_owned);
            spec.capabilities.pdfs |= dialect.takes_pdfs();
        }
    }
    Ok(Found { specs, is_self_hosted })
}

/// None if the entry says that it is not a chat model.
fn listed(entry: &Value, dialect: Dialect) -> Option<ModelSpec> {
    let (id, can) = (entry["id"].as_str()?, &entry["capabilities"]);
    let mut spec = ModelSpec::new(match dialect {
        Dialect::Gemini => id.trim_start_matches("models/"),
        _ => id,
    });
    let inputs =
        entry.pointer("/architecture/input_modalities").unwrap_or(&entry["input_modalities"]);
    spec.context_window = WINDOW_FIELDS.iter().find_map(|field| entry.pointer(field)?.as_u64());
    spec.capabilities.tool_use = includes(&entry["supported_parameters"], "tools")
        .or(can["function_calling"].as_bool())
        .unwrap_or(true);
    spec.capabilities.images = includes(inputs, "image")
        .or(can["vision"].as_bool())
        .or((dialect == Dialect::DeepSeek).then(|| id.contains("flash")));
    spec.capabilities.pdfs = includes(inputs, "file") == Some(true);
    spec.price_usd = price(&entry["pricing"]).filter(|_| dialect == Dialect::OpenRouter);
    spec.released = seconds_since_1970(&entry["created"]);
    spec.lifecycle = match END_FIELDS.iter().find_map(|field| seconds_since_1970(&entry[field])) {
        _ if entry["active"] == false => Lifecycle::Retired,
        Some(end) if end <= Timestamp::now().as_second() => Lifecycle::Retired,
        Some(_) => Lifecycle::Deprecated,
        None => Lifecycle::Active,
    };
    (can["completion_chat"] != false).then_some(spec)
}

/// OpenRouter's are strings, for one token. A router's are -1.
fn price(pricing: &Value) -> Option<Price> {
    let rate = |name| {
        let for_one: f64 = pricing[name].as_str()?.parse().ok()?;
        (for_one >= 0.0).then(|| (for_one * 1e12).round() / 1e6)
    };
    let mut price = Price::new(rate("prompt")?, rate("completion")?);
    price.cache_read = rate("input_cache_read");
    price.cache_write = rate("input_cache_write");
    Some(price)
}

async fn llama_cpp(root: &Api, specs: &mut [ModelSpec], wanted: Option<&str>) {
    let [only] = specs else {
        // With several models it loads each on demand, and only then has a window for it.
        return specs.iter_mut().for_each(|spec| spec.provisional = spec.context_window.is_none());
    };
    // With one, it answers to any name.
    if let Some(wanted) = wanted {
        wanted.clone_into(&mut only.id);
    }
    let props = root.at(&["props"]).get().await.unwrap_or_default();
    let of_one_slot = props["default_generation_settings"]["n_ctx"].as_u64().filter(|n| *n > 0);
    only.context_window = of_one_slot.or(only.context_window);
    only.capabilities.images = props["modalities"]["vision"].as_bool();
}

/// The window is set when the model is loaded.
async fn lm_studio(root: &Api, mut specs: Vec<ModelSpec>) -> Vec<ModelSpec> {
    let own = root.at(&["api", "v1", "models"]).get().await.unwrap_or_default();
    for model in items(&own["models"]) {
        specs.retain_mut(|spec| {
            let instances = &model["loaded_instances"];
            let named = items(instances).find(|instance| instance["id"] == spec.id);
            if named.is_none() && model["key"] != spec.id {
                return true;
            }
            spec.context_window =
                named.unwrap_or(&instances[0])["config"]["context_length"].as_u64();
            spec.provisional = spec.context_window.is_none();
            spec.capabilities.images = model["capabilities"]["vision"].as_bool();
            model["type"] != "embedding"
        });
    }
    specs
}

/// None if the server gave no list, or an empty one.
pub(crate) fn includes(list: &Value, word: &str) -> Option<bool> {
    list.get(0).map(|_| items(list).any(|item| item == word))
}
