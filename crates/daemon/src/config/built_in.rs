//! The endpoints that need no config.

use super::provider::{Preference, Provider, SignIn, Variables};

struct BuiltIn {
    plugin: &'static str,
    name: &'static str,
    base_url: &'static str,
    key_variable: Option<&'static str>,
    url_variable: Option<&'static str>,
    sign_in: SignIn,
    needs_key: bool,
    preference: Preference,
}

pub(crate) const OLLAMA: &str = "ollama";
pub(crate) const OLLAMA_HOST: &str = "OLLAMA_HOST";
pub(crate) const LOCAL: &str = "local";
pub(crate) const HUB: &str = "hf";

/// In the order in which `model.pick` prefers them.
const ALL: [BuiltIn; 13] = [
    BuiltIn {
        plugin: "anthropic",
        url_variable: Some("ANTHROPIC_BASE_URL"),
        sign_in: SignIn {
            token: Some("ANTHROPIC_AUTH_TOKEN"),
            header_list: Some("ANTHROPIC_CUSTOM_HEADERS"),
            headers: &[],
        },
        ..hosted("anthropic", "https://api.anthropic.com", "ANTHROPIC_API_KEY").line("sonnet-")
    },
    BuiltIn {
        url_variable: Some("OPENAI_BASE_URL"),
        sign_in: SignIn {
            headers: &[
                ("OpenAI-Organization", "OPENAI_ORG_ID"),
                ("OpenAI-Project", "OPENAI_PROJECT_ID"),
            ],
            ..NO_SIGN_IN
        },
        ..hosted("openai", "https://api.openai.com/v1", "OPENAI_API_KEY").line("gpt-")
    },
    hosted("gemini", "https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY")
        .alias("gemini-flash-latest")
        .line("gemini-"),
    hosted("deepseek", "https://api.deepseek.com/v1", "DEEPSEEK_API_KEY")
        .alias("deepseek-flash")
        .line("deepseek-v"),
    hosted("groq", "https://api.groq.com/openai/v1", "GROQ_API_KEY").line("gpt-oss-"),
    hosted("openrouter", "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY")
        .alias("openrouter/auto"),
    hosted("mistral", "https://api.mistral.ai/v1", "MISTRAL_API_KEY")
        .alias("mistral-medium-latest")
        .line("mistral-medium-"),
    hosted("xai", "https://api.x.ai/v1", "XAI_API_KEY").line("grok-"),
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

const NO_SIGN_IN: SignIn = SignIn { token: None, header_list: None, headers: &[] };

const fn keyless(name: &'static str, base_url: &'static str) -> BuiltIn {
    BuiltIn {
        plugin: "openai",
        name,
        base_url,
        key_variable: None,
        url_variable: None,
        sign_in: NO_SIGN_IN,
        needs_key: false,
        preference: Preference { alias: None, line: None },
    }
}

const fn hosted(name: &'static str, base_url: &'static str, key_variable: &'static str) -> BuiltIn {
    BuiltIn { key_variable: Some(key_variable), needs_key: true, ..keyless(name, base_url) }
}

impl BuiltIn {
    const fn alias(mut self, alias: &'static str) -> Self {
        self.preference.alias = Some(alias);
        self
    }

    const fn line(mut self, line: &'static str) -> Self {
        self.preference.line = Some(line);
        self
    }
}

pub(super) fn providers() -> Vec<Provider> {
    let provider = |built_in: &BuiltIn| Provider {
        plugin: built_in.plugin.to_owned(),
        name: built_in.name.to_owned(),
        base_url: built_in.base_url.to_owned(),
        variables: Variables {
            key: built_in.key_variable.map(str::to_owned),
            url: built_in.url_variable,
            sign_in: built_in.sign_in,
        },
        needs_key: built_in.needs_key,
        preference: built_in.preference,
        entry: None,
    };
    ALL.iter().map(provider).collect()
}
