//! Prompt caching. Marks are put on a finished request, and are never stored.

use serde::Deserialize;
use serde_json::{Value, json};
use turnhouse_sdk::protocol::CacheMarks;

use crate::messages;

/// How long the server is asked to keep a prompt's prefix.
#[derive(Clone, Copy, Default, Deserialize)]
pub(crate) enum CacheLifetime {
    #[default]
    #[serde(rename = "5m")]
    FiveMinutes,
    #[serde(rename = "1h")]
    OneHour,
    #[serde(rename = "off")]
    Off,
}

impl CacheLifetime {
    /// Uses the four marks that a request may have: after the tools, after the system prompt, and
    /// after each of the user's last two messages. The newer of those writes the cache. The older
    /// is where the last request wrote it, which the server looks back only 20 blocks to find.
    pub(crate) fn mark(self, body: &mut Value) {
        let control = match self {
            Self::FiveMinutes => json!({"type": "ephemeral"}),
            Self::OneHour => json!({"type": "ephemeral", "ttl": "1h"}),
            Self::Off => return,
        };
        mark_last(body.get_mut("tools"), Some(&control));
        mark_last(body.get_mut("system"), Some(&control));
        let newest_first = body["messages"].as_array_mut().into_iter().flatten().rev();
        for message in newest_first.filter(|message| message["role"] == "user").take(2) {
            mark_last(message.get_mut("content"), Some(&control));
        }
    }
}

/// For a caller that places its own marks. Those on blocks came with the messages.
pub(crate) fn mark_as_asked(body: &mut Value, marks: CacheMarks) {
    mark_last(body.get_mut("tools"), marks.tools.as_ref());
    let Some(mark) = marks.system else { return };
    let Some(whole) = body.pointer("/system/0/text").and_then(Value::as_str) else { return };
    let (marked, rest) =
        marks.system_bytes.and_then(|at| whole.split_at_checked(at)).unwrap_or((whole, ""));
    let marked = messages::text(marked).map(|mut block| {
        block["cache_control"] = mark;
        block
    });
    body["system"] = marked.into_iter().chain(messages::text(rest)).collect();
}

fn mark_last(list: Option<&mut Value>, control: Option<&Value>) {
    let last = list.and_then(|list| list.as_array_mut()?.last_mut());
    if let Some((last, control)) = last.zip(control) {
        last["cache_control"] = control.clone();
    }
}
