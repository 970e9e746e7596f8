"""Reads several files in one call. The host joins them, so their text never comes here."""

import asyncio

from turnhouse import Extension, Failure, ToolCall, ToolResult

PATHS = {"type": "array", "items": {"type": "string"}, "minItems": 1, "maxItems": 16}
SCHEMA = {"type": "object", "properties": {"paths": PATHS}, "required": ["paths"]}

extension = Extension()


@extension.tool("Read several files at once", SCHEMA, read_only=True)
async def files(call: ToolCall) -> ToolResult:
    async def read(path: str) -> str:
        try:
            return (await call.invoke_by_reference("read", {"path": path})).handle
        except Failure as failure:
            raise Failure(f"{path}: {failure}") from failure

    paths = call.input["paths"]
    handles = await asyncio.gather(*map(read, paths))
    return {"content": f"In order: {', '.join(paths)}", "attach": handles}


extension.serve()
