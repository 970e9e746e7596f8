//! Ollama's models, and the window that each is to run with.

use futures_util::future::{join, join_all};
use serde_json::{Value, json};
use turnhouse_http::{Failure, filled, items};
use turnhouse_sdk::protocol::extension::ModelSpec;

use super::USUAL_WINDOW;
use crate::{
    discovery::includes,
    quirks::Quirks,
    server::{Server, Wire},
};

/// None if the server does not have Ollama's own API.
pub(crate) async fn names(server: &Server) -> Result<Option<Vec<ModelSpec>>, Failure> {
    let tags = match server.api.above("v1").at(&["api", "tags"]).get().await {
        Err(failure) if failure.is_missing() => return Ok(None),
        tags => tags?,
    };
    let spec = |entry: &Value| {
        let mut spec = ModelSpec::new(filled(&entry["name"]).or(filled(&entry["model"]))?);
        spec.remote = filled(&entry["remote_host"]).is_some();
        Some(spec)
    };
    Ok(Some(items(&tags["models"]).filter_map(spec).collect()))
}

/// Leaves out the models that cannot chat.
pub(crate) async fn describe(
    server: &Server,
    specs: Vec<ModelSpec>,
    has_own_api: bool,
) -> Vec<ModelSpec> {
    let root = server.api.above("v1");
    let (ps, show) = (root.at(&["api", "ps"]), root.at(&["api", "show"]));
    let questions: Vec<_> = specs.iter().map(|spec| json!({"model": spec.id})).collect();
    let (running, shown) = join(ps.get(), join_all(questions.iter().map(|it| show.post(it)))).await;
    let running = running.ok();
    let sets_window = has_own_api && server.wire(Quirks::default()) == Wire::Ollama;
    let describe = |(mut spec, shown): (ModelSpec, Result<Value, Failure>)| {
        let shown = shown.unwrap_or_default();
        let can = |what| includes(&shown["capabilities"], what);
        spec.capabilities.tool_use = can("tools").unwrap_or(true);
        spec.capabilities.images = can("vision");
        spec.remote |= filled(&shown["remote_host"]).is_some()
            || [":cloud", "-cloud"].iter().any(|tag| spec.id.ends_with(tag));

        let mut loaded = running.iter().flat_map(|running| items(&running["models"]));
        let loaded =
            loaded.find(|model| is_same(model["name"].as_str().unwrap_or_default(), &spec.id));
        let loaded = loaded.and_then(|model| model["context_length"].as_u64());
        if spec.remote {
            spec.context_window = maximum(&shown);
        } else if sets_window {
            spec.context_window = Some(window(server, &shown, loaded));
        } else {
            // Ollama picks it as it loads the model.
            spec.context_window = loaded;
            spec.provisional = running.is_some() && loaded.is_none();
        }
        can("completion").unwrap_or(true).then_some(spec)
    };
    specs.into_iter().zip(shown).filter_map(describe).collect()
}

/// Ollama lists a model with its tag, and runs it without.
pub(crate) fn is_same(one: &str, other: &str) -> bool {
    let [one, other] = [one, other].map(|id| id.strip_suffix(":latest").unwrap_or(id));
    one == other
}

/// What the user chose, in the options or the Modelfile. Otherwise the usual one, or the larger one
/// that the model is loaded with, since any change makes Ollama load it again.
fn window(server: &Server, shown: &Value, loaded: Option<u64>) -> u64 {
    let options = server.extra_body.fields().get("options");
    let in_options = options.and_then(|options| options["num_ctx"].as_u64());
    let mut parameters = shown["parameters"].as_str().unwrap_or_default().lines();
    let in_modelfile =
        parameters.find_map(|line| line.strip_prefix("num_ctx")?.trim().parse().ok());
    let wanted = in_options.or(in_modelfile).unwrap_or(USUAL_WINDOW.max(loaded.unwrap_or(0)));
    wanted.min(maximum(shown).unwrap_or(u64::MAX))
}

fn maximum(shown: &Value) -> Option<u64> {
    let mut facts = shown["model_info"].as_object()?.iter();
    let is_window = |name: &str| name.split_once('.').is_some_and(|(_, it)| it == "context_length");
    facts.find(|(name, _)| is_window(name))?.1.as_u64()
}
