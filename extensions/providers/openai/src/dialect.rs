//! Where the services part ways. Replies are read the same way for all; only requests differ.

use serde::Deserialize;
use serde_json::Value;
use turnhouse_http::{IMAGE_TYPES, schema::Style};
use turnhouse_sdk::protocol::extension::RequestLimits;

const OLLAMA_PORT: u16 = 11434;
const MAX_IMAGE_BYTES: usize = 20 << 20;

/// A host's name, or the end of it.
const HOSTS: [(&str, Dialect); 12] = [
    ("api.openai.com", Dialect::OpenAi),
    (".openai.azure.com", Dialect::Azure),
    (".services.ai.azure.com", Dialect::Azure),
    (".cognitiveservices.azure.com", Dialect::Azure),
    ("generativelanguage.googleapis.com", Dialect::Gemini),
    ("aiplatform.googleapis.com", Dialect::Gemini),
    (".rep.googleapis.com", Dialect::Gemini),
    ("api.deepseek.com", Dialect::DeepSeek),
    ("api.groq.com", Dialect::Groq),
    ("openrouter.ai", Dialect::OpenRouter),
    (".mistral.ai", Dialect::Mistral),
    ("api.x.ai", Dialect::Xai),
];

/// Each is spelled as its built-in provider is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Dialect {
    OpenAi,
    Azure,
    Gemini,
    DeepSeek,
    Groq,
    OpenRouter,
    Mistral,
    Xai,
    Ollama,
    LlamaCpp,
    Vllm,
    LmStudio,
    Generic,
}

impl Dialect {
    /// An address says more than a name, which stays `openai` wherever OPENAI_BASE_URL leads.
    pub(crate) fn guess(provider: &str, host: Option<&str>, port: Option<u16>) -> Self {
        match HOSTS.iter().find(|(end, _)| host.is_some_and(|host| host.ends_with(end))) {
            Some((_, dialect)) => *dialect,
            None if port == Some(OLLAMA_PORT) => Self::Ollama,
            None => Self::deserialize(Value::from(provider)).unwrap_or(Self::Generic),
        }
    }

    /// Whose list prices apply. Any other service may be known by the name that the user gave it.
    pub(crate) fn service(self, provider: &str) -> Option<&str> {
        Some(match self {
            Self::OpenAi => "openai",
            Self::Azure => "azure",
            Self::Gemini => "google",
            Self::DeepSeek => "deepseek",
            Self::Groq => "groq",
            Self::OpenRouter => "openrouter",
            Self::Mistral => "mistral",
            Self::Xai => "x-ai",
            Self::Generic => provider,
            Self::Ollama | Self::LlamaCpp | Self::Vllm | Self::LmStudio => return None,
        })
    }

    /// Azure takes its own keys in `api-key`, and a token from Entra ID, which is a JWT, as a bearer.
    pub(crate) fn key_header(self, key: Option<&str>) -> &'static str {
        let is_token = key.is_some_and(|key| key.starts_with("eyJ") && key.contains('.'));
        if self == Self::Azure && !is_token { "api-key" } else { "authorization" }
    }

    pub(crate) fn schema_style(self, model: &str) -> Style {
        match self {
            Self::Ollama => Style::Ollama,
            Self::Gemini => Style::Gemini,
            _ if model.contains("gemini") => Style::Gemini,
            _ => Style::Standard,
        }
    }

    pub(crate) fn limits(self) -> RequestLimits {
        let mut limits = RequestLimits::default();
        limits.max_tools = match self {
            Self::OpenAi | Self::Azure | Self::Groq => Some(128),
            Self::Xai => Some(350),
            Self::Gemini => Some(512),
            _ => None,
        };
        let types = if self == Self::Xai { &["image/png", "image/jpeg"][..] } else { &IMAGE_TYPES };
        limits.image_types = types.iter().map(ToString::to_string).collect();
        limits.max_image_bytes = Some(MAX_IMAGE_BYTES);
        limits
    }

    /// OpenRouter says so of each model.
    pub(crate) fn takes_pdfs(self) -> bool {
        matches!(self, Self::OpenAi | Self::Azure | Self::Gemini | Self::Mistral)
    }

    /// A strict server refuses a message with a field that it does not know.
    pub(crate) fn takes_reasoning_back(self) -> bool {
        !matches!(
            self,
            Self::OpenAi | Self::Azure | Self::Gemini | Self::Groq | Self::Xai | Self::Generic
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_known_address_wins_over_the_name() {
        assert_eq!(Dialect::guess("openai", Some("api.groq.com"), None), Dialect::Groq);
        assert_eq!(Dialect::guess("openai", Some("acme.openai.azure.com"), None), Dialect::Azure);
        assert_eq!(
            Dialect::guess("v", Some("us-east5-aiplatform.googleapis.com"), None),
            Dialect::Gemini
        );
        assert_eq!(Dialect::guess("box", Some("box"), Some(11434)), Dialect::Ollama);
        assert_eq!(Dialect::guess("lmstudio", Some("box"), None), Dialect::LmStudio);
        assert_eq!(Dialect::guess("lab", Some("box"), None), Dialect::Generic);
    }
}
