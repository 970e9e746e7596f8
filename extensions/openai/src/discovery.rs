//! Which models a server has, and the window that each really runs with.
//!
//! `/models` is the only request that must succeed. What a server's own API adds is a bonus.

use futures_util::future::{join, join_all};
use serde_json::{Value, json};
use turnhouse_http::{Api, Failure};
use turnhouse_sdk::protocol::extension::ModelSpec;

use crate::{dialect::Dialect, items, server::Server};

/// vLLM's, Groq's, OpenRouter's and llama.cpp's.
const WINDOW_FIELDS: [&str; 4] =
    ["/max_model_len", "/context_window", "/context_length", "/meta/n_ctx"];

pub(crate) async fn models(
    server: &Server,
    wanted: Option<&str>,
) -> Result<Vec<ModelSpec>, Failure> {
    let (dialect, root) = (server.dialect, server.api.above("v1"));
    let listing = server.api.at(&["models"]).listing().await?;
    let mut specs: Vec<_> = listing.iter().map(|entry| listed(entry, dialect)).collect();
    let is_llama_cpp =
        dialect == Dialect::LlamaCpp || listing.iter().any(|entry| entry["owned_by"] == "llamacpp");
    if is_llama_cpp {
        llama_cpp(&root, &mut specs, wanted).await;
    }
    if let Some(wanted) = wanted {
        // Ollama lists a model with its tag, and runs it without.
        specs.retain(|spec| without_default_tag(&spec.id) == without_default_tag(wanted));
        specs.iter_mut().for_each(|spec| wanted.clone_into(&mut spec.id));
    }
    Ok(match dialect {
        Dialect::Ollama => ollama(&root, specs).await,
        Dialect::LmStudio => lm_studio(&root, specs).await,
        _ => specs,
    })
}

fn listed(entry: &Value, dialect: Dialect) -> ModelSpec {
    let id = entry["id"].as_str().unwrap_or_default();
    let mut spec = ModelSpec::new(match dialect {
        Dialect::Gemini => id.trim_start_matches("models/"),
        _ => id,
    });
    spec.context_window = WINDOW_FIELDS.iter().find_map(|field| entry.pointer(field)?.as_u64());
    spec.capabilities.tool_use = includes(&entry["supported_parameters"], "tools").unwrap_or(true);
    spec.capabilities.images = includes(&entry["architecture"]["input_modalities"], "image")
        .or((dialect == Dialect::DeepSeek).then_some(false));
    spec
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

/// Ollama picks a window when it loads a model, often a small part of the model's maximum.
async fn ollama(root: &Api, specs: Vec<ModelSpec>) -> Vec<ModelSpec> {
    let (ps, show) = (root.at(&["api", "ps"]), root.at(&["api", "show"]));
    let questions: Vec<_> = specs.iter().map(|spec| json!({"model": spec.id})).collect();
    let (running, shown) = join(ps.get(), join_all(questions.iter().map(|it| show.post(it)))).await;
    let running = running.ok();
    let describe = |(mut spec, shown): (ModelSpec, Result<Value, Failure>)| {
        let shown = shown.unwrap_or_default();
        let can = |what| includes(&shown["capabilities"], what);
        (spec.capabilities.tool_use, spec.capabilities.images) =
            (can("tools").unwrap_or(true), can("vision"));
        let loaded = running.iter().flat_map(|running| items(&running["models"])).find(|model| {
            model["name"].as_str().map(without_default_tag) == Some(without_default_tag(&spec.id))
        });
        spec.context_window = loaded.and_then(|model| model["context_length"].as_u64());
        spec.provisional = running.is_some() && loaded.is_none();
        can("completion").unwrap_or(true).then_some(spec)
    };
    specs.into_iter().zip(shown).filter_map(describe).collect()
}

/// As with Ollama, the window is set when the model is loaded.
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

fn without_default_tag(id: &str) -> &str {
    id.strip_suffix(":latest").unwrap_or(id)
}

/// None if the server gave no list, or an empty one.
fn includes(list: &Value, word: &str) -> Option<bool> {
    list.get(0).map(|_| items(list).any(|item| item == word))
}
