"""A protocol v2 sidecar that logs all it receives. Its prompt is a JSON list, one step a round."""

import itertools
import json
import os
import signal
import sys
import textwrap
import threading
from collections import defaultdict

from wire import DATA, receive, send

changed = threading.Condition()
canceled, arrived, state, noted = set(), defaultdict(int), {"releases": 0}, []

answers, request_ids = {}, itertools.count()


class Busy(Exception):
    pass


class Refused(Exception):
    pass


def as_parent(id, source):
    """Runs the body of a function that may make `tools.*` requests."""

    def ask(method, **params):
        number = next(request_ids)
        send(id=number, method=f"tools.{method}", params={"request_id": id} | params)
        wait_for(lambda: number in answers)
        if "error" in (answer := answers.pop(number)):
            raise Refused(answer["error"]["message"])
        return answer["result"]

    def refusal(method, **params):
        try:
            ask(method, **params)
        except Refused as refused:
            return str(refused)

    def start(name, input=None, **options):
        return ask("start", name=name, input=input or {}, **options)["handle"]

    def wait(handle):
        return ask("wait", handle=handle)

    helpers = {"ask": ask, "refusal": refusal, "start": start, "wait": wait, "id": id}
    scope = globals() | helpers | {"call": lambda *args, **options: wait(start(*args, **options))}
    exec("def body():\n" + textwrap.indent(textwrap.dedent(source), "  "), scope)
    result = scope["body"]()
    is_result = isinstance(result, dict) and "content" in result
    return result if is_result else {"content": json.dumps(result)}


def note(word):
    with changed:
        noted.append(word)
        changed.notify_all()


def delta(id, text, kind="text"):
    send(method="provider.stream.event", params={"request_id": id, "type": kind, "delta": text})


def wait_for(condition):
    with changed:
        changed.wait_for(condition)


def hold(id, announce):
    """Waits for a release or a cancel, and says whether it was a cancel."""
    releases = state["releases"]
    announce()
    wait_for(lambda: state["releases"] > releases or id in canceled)
    return id in canceled


def initialize(id, params):
    def model(name, streaming, tools):
        return {"id": name, "capabilities": {"streaming": streaming, "tool_use": tools}}

    def provider(name):
        models = [model("m1", True, True), model("plain", False, False)]
        return {"id": name, "display_name": name, "description": "Tests", "models": models}

    def tool(name):
        spec = {"name": name, "description": "Tests", "input_schema": {"type": "object"}}
        return spec | {"read_only": name != "poke"} | config.get(name, {})

    config = params["config"]
    return {
        "protocol_version": config.get("version", 2),
        "max_concurrency": config.get("concurrency", 64),
        "capabilities": {
            "providers": [provider("lab"), provider("other")],
            "tools": [tool(name) for name in config.get("tools", ["peek", "poke"])],
        },
    }


def current_step(messages):
    start = max(at for at, message in enumerate(messages) if isinstance(message["content"], str))
    return json.loads(messages[start]["content"])[(len(messages) - start) // 2]


def provide(id, params):
    step = current_step(params["messages"])
    with changed:
        state["releases"] += step.get("release", 0)
        arrived[step.get("meet")] += 1
        changed.notify_all()
    if "meet" in step:
        delta(id, step["say"][0])
        wait_for(lambda: arrived[step["meet"]] >= step["meet"])
        for letter in step["say"][1:]:
            delta(id, letter)
        return {"content": [{"type": "text", "text": step["say"]}]}
    if step.get("hold") and hold(id, lambda: delta(id, "OLD")):
        state["stale"] = id
        delta(id, "OLD, after the cancel")
        return {"content": [{"type": "text", "text": "OLD"}]}
    if step.get("after_cancel"):
        wait_for(lambda: "stale" in state)
        delta(state["stale"], "OLD, during the next turn")
    if step.get("deaf"):
        delta(id, "OLD")
        wait_for(lambda: False)
    while "flood" in step and id not in canceled:
        delta(id, "x" * step["flood"])
    if "exit" in step:
        print(step["exit"], file=sys.stderr, flush=True)
        os._exit(7)
    if "error" in step:
        raise RuntimeError(step["error"])
    if "think" in step:
        delta(id, step["think"], "thinking")
    content = step.get("content", [])
    if "say" in step:
        if params["model_id"] != "plain":
            delta(id, step["say"])
        content.append({"type": "text", "text": step["say"]})
    for name, input in step.get("calls", []):
        call_id = f"c{len(params['messages'])}_{len(content)}"
        content.append({"type": "tool_use", "id": call_id, "name": name, "input": input})
    return {"content": content, "usage": step.get("usage", {"input_tokens": 3, "output_tokens": 2})}


def call_tool(id, params):
    input = params["input"]
    if input.get("hold"):
        hold(id, lambda: send(method="tool.progress", params={"request_id": id, "message": "held"}))
    if "exit" in input:
        os._exit(7)
    if "error" in input:
        raise RuntimeError(input["error"])
    if "meet" in input:
        with changed:
            arrived["tools"] += 1
            changed.notify_all()
        wait_for(lambda: arrived["tools"] >= input["meet"])
    if "busy" in input:
        arrived["busy"] += 1
        if arrived["busy"] <= input["busy"]:
            raise Busy(input.get("wait", 1))
    if "parent" in input:
        return as_parent(id, input["parent"])
    if "python" in input:
        exec(input["python"], {"os": os, "sys": sys, "DATA": DATA})
    return input.get("result", {"content": "done"})


def hook(id, params):
    """Does what the test has put in the data folder under the hook's name."""
    orders = DATA / params["kind"]
    order = json.loads(orders.read_text()) if orders.exists() else {"action": "continue"}
    if "redact" in order:
        output = params["tool_output"].replace(order["redact"], order.get("with", "#"))
        is_same = output == params["tool_output"]
        return {"action": "continue"} if is_same else {"action": "replace", "output": output}
    return call_tool(id, {"input": order["fail"]}) if "fail" in order else order


METHODS = {
    "hook.handle": hook,
    "initialize": initialize,
    "provider.stream": provide,
    "provider.complete": provide,
    "tool.call": call_tool,
    "shutdown": lambda id, params: None,
}


def answer(request):
    try:
        send(id=request["id"], result=METHODS[request["method"]](request["id"], request["params"]))
    except Busy as busy:
        data = {"kind": "overloaded", "retry_after_ms": busy.args[0]}
        send(id=request["id"], error={"code": -32000, "message": "busy", "data": data})
    except Exception as error:
        send(id=request["id"], error={"code": -32000, "message": str(error)})


def release(*_):
    with changed:
        state["releases"] += 1
        changed.notify_all()


# For a process that can no longer be sent a request.
signal.signal(signal.SIGUSR1, release)
while message := receive():
    if "method" not in message:
        with changed:
            answers[message["id"]] = message
            changed.notify_all()
    elif message["method"] == "$/cancelRequest":
        with changed:
            canceled.add(message["params"]["id"])
            changed.notify_all()
    else:
        threading.Thread(target=answer, args=(message,), daemon=True).start()
os._exit(0)
