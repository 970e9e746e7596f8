"""The sidecar of a round. It logs each request before it acts, and follows the prompt's plan."""

import asyncio
import json
import os
import time

from turnhouse import Extension, Json, ProviderRequest, Reply, ToolCall

INPUT = {"type": "object"}

extension = Extension()


def log(**record: object) -> None:
    # One write to a file of our own, so that a kill can tear only that file's last line.
    with (extension.data_dir / f"{os.getpid()}.{started}.log").open("ab", buffering=0) as file:
        file.write(json.dumps({"at": time.time(), **record}).encode() + b"\n")


def blocks(message: Json) -> list[Json]:
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def current_plan(messages: list[Json]) -> tuple[Json, int]:
    """The latest plan, and how many replies it has had."""
    replies = 0
    for message in reversed(messages):
        replies += message["role"] == "assistant"
        for block in reversed(blocks(message)):
            if block.get("text", "").startswith('{"tag"'):
                return json.loads(block["text"]), replies
    raise LookupError("the history holds no plan")


def outline(message: Json) -> Json:
    kept = ("type", "id", "tool_use_id")
    content = [{key: block[key] for key in kept if key in block} for block in blocks(message)]
    return {"role": message["role"], "content": content}


@extension.provider("Follows the plan in the prompt", ["plan"])
async def lab(request: ProviderRequest) -> Reply:
    plan, replies = current_plan(request["messages"])
    log(kind="provider", tag=plan["tag"], history=list(map(outline, request["messages"])))
    if replies < len(plan["rounds"]):
        for number, (name, input) in enumerate(plan["rounds"][replies]):
            id = f"c{plan['tag']}_{replies}_{number}"
            yield {"type": "tool_use", "id": id, "name": name, "input": input}
        return
    for _ in range(plan["deltas"]):
        yield f"{plan['tag']} "
        await asyncio.sleep(0.003)


async def work(call: ToolCall, repeatable: bool) -> str:
    ids = {"session_id": call.session_id, "call_id": call.call_id}
    log(kind="tool", mark=call.input["mark"], repeatable=repeatable, **ids)
    call.progress("working")
    await asyncio.sleep(call.input["ms"] / 1000)
    return str(call.input["mark"])


@extension.tool("May run again", INPUT, idempotent=True, parallel=True)
async def again(call: ToolCall) -> str:
    return await work(call, repeatable=True)


@extension.tool("Must not run twice", INPUT, parallel=True)
async def once(call: ToolCall) -> str:
    return await work(call, repeatable=False)


@extension.tool("Calls other tools, and must not run twice", INPUT)
async def nest(call: ToolCall) -> str:
    mark = await work(call, repeatable=False)
    await asyncio.gather(*(call.invoke(name, input) for name, input in call.input["calls"]))
    return mark


started = time.time_ns()
extension.serve()
