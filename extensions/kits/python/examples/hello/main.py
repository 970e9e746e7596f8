from turnhouse import Extension, ToolCall

extension = Extension()

SCHEMA = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}


@extension.tool("Greet someone by name", SCHEMA, read_only=True, parallel=True)
async def greet(call: ToolCall) -> str:
    return f"Hello, {call.input['name']}!"


extension.serve()
