//! Values as servers spell them. They say "nothing" with an empty value, a null or no field at all.

use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use serde_json::Value;
use turnhouse_sdk::protocol::{Document, ImageSource};

/// What most services take.
pub const IMAGE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

pub fn filled(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !text.is_empty())
}

pub fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// A number of seconds, an RFC 3339 time, or a date. Servers give 0 for one that they do not know.
pub fn seconds_since_1970(value: &Value) -> Option<i64> {
    let written = |text: &str| {
        let in_utc = || text.parse::<DateTime>().and_then(|it| TimeZone::UTC.to_timestamp(it));
        Some(text.parse::<Timestamp>().or_else(|_| in_utc()).ok()?.as_second())
    };
    value.as_i64().or_else(|| written(value.as_str()?)).filter(|seconds| *seconds > 0)
}

pub fn data_url(source: &ImageSource) -> String {
    format!("data:{};base64,{}", source.media_type(), source.base64())
}

/// Servers tell a file's type by the end of its name.
pub fn file_name(document: &Document) -> String {
    let title = document.title.as_deref().unwrap_or("document");
    format!("{}.pdf", title.strip_suffix(".pdf").unwrap_or(title))
}
