"""The official SDK's server on loopback. `/new` takes only the revision with no `initialize`."""

import socket
from typing import Annotated

import anyio
import uvicorn
from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from pydantic import BaseModel
from starlette.responses import JSONResponse, RedirectResponse

server = MCPServer("official")


@server.tool()
async def grow(name: str, ctx: Context) -> str:
    server.add_tool(lambda: "fresh", name=name)
    await ctx.notify_tools_changed()
    return ctx.headers["mcp-protocol-version"]


@server.tool()
async def hold(ctx: Context) -> str:
    await ctx.report_progress(1, 2, "halfway")
    try:
        await anyio.sleep_forever()
    finally:
        print("stopped", flush=True)


class Party(BaseModel):
    size: int


def ask_for_party() -> Elicit[Party]:
    return Elicit("How many?", Party)


@server.tool()
def book(party: Annotated[Party, Resolve(ask_for_party)]) -> str:
    return f"booked for {party.size}"


@server.resource("menu://{day}")
def menu(day: str) -> str:
    return f"soup on {day}"


@server.prompt()
def order(dish: str) -> str:
    return f"say One {dish}, please."


app = server.streamable_http_app()


async def guarded(scope, receive, send):
    handler = app
    if scope["type"] == "http":
        headers = dict(scope["headers"])
        if scope["path"] == "/moved":
            handler = RedirectResponse("/mcp")
        elif headers.get(b"authorization") != b"Bearer open-sesame":
            handler = JSONResponse({}, 401, {"www-authenticate": "Bearer"})
        elif scope["path"] == "/new" and b"mcp-method" not in headers:
            error = {"code": -32022, "message": "only 2026-07-28"}
            handler = JSONResponse({"jsonrpc": "2.0", "id": 0, "error": error}, 400)
        scope["path"] = "/mcp"
    await handler(scope, receive, send)


listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
uvicorn.Server(uvicorn.Config(guarded, log_level="error")).run([listener])
