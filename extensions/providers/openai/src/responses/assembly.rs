//! A Responses stream, put together into one reply.
//!
//! An item is sent whole when it is done, and that is what counts. Its deltas are shown, and stand
//! in for an item that the server never finishes.

use serde_json::{Map, Value, json};
use turnhouse_http::{
    Assembly, Delta, IncomingCalls, ReplyEnding, RequestError, items, non_empty,
    note_dropped_output,
};
use turnhouse_sdk::protocol::{Block, extension::Reply};

use crate::usage;

const MAX_ITEMS: usize = 1024;
const BETWEEN_SUMMARIES: &str = "\n\n";
/// Put before each message but a reply's first, since its readers join text with nothing between.
pub(super) const BETWEEN_MESSAGES: &str = "\n\n";

/// The reply so far, from the events of the Responses API.
#[derive(Default)]
pub(crate) struct ResponsesAssembly {
    incoming: IncomingCalls,
    max_tokens: Option<u64>,
    items: Vec<Item>,
    has_streamed_text: bool,
    /// The response as the last event gives it.
    response: Option<Value>,
}

/// One piece of the output: a message, reasoning or a tool call.
#[derive(Default)]
struct Item {
    index: Option<u64>,
    json: Value,
    /// Its text, reasoning or arguments, from the deltas.
    streamed: String,
    is_done: bool,
}

impl ResponsesAssembly {
    pub(crate) fn new(incoming: IncomingCalls, max_tokens: Option<u64>) -> Self {
        Self { incoming, max_tokens, ..Self::default() }
    }

    /// The open item that an event is about, which is added if there is none. llama.cpp numbers no
    /// items, and gives a call only a `call_id`.
    fn item(&mut self, event: &Value, kind: &str) -> Result<&mut Item, RequestError> {
        let index = event["output_index"].as_u64();
        let own = &event["item"];
        let id = [&event["item_id"], &own["id"], &own["call_id"]].into_iter().find_map(non_empty);
        let is_meant = |item: &Item| match (index.zip(item.index), id) {
            (Some((index, known)), _) => index == known,
            (None, Some(id)) if item.json["id"] == id || item.json["call_id"] == id => true,
            (None, _) => {
                let is_named = item.json.get("id").or(item.json.get("call_id")).is_some();
                item.json["type"] == kind && !item.is_done && !(is_named && id.is_some())
            }
        };
        let at = self.items.iter().rposition(is_meant).unwrap_or(self.items.len());
        if at == MAX_ITEMS {
            return Err(RequestError::TooManyCalls(MAX_ITEMS));
        } else if at == self.items.len() {
            self.items.push(Item { index, json: json!({"type": kind}), ..Item::default() });
        }
        Ok(&mut self.items[at])
    }

    fn ending(&self, response: &Value) -> ReplyEnding {
        let mut parts = self.items.iter().flat_map(|item| items(&item.json["content"]));
        if let Some(refusal) = parts.find_map(|part| non_empty(&part["refusal"])) {
            return ReplyEnding::refusal(refusal.to_owned());
        }
        let written = usage::tokens(&response["usage"]).map(|usage| usage.output_tokens);
        let said =
            non_empty(&response["incomplete_details"]["reason"]).or(non_empty(&response["status"]));
        match said.unwrap_or("completed") {
            // llama.cpp calls every response complete.
            "completed" if self.max_tokens.is_some() && written >= self.max_tokens => {
                ReplyEnding::of("max_output_tokens")
            }
            said => ReplyEnding::of(said),
        }
    }
}

impl Assembly for ResponsesAssembly {
    fn add(&mut self, event: &Value) -> Result<Delta, RequestError> {
        let mut added = Delta::default();
        let more = event["delta"].as_str().unwrap_or_default();
        let kind = event["type"].as_str().unwrap_or_default().trim_start_matches("response.");
        match kind {
            "output_item.added" | "output_item.done" if event["item"].is_object() => {
                let json = &event["item"];
                let item = self.item(event, json["type"].as_str().unwrap_or_default())?;
                item.json = json.clone();
                item.is_done = kind == "output_item.done";
                // Reasoning may go on in silence for minutes, so its start is not yet progress.
                if item.is_done || json["type"] != "reasoning" {
                    added.hidden_bytes = json.to_string().len().saturating_sub(item.streamed.len());
                }
            }
            "output_text.delta" => {
                let follows_text = self.has_streamed_text;
                let streamed = &mut self.item(event, "message")?.streamed;
                if follows_text && streamed.is_empty() && !more.is_empty() {
                    added.text += BETWEEN_MESSAGES;
                }
                *streamed += more;
                self.has_streamed_text |= !more.is_empty();
                added.text += more;
            }
            "reasoning_summary_text.delta" | "reasoning_text.delta" => {
                self.item(event, "reasoning")?.streamed += more;
                added.thinking += more;
            }
            "reasoning_summary_part.added" if event["summary_index"].as_u64() > Some(0) => {
                self.item(event, "reasoning")?.streamed += BETWEEN_SUMMARIES;
                added.thinking += BETWEEN_SUMMARIES;
            }
            "function_call_arguments.delta" => {
                self.item(event, "function_call")?.streamed += more;
                added.hidden_bytes = more.len();
            }
            "completed" | "incomplete" | "failed" => {
                let mut response = json!({"status": kind});
                if let Some(sent) = event.get("response").filter(|sent| sent.is_object()) {
                    response = sent.clone();
                }
                self.response = Some(response);
                added.is_last = true;
            }
            "" if event["choices"].is_array() => return Err(RequestError::ChatInstead),
            _ => added.hidden_bytes = more.len(),
        }
        Ok(added)
    }

    fn finish(mut self, _: bool) -> Result<Reply, RequestError> {
        let response = self.response.take().ok_or(RequestError::Cut)?;
        // Some servers give the items whole only at the end.
        let output: Vec<_> = items(&response["output"]).collect();
        if output.len() >= self.items.len()
            && output.len() > self.items.iter().filter(|it| it.is_done).count()
        {
            let whole =
                |json: &Value| Item { json: json.clone(), is_done: true, ..Item::default() };
            self.items = output.into_iter().map(whole).collect();
        }
        let ending = self.ending(&response);
        let count = self.items.len();
        let mut reply = Reply::new(Vec::new());
        let mut unknown = None;
        for (item, number) in self.items.into_iter().zip(1..) {
            let may_be_cut = !ending.is_complete() && number == count;
            match item.json["type"].as_str().unwrap_or_default() {
                "message" => {
                    let follows_text = reply.content.iter().any(|block| block.as_text().is_some());
                    let before = if follows_text { BETWEEN_MESSAGES } else { "" };
                    reply.content.extend(item.text(before)?);
                }
                "reasoning" => reply.content.extend(item.thinking()),
                "function_call" => reply.content.push(item.call(&mut self.incoming, may_be_cut)),
                other => unknown = Some(other.to_owned()),
            }
        }
        reply.usage = usage::tokens(&response["usage"]);
        reply.cost_usd = usage::cost_usd(&response["usage"]);
        ending.close(&mut reply);
        if let Some(kind) = unknown {
            note_dropped_output(&mut reply, &kind)?;
        }
        Ok(reply)
    }
}

impl Item {
    fn text(&self, before: &str) -> Result<Option<Block>, RequestError> {
        let mut text = self.json["content"].as_str().unwrap_or_default().to_owned();
        for part in items(&self.json["content"]).filter(|part| part["type"] != "refusal") {
            let unread =
                || RequestError::Unreadable(format!("content of the type {}", part["type"]));
            text += part["text"].as_str().ok_or_else(unread)?;
        }
        let text = self.or_streamed(&text);
        let block = || self.with_fields(Block::text(format!("{before}{text}")), &["id", "phase"]);
        Ok((!text.is_empty()).then(block))
    }

    /// The item is kept on the thinking block, so that it is dropped whenever thinking is.
    fn thinking(&self) -> Option<Block> {
        let parts = items(&self.json["summary"]).chain(items(&self.json["content"]));
        let text =
            Vec::from_iter(parts.filter_map(|part| part["text"].as_str())).join(BETWEEN_SUMMARIES);
        let mut block = Block::thinking(self.or_streamed(&text), "");
        // With neither, only an id would go back, and the server has stored nothing under that.
        let has_substance = non_empty(&self.json["encrypted_content"]).is_some()
            || self.json["content"].get(0).is_some();
        if self.is_done && has_substance {
            let mut item = self.fields(&["type", "id", "summary", "content", "encrypted_content"]);
            item.entry("summary").or_insert(json!([]));
            block.provider_data = Some(json!({"reasoning_item": item}));
        } else if self.or_streamed(&text).is_empty() {
            return None;
        }
        Some(block)
    }

    fn call(&self, incoming: &mut IncomingCalls, may_be_cut: bool) -> Block {
        let field = |name| self.json[name].as_str().unwrap_or_default();
        let arguments = match &self.json["arguments"] {
            whole @ Value::Object(_) => whole.to_string(),
            _ => self.or_streamed(field("arguments")).to_owned(),
        };
        let block = incoming.block(field("call_id"), field("name"), &arguments, may_be_cut);
        self.with_fields(block, &["id"])
    }

    fn or_streamed<'a>(&'a self, whole: &'a str) -> &'a str {
        if whole.is_empty() { &self.streamed } else { whole }
    }

    fn with_fields(&self, mut block: Block, names: &[&str]) -> Block {
        let fields = self.fields(names);
        block.provider_data = (!fields.is_empty()).then(|| fields.into());
        block
    }

    fn fields(&self, names: &[&str]) -> Map<String, Value> {
        let set = names.iter().filter(|name| !self.json[**name].is_null());
        set.map(|name| (name.to_string(), self.json[*name].clone())).collect()
    }
}

#[cfg(test)]
mod tests {
    use futures_util::{FutureExt, stream};
    use turnhouse_http::Events;

    use super::*;

    const CAPTURE: &[u8] =
        include_bytes!("../../../../../crates/turnhouse/tests/captures/responses-tool-call.sse");

    fn replay(bytes: Vec<u8>) -> Result<Value, RequestError> {
        let (mut events, mut items) =
            (Events::new(stream::iter([Ok(bytes)])), ResponsesAssembly::default());
        while events.advance(&mut items).now_or_never().unwrap()?.is_some() {}
        events.finish(items).map(|reply| json!(reply))
    }

    #[test]
    fn the_capture_cut_at_any_byte_fails_or_has_the_whole_call() {
        let whole = replay(CAPTURE.into()).unwrap();
        let [call] = &whole["content"].as_array().unwrap()[..] else { panic!("{whole}") };
        assert_eq!((&call["name"], &call["input"]), (&json!("read"), &json!({"path": "a.txt"})));
        assert_eq!(whole["stop_reason"], "tool_use");
        for at in 0..CAPTURE.len() {
            match replay(CAPTURE[..at].into()) {
                Ok(reply) => assert_eq!(reply, whole, "at {at}"),
                Err(failure) => assert!(matches!(failure, RequestError::Cut), "at {at}: {failure}"),
            }
        }
    }

    #[test]
    fn text_is_read_from_wherever_a_server_has_it() {
        let item = json!({"type": "message", "content": [{"type": "output_text", "text": "ab"}]});
        let delta = |text| json!({"type": "response.output_text.delta", "delta": text});
        let done = json!({"type": "response.output_item.done", "item": item});
        let end = |output| json!({"type": "response.completed", "response": {"output": output}});
        for events in [
            vec![delta("a"), delta("b"), end(json!([]))],
            vec![done.clone(), end(json!([]))],
            vec![end(json!([item]))],
            vec![delta("a"), end(json!([item]))],
            vec![delta("a"), delta("b"), done, end(json!([item]))],
        ] {
            let bytes: String = events.iter().map(|event| format!("data: {event}\n\n")).collect();
            let content = replay(bytes.into()).unwrap()["content"].take();
            assert_eq!(content, json!([{"type": "text", "text": "ab"}]), "{events:?}");
        }
    }
}
