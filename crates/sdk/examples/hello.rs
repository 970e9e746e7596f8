use serde_json::json;
use turnhouse_sdk::{
    Error, Extension, Progress,
    protocol::extension::{Capabilities, Initialize, ToolCall, ToolOutput, ToolSpec},
};

struct Hello;

impl Extension for Hello {
    fn initialize(&self, _host: &Initialize) -> Result<Capabilities, Error> {
        let schema = json!({
            "type": "object",
            "properties": {"name": {"type": "string"}},
            "required": ["name"],
        });
        let mut tool = ToolSpec::new("greet", "Greet someone by name", schema);
        tool.read_only = true;
        tool.parallel = true;
        Ok(Capabilities::default().with_tool(tool))
    }

    async fn call_tool(&self, call: ToolCall, _host: Progress) -> Result<ToolOutput, Error> {
        let name = call.input.get("name").and_then(|name| name.as_str());
        let name = name.ok_or_else(|| Error::new("`name` must be a string"))?;
        Ok(ToolOutput::new(format!("Hello, {name}!")))
    }
}

fn main() -> std::io::Result<()> {
    turnhouse_sdk::serve(Hello)
}
