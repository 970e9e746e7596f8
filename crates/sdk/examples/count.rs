// A tool that calls another, and pages through a result too large for a message. Its manifest needs
// the permission `tools.invoke`.

use serde_json::json;
use turnhouse_sdk::{
    Error, Extension, Progress,
    protocol::extension::{
        Capabilities, Initialize, ReadResult, StartTool, ToolCall, ToolOutput, ToolSpec, WaitTool,
    },
};

struct Count;

impl Extension for Count {
    fn initialize(&self, _host: &Initialize) -> Result<Capabilities, Error> {
        let schema = json!({"type": "object", "properties": {"path": {"type": "string"}}});
        let mut tool = ToolSpec::new("lines", "Count a file's lines", schema);
        tool.read_only = true;
        Ok(Capabilities::default().with_tool(tool))
    }

    async fn call_tool(&self, call: ToolCall, host: Progress) -> Result<ToolOutput, Error> {
        let mut read = StartTool::new("read", call.input);
        read.by_reference = true;
        let handle = host.request(&read).await?.handle;
        let output = host.request(&WaitTool::new(&handle)).await?.output;
        if output.is_error {
            return Ok(output);
        }
        let (mut lines, mut next) = (0, Some(0));
        while let Some(offset) = next {
            let page = host.request(&ReadResult::new(&handle, offset)).await?;
            lines += page.text.matches('\n').count();
            next = page.next;
        }
        Ok(ToolOutput::new(lines.to_string()))
    }
}

fn main() -> std::io::Result<()> {
    turnhouse_sdk::serve(Count)
}
