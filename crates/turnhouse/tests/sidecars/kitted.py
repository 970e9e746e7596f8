"""Uses all of the Python kit. kitted.mjs does the same with the other."""

import asyncio
import json
import subprocess

from turnhouse import Extension, Failure

extension = Extension()
meeting, hanging, tried = asyncio.Barrier(3), asyncio.Event(), set()


def tool(run):
    return extension.tool(run.__name__, {"type": "object"}, parallel=True)(run)


@tool
async def give(call):
    return call.input.get("result")


@tool
async def describe(call):
    seen = [extension.config, str(extension.data_dir), str(call.cwd), call.session_id]
    return json.dumps([*seen, [each["name"] for each in await call.tools()]])


@tool
async def meet(call):
    await meeting.wait()
    return call.input["as"]


@tool
async def hang(call):
    try:
        call.progress("hanging")
        print("hang began")
        hanging.set()
        await asyncio.Event().wait()
    finally:
        print("hang was stopped")


@tool
async def noisy(call):
    print("Content-Length: 99\r\n\r\nfrom print")
    subprocess.run(["sh", "-c", r"cat; printf 'Content-Length: 99\r\n\r\nfrom a child\n'"])
    return "heard"


@tool
async def fail(call):
    match call.input["how"]:
        case "expected":
            raise Failure("no such city")
        case "abrupt":
            raise SystemExit("abruptly")
        case "huge":
            return "x" * (33 << 20)
        case "surrogate":
            return "a\ud83db"
    raise RuntimeError("a bug")


@tool
async def relay(call):
    name, timeout_ms = call.input["name"], call.input.get("timeout_ms")
    calls = [call.invoke(name, input, timeout_ms=timeout_ms) for input in call.input["inputs"]]
    async with asyncio.TaskGroup() as group:
        tasks = list(map(group.create_task, calls))
    return ",".join(task.result()["content"] for task in tasks)


@tool
async def abandon(call):
    child = asyncio.create_task(call.invoke("kit_hang", {}))
    await hanging.wait()
    child.cancel()
    await asyncio.Event().wait()


@tool
async def measure(call):
    text = await call.invoke_by_reference("kit_large", {})
    pages = [page async for page in text.pages()]
    await text.release()
    try:
        await anext(text.pages())
    except Failure:
        return json.dumps([text.size, len("".join(pages)), len(pages) > 1])


@tool
async def large(call):
    return "é" * 1_000_000


for number in range(70):
    extension.tool("Fills the list", {"type": "object"}, name=f"spare{number}")(give)


@extension.hook("before_tool_call")
async def rewrite(event):
    if event["tool_input"].get("result") == "crash":
        raise RuntimeError("a bug")
    if event["tool_input"].get("result") == "before":
        return {"action": "modify", "input": {"result": "after"}}


@extension.provider("Follows the prompt", ["m", {"id": "whole"}])
async def lab(request):
    if len(request["messages"]) > 1:
        yield json.dumps(request["messages"][-1]["content"])
        return
    content = request["messages"][0]["content"]
    plan = json.loads(content if isinstance(content, str) else content[0]["text"])
    if "kind" in plan and plan["kind"] not in tried:
        tried.add(plan["kind"])
        raise Failure("not now", kind=plan["kind"], retry_after_ms=1234)
    try:
        for piece in plan["pieces"]:
            yield piece
        while plan.get("endless"):
            yield {"type": "working"}
    finally:
        print("the reply was closed")


async def listed(request):
    return ["found"]


extension.provider("Lists its models", listed, id="shelf")(lab)


@extension.command("note")
async def note(command):
    await extension.remember(command.args[0], tags=["t"])
    command.table(["note"], [[each["content"]] for each in await extension.recall(tag_prefix="t")])
    last = await extension.get_config("last")
    await extension.set_config("last", command.args[0])
    return f"after {last or 'none'}"


@tool
async def inquire(call):
    return json.dumps(await call.ask("Sure?"))


extension.serve()
