//! Names and ids as every server takes them. Each depends on nothing but the original, so a longer
//! history starts with the same bytes.

use sha2::{Digest, Sha256};

/// OpenAI's limits, which are the strictest.
const MAX_ID_BYTES: usize = 40;
const MAX_NAME_BYTES: usize = 64;
const MISTRAL_ID_BYTES: usize = 9;

/// Gemini also wants it to start with a letter or `_`.
pub(crate) fn tool(name: &str) -> String {
    fit(name, MAX_NAME_BYTES, "_-", starts_as_an_identifier(name))
}

/// Anthropic's rule.
pub(crate) fn property(name: &str) -> String {
    fit(name, MAX_NAME_BYTES, "_-.", true)
}

/// Gemini's rule for a property.
pub(crate) fn identifier(name: &str) -> String {
    fit(name, MAX_NAME_BYTES, "_", starts_as_an_identifier(name))
}

pub(crate) fn call_id(id: &str) -> String {
    fit(id, MAX_ID_BYTES, "_-", true)
}

/// Mistral's API and templates take exactly nine letters and digits.
pub(crate) fn short_call_id(id: &str) -> String {
    if id.len() == MISTRAL_ID_BYTES && id.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return id.to_owned();
    }
    hex::encode(Sha256::digest(id))[..MISTRAL_ID_BYTES].to_owned()
}

fn starts_as_an_identifier(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
}

/// The text itself if it is allowed. Otherwise what is allowed of it, and a hash to keep it apart.
fn fit(text: &str, max_bytes: usize, punctuation: &str, starts_well: bool) -> String {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || punctuation.contains(c);
    if starts_well && (1..=max_bytes).contains(&text.len()) && text.chars().all(is_allowed) {
        return text.to_owned();
    }
    let suffix = format!("_{}", hex::encode(&Sha256::digest(text)[..4]));
    let stem = text.chars().map(|c| if is_allowed(c) { c } else { '_' });
    let stem = (!starts_well).then_some('_').into_iter().chain(stem);
    stem.take(max_bytes - suffix.len()).chain(suffix.chars()).collect()
}
