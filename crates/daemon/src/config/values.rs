//! The values that are checked as they are read.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use turnhouse_host::manifest::is_segment;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ValueError {
    #[error("base_url must be a URL that starts with http:// or https://")]
    Url,
    #[error(
        "endpoint must be the collector's URL for OTLP over HTTP, such as http://localhost:4318"
    )]
    CollectorUrl,
    #[error("api_key_env takes the name of an environment variable, such as LAB_KEY, not the key")]
    Variable,
    #[error("a name must be 1 to 64 bytes with no colon or space")]
    Name,
    #[error("max_frame_bytes must be from 65536 to 1073741824")]
    FrameSize,
    #[error("with `via`, root is a path on the other machine, and must start with /")]
    RemoteRoot,
    #[error("node_command and silence_ms are for a workspace that has `via`")]
    NoVia,
    #[error("a command is a list of words, such as [\"cargo\", \"test\"]")]
    Command,
    #[error("currency is a code of three capital letters, such as \"USD\" or \"EUR\"")]
    Currency,
    #[error(
        "a header's name has no space or colon, and is not one that frames the request, such as \
         Host or Content-Length"
    )]
    HeaderName,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
pub(crate) struct Milliseconds(pub(super) u32);

impl Milliseconds {
    pub(crate) fn duration(self) -> Duration {
        Duration::from_millis(self.0.into())
    }
}

/// A value that is checked as it is parsed, so that the error has its line.
macro_rules! checked {
    ($name:ident($inner:ty as $written:literal), $error:ident, $is_valid:expr) => {
        #[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
        #[serde(try_from = $written)]
        pub(crate) struct $name(pub(crate) $inner);

        impl TryFrom<$inner> for $name {
            type Error = ValueError;

            fn try_from(value: $inner) -> Result<Self, ValueError> {
                if $is_valid(&value) { Ok(Self(value)) } else { Err(ValueError::$error) }
            }
        }
    };
}

checked!(Words(Vec<String> as "Vec<String>"), Command, |words: &[String]| !words.is_empty());
checked!(Name(String as "String"), Name, is_segment);
checked!(BaseUrl(String as "String"), Url, is_http_url);
checked!(CollectorUrl(String as "String"), CollectorUrl, is_http_url);
checked!(Variable(String as "String"), Variable, is_variable_name);
checked!(Currency(String as "String"), Currency, is_currency_code);
checked!(HeaderName(String as "String"), HeaderName, is_header_name);
checked!(FrameSize(usize as "usize"), FrameSize, |bytes| (1 << 16..=1 << 30).contains(bytes));

fn is_http_url(url: &str) -> bool {
    url.parse::<http::Uri>().is_ok_and(|url| matches!(url.scheme_str(), Some("http" | "https")))
}

fn is_currency_code(code: &str) -> bool {
    code.len() == 3 && code.bytes().all(|byte| byte.is_ascii_uppercase())
}

fn is_header_name(name: &str) -> bool {
    let framing = ["host", "content-length", "content-type", "transfer-encoding", "connection"];
    name.parse::<http::HeaderName>().is_ok_and(|name| !framing.contains(&name.as_str()))
}

fn is_variable_name(name: &str) -> bool {
    let has = |such: fn(&u8) -> bool| name.as_bytes().iter().any(such);
    let looks_like_a_key =
        name.len() > 24 && has(u8::is_ascii_lowercase) && has(u8::is_ascii_digit);
    !looks_like_a_key
        && name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}
