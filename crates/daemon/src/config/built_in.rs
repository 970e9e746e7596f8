//! The endpoints that need no config.

use super::providers::{Provider, Variables};

struct BuiltIn {
    plugin: &'static str,
    name: &'static str,
    base_url: &'static str,
    key_variable: Option<&'static str>,
    url_variable: Option<&'static str>,
    /// What `model.pick` takes, if the service still has it.
    model: Option<&'static str>,
}

pub(crate) const OLLAMA: &str = "ollama";
pub(crate) const OLLAMA_HOST: &str = "OLLAMA_HOST";
pub(crate) const LOCAL: &str = "local";
pub(crate) const HUB: &str = "hf";

/// In the order in which `model.pick` prefers them.
const ALL: [BuiltIn; 11] = [
    BuiltIn {
        plugin: "anthropic",
        url_variable: Some("ANTHROPIC_BASE_URL"),
        ..hosted("anthropic", "https://api.anthropic.com", "ANTHROPIC_API_KEY", "claude-sonnet-4-5")
    },
    BuiltIn {
        url_variable: Some("OPENAI_BASE_URL"),
        ..hosted("openai", "https://api.openai.com/v1", "OPENAI_API_KEY", "gpt-5")
    },
    hosted(
        "gemini",
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "GEMINI_API_KEY",
        "gemini-flash-latest",
    ),
    hosted("deepseek", "https://api.deepseek.com/v1", "DEEPSEEK_API_KEY", "deepseek-chat"),
    hosted("groq", "https://api.groq.com/openai/v1", "GROQ_API_KEY", "openai/gpt-oss-120b"),
    hosted("openrouter", "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY", "openrouter/auto"),
    BuiltIn { url_variable: Some(OLLAMA_HOST), ..keyless(OLLAMA, "http://127.0.0.1:11434/v1") },
    keyless("llamacpp", "http://127.0.0.1:8080/v1"),
    keyless("vllm", "http://127.0.0.1:8000/v1"),
    keyless("lmstudio", "http://127.0.0.1:1234/v1"),
    BuiltIn {
        plugin: LOCAL,
        key_variable: Some("HF_TOKEN"),
        url_variable: Some("HF_ENDPOINT"),
        ..keyless(HUB, "https://huggingface.co")
    },
];

const fn keyless(name: &'static str, base_url: &'static str) -> BuiltIn {
    BuiltIn {
        plugin: "openai",
        name,
        base_url,
        key_variable: None,
        url_variable: None,
        model: None,
    }
}

const fn hosted(
    name: &'static str,
    base_url: &'static str,
    key_variable: &'static str,
    model: &'static str,
) -> BuiltIn {
    BuiltIn { key_variable: Some(key_variable), model: Some(model), ..keyless(name, base_url) }
}

pub(super) fn providers() -> Vec<Provider> {
    let provider = |built_in: &BuiltIn| Provider {
        plugin: built_in.plugin.to_owned(),
        name: built_in.name.to_owned(),
        base_url: built_in.base_url.to_owned(),
        variables: Variables {
            key: built_in.key_variable.map(str::to_owned),
            url: built_in.url_variable,
        },
        needs_key: built_in.model.is_some(),
        usual_model: built_in.model,
        entry: None,
    };
    ALL.iter().map(provider).collect()
}
