// A sidecar with a tool, and a hook that guards it.

use serde_json::json;
use turnhouse_sdk::{
    Error, Extension, Progress,
    protocol::extension::{
        Capabilities, HookAction, HookEvent, Initialize, ToolCall, ToolOutput, ToolSpec,
    },
};

struct Shout;

impl Extension for Shout {
    fn initialize(&self, _host: &Initialize) -> Result<Capabilities, Error> {
        let schema = json!({"type": "object", "properties": {"text": {"type": "string"}}});
        let mut tool = ToolSpec::new("upper", "Put text in capitals", schema);
        tool.read_only = true;
        Ok(Capabilities::default().with_tool(tool))
    }

    async fn hook(&self, event: HookEvent) -> Result<HookAction, Error> {
        Ok(match event.tool_input {
            Some(input) if input["text"] == "fire" => {
                HookAction::Block { reason: "not in a theatre".into() }
            }
            _ => HookAction::Continue,
        })
    }

    async fn call_tool(&self, call: ToolCall, progress: Progress) -> Result<ToolOutput, Error> {
        let text = call.input.get("text").and_then(|text| text.as_str());
        let text = text.ok_or_else(|| Error::new("`text` must be a string"))?;
        progress.report("shouting").await;
        Ok(ToolOutput::new(text.to_uppercase()))
    }
}

fn main() -> std::io::Result<()> {
    turnhouse_sdk::serve(Shout)
}
