//! The records that pass a filter, as a file. It is written a page at a time, as the browser takes it.

use std::sync::Arc;

use axum::{
    Json,
    body::Body,
    extract::State,
    http::header::CONTENT_TYPE,
    response::{IntoResponse, Response},
};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::Value;
use turnhouse_protocol::api::{AuditFilter, AuditList};

use crate::{Shared, error::ConsoleError};

/// Each is a record's field, or a path of two. The last part is the column's heading.
const COLUMNS: [&str; 34] = [
    "seq",
    "timestamp",
    "event",
    "outcome",
    "error_class",
    "decision",
    "decided_by",
    "plugin_id",
    "provider_id",
    "model_id",
    "name",
    "hook",
    "action",
    "target",
    "actor",
    "destination",
    "host",
    "port",
    "caller/user",
    "caller/project",
    "caller/key",
    "session_id",
    "turn_id",
    "call_id",
    "duration_ms",
    "usage/input_tokens",
    "usage/cache_read_input_tokens",
    "usage/cache_creation_input_tokens",
    "usage/output_tokens",
    "cost",
    "currency",
    "request_bytes",
    "sent_bytes",
    "received_bytes",
];
/// Without it, Excel does not read the file as UTF-8.
const BYTE_ORDER_MARK: &str = "\u{feff}";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Export {
    filter: AuditFilter,
    format: Format,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Format {
    Csv,
    Jsonl,
}

pub(crate) async fn download(
    State(shared): State<Arc<Shared>>,
    Json(Export { filter, format }): Json<Export>,
) -> Result<Response, ConsoleError> {
    let client = shared.client().await?;
    let mut list = AuditList::default();
    list.filter = Some(filter);
    // Before the reply begins, so that a bad filter is an error and not a broken download.
    let first = client.call(&list).await?;
    let later = stream::try_unfold(first.next, move |after| {
        let (client, mut list) = (client.clone(), list.clone());
        async move {
            list.after = after;
            let Some(_) = after else { return Ok(None) };
            let page = client.call(&list).await?;
            Ok::<_, ConsoleError>(Some((page.records, page.next)))
        }
    });
    let pages = stream::iter([Ok(first.records)]).chain(later);
    let rows = pages.and_then(move |records| async move { format.rows(&records) });
    let body = Body::from_stream(stream::iter([Ok(format.heading())]).chain(rows));
    Ok(([(CONTENT_TYPE, format.media_type())], body).into_response())
}

impl Format {
    fn media_type(self) -> &'static str {
        match self {
            Self::Csv => "text/csv; charset=utf-8",
            Self::Jsonl => "application/jsonl",
        }
    }

    fn heading(self) -> Vec<u8> {
        let names = COLUMNS.map(|path| path.rsplit('/').next().unwrap_or(path));
        match self {
            Self::Csv => format!("{BYTE_ORDER_MARK}{}\n", names.join(",")).into(),
            Self::Jsonl => Vec::new(),
        }
    }

    fn rows(self, records: &[Value]) -> Result<Vec<u8>, ConsoleError> {
        let mut bytes = Vec::new();
        match self {
            Self::Csv => {
                let mut writer = csv::Writer::from_writer(&mut bytes);
                for record in records {
                    writer.write_record(COLUMNS.map(|path| cell(record, path)))?;
                }
                writer.flush().map_err(csv::Error::from)?;
            }
            Self::Jsonl => {
                for record in records {
                    serde_json::to_writer(&mut bytes, record)?;
                    bytes.push(b'\n');
                }
            }
        }
        Ok(bytes)
    }
}

fn cell(record: &Value, path: &str) -> String {
    match path.split('/').fold(record, |value, key| &value[key]) {
        Value::Null => String::new(),
        Value::Number(number) => number.to_string(),
        Value::String(text) => defuse(text),
        other => defuse(&other.to_string()),
    }
}

/// Puts an apostrophe before whatever a spreadsheet could take for the start of a formula. A model or a folder can
/// have any name. Some spreadsheets split at semicolons or tabs, whatever the quotes, so a cell may begin there too.
fn defuse(text: &str) -> String {
    let mut defused = String::with_capacity(text.len());
    let mut may_begin = true;
    for c in text.chars() {
        if may_begin && "=+-@＝＋－＠".contains(c) {
            defused.push('\'');
        }
        defused.push(c);
        may_begin =
            ";\t\r\n".contains(c) || may_begin && (c.is_whitespace() || c.is_control() || c == '"');
    }
    defused
}

#[cfg(test)]
mod tests {
    use super::defuse;

    #[test]
    fn no_cell_can_begin_as_a_formula() {
        let rows = [
            ("=1+1", "'=1+1"),
            ("-2", "'-2"),
            (" \t@SUM(A1)", " \t'@SUM(A1)"),
            ("＝1", "'＝1"),
            ("a;\"+1", "a;\"'+1"),
            ("a\n=b", "a\n'=b"),
            ("gpt-5 a=b", "gpt-5 a=b"),
        ];
        for (text, expected) in rows {
            assert_eq!(defuse(text), expected);
        }
    }
}
