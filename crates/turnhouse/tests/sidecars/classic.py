"""A protocol v1 extension as they are written for Synaps: one request at a time, no request ids."""

import json

from wire import DATA, receive, send, told, wait_until_told


def ask_host(method, params):
    send(id="mine", method=method, params=params)
    while (message := receive()).get("id") != "mine":
        pass
    return message.get("result") or message["error"]


def event(params):
    send(method="provider.stream.event", params=params)


def initialize(params):
    assert "error" not in ask_host("config.get", {"key": "early"})
    send(method="widget.upsert", params={"id": "clock", "lines": ["12:00"]})

    def model(id, streaming, tool_use):
        return {"id": id, "capabilities": {"streaming": streaming, "tool_use": tool_use}}

    models = [model("stream", True, False), model("both", True, True)]
    provider = {"id": "lab", "display_name": "Lab", "description": "Lab", "models": models}
    provider["config_schema"] = {"required": ["region"] if told("needs_region") else []}
    tool = {"name": "lookup", "description": "Find", "input_schema": {"type": "object"}}
    return {"protocol_version": 1, "capabilities": {"tools": [tool], "providers": [provider]}}


def stream(params):
    word = params["messages"][-1]["content"]
    event({"type": "text", "delta": word})
    if word.startswith("hold"):
        wait_until_told("go")
    event({"event": {"type": "text", "text": word}})
    event({"type": "thinking", "delta": "hm"})
    event({"type": "usage", "input_tokens": 1})
    event({"type": "done"})
    return {"content": [{"type": "text", "text": word * 2}], "usage": {"output_tokens": 2}}


def complete(params):
    if len(params["messages"]) == 1:
        return {"content": [{"type": "tool_use", "id": "t1", "name": "old:lookup"}]}
    return {"content": [{"type": "text", "text": params["messages"][-1]["content"][0]["content"]}]}


def call_tool(params):
    input = params["input"]
    return ask_host(*input["ask"]) if "ask" in input else input.get("result", "a bolt")


def command(params):
    def output(request_id=params["request_id"], **fields):
        send(method="command.output", params={"request_id": request_id, **fields})

    if params["command"] != "sync":
        raise LookupError("no such command")
    send(method="task.start", params={"id": "t", "label": "Syncing"})
    output(event={"kind": "text", "content": " ".join(params["args"])})
    output(kind="table", headers=["part", "n"], rows=[["bolt", "3"]])
    output("another", kind="text", content="not ours")
    output(kind="done")
    return {"synced": 3}


def hook(params):
    if told("modify"):
        return {"action": "modify", "input": json.loads((DATA / "modify").read_text())}
    return {"action": "inject", "content": "from " + params["kind"]}


METHODS = {
    "initialize": initialize,
    "provider.stream": stream,
    "provider.complete": complete,
    "tool.call": call_tool,
    "command.invoke": command,
    "hook.handle": hook,
}

while (request := receive()) and request["method"] != "shutdown":
    try:
        send(id=request["id"], result=METHODS[request["method"]](request["params"]))
    except LookupError as error:
        send(id=request["id"], error={"message": str(error)})
