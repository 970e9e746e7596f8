//! OpenAI's Responses API. The gateway stores no response, so each request has the whole history.

mod request;
mod tools;

use serde_json::{Value, json};
use turnhouse_protocol::{BlockKind, ToolUse, Usage, WireApi, api::ModelEnding};

use self::tools::Tools;
use crate::{
    api::{Api, Finish, Piece, Relay, rename_model},
    error::ApiError,
    request::{Draft, Object},
};

/// Part of each id that the gateway makes up.
const OURS: &str = "_turnhouse";
/// The fields of a request that its response repeats.
const ECHOED: [&str; 6] =
    ["instructions", "max_output_tokens", "metadata", "temperature", "top_p", "tool_choice"];

pub(crate) struct Responses {
    tools: Tools,
    /// The response so far, less its output.
    response: Value,
    output: Vec<Value>,
    /// The item that is being streamed.
    open: Option<OpenItem>,
    /// How many events have been sent.
    sequence: u64,
}

struct OpenItem {
    kind: &'static Streamed,
    id: String,
    text: String,
}

/// How an item whose text is streamed is spelled.
#[derive(PartialEq)]
struct Streamed {
    item: &'static str,
    id_prefix: &'static str,
    /// The item's list of parts, which also names their index.
    list: &'static str,
    part: &'static str,
    part_event: &'static str,
    text_event: &'static str,
}

const MESSAGE: Streamed = Streamed {
    item: "message",
    id_prefix: "msg",
    list: "content",
    part: "output_text",
    part_event: "content_part",
    text_event: "output_text",
};
const REASONING: Streamed = Streamed {
    item: "reasoning",
    id_prefix: "rs",
    list: "summary",
    part: "summary_text",
    part_event: "reasoning_summary_part",
    text_event: "reasoning_summary_text",
};

impl Api for Responses {
    const WIRE: WireApi = WireApi::Responses;

    fn read(body: &Object<'_>, draft: &mut Draft) -> Result<Self, ApiError> {
        let tools = request::read(body, draft)?;
        let mut response = json!({
            "object": "response", "status": "in_progress", "output": [], "error": null,
            "incomplete_details": null, "tools": [], "tool_choice": "auto", "store": false,
            "parallel_tool_calls": draft.controls.parallel_tool_calls.unwrap_or(true),
        });
        for (name, value) in ECHOED.into_iter().filter_map(|name| Some((name, body.peek(name)?))) {
            response[name] = value.clone();
        }
        Ok(Self { tools, response, output: Vec::new(), open: None, sequence: 0 })
    }

    fn is_ours(item: &Value) -> bool {
        item["type"] == "reasoning" && item["id"].as_str().is_some_and(is_our_id)
    }

    fn open(&mut self, model: &str, call_id: &str) -> Vec<Value> {
        self.response["id"] = format!("resp_{call_id}").into();
        self.response["created_at"] = jiff::Timestamp::now().as_second().into();
        self.response["model"] = model.into();
        let so_far = json!({"response": self.response});
        vec![self.event("created", so_far.clone()), self.event("in_progress", so_far)]
    }

    fn write(&mut self, piece: Piece<'_>) -> Vec<Value> {
        let mut events = Vec::new();
        match piece {
            Piece::Text(text) => self.stream(&MESSAGE, text, &mut events),
            Piece::Thinking(text) => self.stream(&REASONING, text, &mut events),
            Piece::Block(block) => {
                if let BlockKind::ToolUse(call) = &block.kind {
                    self.end_item(&mut events);
                    self.call(call, &mut events);
                }
            }
        }
        events
    }

    fn close(&mut self, ending: &ModelEnding) -> Vec<Value> {
        let mut events = Vec::new();
        self.end_item(&mut events);
        let reason = match Finish::of(ending) {
            Finish::Complete | Finish::ToolCalls => None,
            Finish::Cut => Some("max_output_tokens"),
            Finish::Refusal => Some("content_filter"),
        };
        self.response["incomplete_details"] = json!(reason.map(|it| json!({"reason": it})));
        self.response["usage"] = usage(ending.usage.unwrap_or_default());
        events.push(self.last(if reason.is_some() { "incomplete" } else { "completed" }));
        events
    }

    /// OpenAI's packages raise an error for the event's `error`. Codex reads the response's.
    fn fail(&mut self, error: &ApiError) -> Value {
        let error = error.body(Self::DIALECT)["error"].take();
        let known = ["rate_limit_exceeded", "context_length_exceeded", "insufficient_quota"];
        let code = known.into_iter().find(|code| error["code"] == *code).unwrap_or("server_error");
        self.response["error"] = json!({"code": code, "message": error["message"]});
        let mut event = self.last("failed");
        event["error"] = error;
        event
    }

    fn relay(&mut self, event: &mut Value, model: &str) -> Relay {
        rename_model(event.get_mut("response"), model);
        self.sequence += 1;
        match event["type"].as_str().unwrap_or_default() {
            "response.completed" | "response.incomplete" => return Relay::Last,
            "response.created" if event["response"].is_object() => {
                self.response = event["response"].clone();
            }
            _ => {}
        }
        Relay::Now
    }

    /// Some servers leave the output out of their last event.
    fn fold(mut events: Vec<Value>) -> Value {
        let last = events.pop().map(|mut last| last["response"].take());
        let mut response = last.filter(Value::is_object).unwrap_or_default();
        if response["output"].get(0).is_none() {
            events.retain(|event| event["type"] == "response.output_item.done");
            response["output"] = events.into_iter().map(|mut it| it["item"].take()).collect();
        }
        response
    }
}

impl Responses {
    fn stream(&mut self, kind: &'static Streamed, more: &str, events: &mut Vec<Value>) {
        if self.open.as_ref().is_some_and(|open| open.kind != kind) {
            self.end_item(events);
        }
        let mut open = self.open.take().unwrap_or_else(|| {
            let open = OpenItem { kind, id: item_id(kind.id_prefix), text: String::new() };
            events.push(self.item_event("added", &open.json(false)));
            events.push(self.part_event(&open, kind.part_event, "added", ("part", open.part())));
            open
        });
        events.push(self.part_event(&open, kind.text_event, "delta", ("delta", more.into())));
        open.text += more;
        self.open = Some(open);
    }

    fn end_item(&mut self, events: &mut Vec<Value>) {
        let Some(open) = self.open.take() else { return };
        events.push(self.part_event(
            &open,
            open.kind.text_event,
            "done",
            ("text", json!(open.text)),
        ));
        events.push(self.part_event(&open, open.kind.part_event, "done", ("part", open.part())));
        let item = open.json(true);
        events.push(self.item_event("done", &item));
        self.output.push(item);
    }

    fn call(&mut self, call: &ToolUse, events: &mut Vec<Value>) {
        let (mut item, field) = self.tools.item(call);
        item["id"] = item_id(if field == "input" { "ctc" } else { "fc" }).into();
        item["status"] = "in_progress".into();
        let input = std::mem::replace(&mut item[field], "".into());
        events.push(self.item_event("added", &item));
        let name = format!("{}_{field}", item["type"].as_str().unwrap_or_default());
        let mut about = json!({"item_id": item["id"], "output_index": self.output.len()});
        let mut delta = about.clone();
        delta["delta"] = input.clone();
        events.push(self.event(&format!("{name}.delta"), delta));
        about[field] = input.clone();
        about["name"] = item["name"].clone();
        events.push(self.event(&format!("{name}.done"), about));
        item[field] = input;
        item["status"] = "completed".into();
        events.push(self.item_event("done", &item));
        self.output.push(item);
    }

    fn last(&mut self, status: &str) -> Value {
        self.response["status"] = status.into();
        self.response["output"] = std::mem::take(&mut self.output).into();
        let fields = Value::from_iter([("response", self.response.take())]);
        self.event(status, fields)
    }

    fn item_event(&mut self, stage: &str, item: &Value) -> Value {
        let fields = json!({"output_index": self.output.len(), "item": item});
        self.event(&format!("output_item.{stage}"), fields)
    }

    fn part_event(
        &mut self,
        open: &OpenItem,
        name: &str,
        stage: &str,
        field: (&str, Value),
    ) -> Value {
        let mut fields = json!({"item_id": open.id, "output_index": self.output.len()});
        fields[format!("{}_index", open.kind.list)] = 0.into();
        fields[field.0] = field.1;
        if name == MESSAGE.text_event {
            fields["logprobs"] = json!([]);
        }
        self.event(&format!("{name}.{stage}"), fields)
    }

    fn event(&mut self, name: &str, mut fields: Value) -> Value {
        fields["type"] = format!("response.{name}").into();
        fields["sequence_number"] = self.sequence.into();
        self.sequence += 1;
        fields
    }
}

impl OpenItem {
    fn part(&self) -> Value {
        let mut part = json!({"type": self.kind.part, "text": self.text});
        if *self.kind == MESSAGE {
            part["annotations"] = json!([]);
        }
        part
    }

    fn json(&self, is_done: bool) -> Value {
        let mut item = json!({"type": self.kind.item, "id": self.id});
        item[self.kind.list] = is_done.then(|| self.part()).into_iter().collect();
        if *self.kind == MESSAGE {
            item["role"] = "assistant".into();
            item["status"] = if is_done { "completed" } else { "in_progress" }.into();
        }
        item
    }
}

fn item_id(prefix: &str) -> String {
    format!("{prefix}{OURS}{}", uuid::Uuid::now_v7().simple())
}

fn is_our_id(id: &str) -> bool {
    id.contains(OURS)
}

fn usage(usage: Usage) -> Value {
    json!({
        "input_tokens": usage.all_input_tokens(),
        "input_tokens_details": {
            "cached_tokens": usage.cache_read_input_tokens,
            "cache_write_tokens": usage.cache_creation_input_tokens,
        },
        "output_tokens": usage.output_tokens,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": usage.all_input_tokens().saturating_add(usage.output_tokens),
    })
}
