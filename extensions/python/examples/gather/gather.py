"""Reads several files in one call. The host joins them, so their text never comes here."""

import asyncio

from turnhouse import Extension, ToolCall, ToolResult

PATHS = {"type": "array", "items": {"type": "string"}, "minItems": 1, "maxItems": 16}
SCHEMA = {"type": "object", "properties": {"paths": PATHS}, "required": ["paths"]}

extension = Extension()


@extension.tool("Read several files at once", SCHEMA, read_only=True)
async def files(call: ToolCall) -> ToolResult:
    paths = call.input["paths"]
    reads = [call.invoke_by_reference("read", {"path": path}) for path in paths]
    handles = [text.handle for text in await asyncio.gather(*reads)]
    return {"content": f"In order: {', '.join(paths)}", "attach": handles}


extension.serve()
