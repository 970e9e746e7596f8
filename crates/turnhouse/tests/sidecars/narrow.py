"""A provider with a context window, which refuses what a real one would.

The test puts a list of steps in its data folder as `plan`, and each call takes the next. A request
for a summary takes the next of `summaries` instead, or else gets a short one.
"""

import json
import os
from collections import Counter

from wire import DATA, receive, send

taken = Counter()


class Refused(Exception):
    pass


def orders(name, default):
    return json.loads((DATA / name).read_text()) if (DATA / name).exists() else default


def next_step(name):
    steps = orders(name, [])
    taken[name] += 1
    return steps[taken[name] - 1] if taken[name] <= len(steps) else {"say": f"{name} {taken[name]}"}


def blocks(message, kind):
    content = message["content"]
    return [block for block in content if block["type"] == kind] if type(content) is list else []


def check(params):
    assert params["messages"][0]["role"] == "user"
    open_calls, role = [], None
    for message in params["messages"]:
        assert (message["role"], role) != ("assistant", "assistant")
        assert [block["tool_use_id"] for block in blocks(message, "tool_result")] == open_calls
        open_calls, role = [block["id"] for block in blocks(message, "tool_use")], message["role"]
    assert role == "user"
    shown = json.dumps([params[key] for key in ("system_prompt", "tools", "messages")])
    tokens = int(len(shown) / orders("bytes_a_token", 4))
    if tokens + (params["max_tokens"] or 0) > orders("window", 10**9):
        raise Refused({"kind": "context_overflow"})
    return tokens


def stream(id, params):
    tokens = check(params)
    step = next_step("summaries" if "You summarise" in str(params["system_prompt"]) else "plan")
    for event in step.get("events", []):
        send(method="provider.stream.event", params={"request_id": id} | event)
    if "exit" in step:
        os._exit(7)
    if "fail" in step:
        raise Refused(step["fail"])
    content = step.get("content", [])
    if "say" in step:
        content.append({"type": "text", "text": step["say"]})
    for name, input in step.get("calls", []):
        call_id = f"c{os.getpid()}_{taken['plan']}_{len(content)}"
        content.append({"type": "tool_use", "id": call_id, "name": name, "input": input})
    usage = {"input_tokens": tokens, "output_tokens": 2}
    reply = {"content": content, "usage": step.get("usage", usage)}
    return reply | {"stop_reason": step.get("stop_reason")}


def initialize(id, params):
    def provider(name):
        return {"id": name, "display_name": name, "description": "Tests", "dynamic_models": True}

    providers = [provider("lab"), provider("other")]
    return {"protocol_version": 2, "capabilities": {"providers": providers}}


def models(id, params):
    known = {"id": "m", "capabilities": {"streaming": True, "tool_use": True}}
    return {"models": [known | spec for spec in orders("models", [{}])]}


METHODS = {
    "initialize": initialize,
    "provider.models": models,
    "provider.stream": stream,
    "shutdown": lambda id, params: None,
}

while request := receive():
    if "id" in request:
        id = request["id"]
        try:
            send(id=id, result=METHODS[request["method"]](id, request["params"]))
        except Refused as refused:
            send(id=id, error={"code": -32000, "message": "no", "data": refused.args[0]})
