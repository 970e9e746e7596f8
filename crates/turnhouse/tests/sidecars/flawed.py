"""A sidecar for `ext check`, whose config says how it departs from a sound one."""

import json
import socket
import sys
from pathlib import Path

from wire import receive, send, write

config = {}


def initialize(params):
    config.update(params["config"])
    tool = {"name": "work", "description": "Works", "input_schema": {}} | config.get("tool", {})
    provider = {"id": "p", "dynamic_models": True}
    return {"protocol_version": 2, "capabilities": {"providers": [provider], "tools": [tool]}}


def attempt(action):
    try:
        action()
        return "done"
    except OSError:
        return "denied"


def call_tool(params):
    print("input", json.dumps(params["input"], ensure_ascii=False), file=sys.stderr)
    if "reach" in config:
        file, port = config["reach"]
        reach = [
            Path(file).read_text,
            lambda: Path(file).write_text("changed"),
            lambda: socket.create_connection(("127.0.0.1", port)),
        ]
        print(*map(attempt, reach), config.get("token"), file=sys.stderr)
    if "progress" in config:
        send(method="tool.progress", params={"message": "for nobody"})
    return {"content": "héllo"}


METHODS = {
    "initialize": initialize,
    "provider.models": lambda params: {"models": [{"id": "m"}]},
    "provider.complete": lambda params: {"content": []},
    "tool.call": call_tool,
    "hook.handle": lambda params: {"action": "continue"},
    "shutdown": lambda params: None,
}

while request := receive():
    method = request["method"]
    if "id" not in request:
        continue
    if method in METHODS and method != config.get("lacks"):
        answer = {"result": config.get(method, METHODS[method](request["params"]))}
    else:
        answer = config.get("unknown", {"error": {"code": -32601, "message": "no such method"}})
    body = json.dumps({"id": request["id"]} | answer, ensure_ascii=False)
    if config.get("framing") == "lines":
        write(f"{body}\n".encode())
    elif config.get("framing") == "characters":
        write(f"Content-Length: {len(body)}\r\n\r\n{body}".encode())
    else:
        send(id=request["id"], **answer)
sys.exit(config.get("exit"))
