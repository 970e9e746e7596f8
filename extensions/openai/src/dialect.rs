//! Where the services part ways. Replies are read the same way for all; only requests differ.

use serde::Deserialize;
use serde_json::{Value, json};

const OLLAMA_PORT: u16 = 11434;

/// Each is spelled as its built-in provider is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Dialect {
    OpenAi,
    Gemini,
    DeepSeek,
    Groq,
    OpenRouter,
    Ollama,
    LlamaCpp,
    Vllm,
    LmStudio,
    Generic,
}

/// How a server can be asked for a reply in JSON.
pub(crate) enum JsonMode {
    Schema,
    AnyObject,
}

impl Dialect {
    /// An address says more than a name, which stays `openai` wherever OPENAI_BASE_URL leads.
    pub(crate) fn guess(provider: &str, host: Option<&str>, port: Option<u16>) -> Self {
        match host {
            Some("api.openai.com") => Self::OpenAi,
            Some("generativelanguage.googleapis.com") => Self::Gemini,
            Some("api.deepseek.com") => Self::DeepSeek,
            Some("api.groq.com") => Self::Groq,
            Some("openrouter.ai") => Self::OpenRouter,
            _ if port == Some(OLLAMA_PORT) => Self::Ollama,
            _ => Self::deserialize(Value::from(provider)).unwrap_or(Self::Generic),
        }
    }

    /// OpenAI's reasoning models refuse the old name, and several servers ignore the new one.
    pub(crate) fn max_tokens_field(self) -> &'static str {
        match self {
            Self::OpenAi | Self::Groq => "max_completion_tokens",
            _ => "max_tokens",
        }
    }

    pub(crate) fn effort_field(self, effort: &str) -> (&'static str, Value) {
        match self {
            Self::OpenRouter => ("reasoning", json!({"effort": effort})),
            _ => ("reasoning_effort", effort.into()),
        }
    }

    pub(crate) fn json_mode(self, offers_tools: bool) -> Option<JsonMode> {
        match self {
            Self::OpenAi => Some(JsonMode::Schema),
            // Its structured output cannot be streamed.
            Self::Groq => None,
            // The others refuse the two together, or bind the reply so that it can call nothing.
            _ if offers_tools => None,
            Self::DeepSeek => Some(JsonMode::AnyObject),
            _ => Some(JsonMode::Schema),
        }
    }

    /// A strict server refuses a message with a field that it does not know.
    pub(crate) fn takes_reasoning_back(self) -> bool {
        !matches!(self, Self::OpenAi | Self::Gemini | Self::Groq | Self::Generic)
    }

    /// Fills in what the server demands of a message with calls, if another model wrote it.
    pub(crate) fn adopt_calls(self, message: &mut Value) {
        let (field, stand_in) = match self {
            Self::DeepSeek => (&mut message["reasoning_content"], json!("")),
            Self::Gemini => (
                &mut message["tool_calls"][0]["extra_content"],
                json!({"google": {"thought_signature": "skip_thought_signature_validator"}}),
            ),
            _ => return,
        };
        if field.is_null() {
            *field = stand_in;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_known_address_wins_over_the_name() {
        assert_eq!(Dialect::guess("openai", Some("api.groq.com"), None), Dialect::Groq);
        assert_eq!(Dialect::guess("box", Some("box"), Some(11434)), Dialect::Ollama);
        assert_eq!(Dialect::guess("lmstudio", Some("box"), None), Dialect::LmStudio);
        assert_eq!(Dialect::guess("lab", Some("box"), None), Dialect::Generic);
    }
}
