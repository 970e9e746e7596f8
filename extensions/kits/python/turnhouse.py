"""Write a Turnhouse extension in Python 3.11 or later. Keep this file beside your program.

Register tools, hooks, providers and commands on an `Extension`, then call `serve`. Each request is
an asyncio task, which is canceled when the request is. Hand blocking work to `asyncio.to_thread`.
"""

import asyncio
import contextlib
import inspect
import itertools
import json
import os
import sys
import threading
import traceback
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any, BinaryIO, Literal, NotRequired, TypeAlias, TypedDict, TypeVar, Unpack, cast

__all__ = [
    "Command",
    "Extension",
    "Failure",
    "HookAction",
    "HookEvent",
    "Json",
    "ProviderRequest",
    "Reference",
    "Reply",
    "ToolCall",
    "ToolResult",
]

Json: TypeAlias = dict[str, Any]

# What a provider yields: text; a block; a `progress` or `working` event; or, with no `type`, the
# reply's `usage` and `stop_reason`.
Reply: TypeAlias = AsyncGenerator[str | Json, None]


class ToolResult(TypedDict):
    content: str | list[Json]
    is_error: NotRequired[bool]
    display: NotRequired[Any]
    terminate: NotRequired[bool]
    attach: NotRequired[list[str]]
    usage: NotRequired[dict[str, int]]


class HookEvent(TypedDict):
    """A field that this kind of event does not use is None."""

    kind: str
    session_id: str | None
    tool_name: str | None
    tool_runtime_name: str | None
    tool_input: Any
    tool_output: str | None
    message: str | None
    transcript: list[Json] | None
    data: Any
    cwd: str | None
    is_error: bool | None


class HookAction(TypedDict):
    action: Literal["continue", "block", "confirm", "modify", "replace", "inject", "notify"]
    reason: NotRequired[str]
    message: NotRequired[str]
    input: NotRequired[Json]
    output: NotRequired[str]
    content: NotRequired[str]


class ProviderRequest(TypedDict):
    provider_id: str
    model_id: str
    model: str
    messages: list[Json]
    system_prompt: str | None
    tools: list[Json]
    temperature: float | None
    max_tokens: int | None
    thinking_budget: int
    effort: NotRequired[str]
    output_schema: NotRequired[Json]
    endpoint: NotRequired[Json]


class _ToolOptions(TypedDict, total=False):
    name: str
    read_only: bool
    idempotent: bool
    parallel: bool
    resource: str
    timeout_ms: int


class _Query(TypedDict, total=False):
    content_contains: str
    tag_prefix: str
    since_ms: int
    until_ms: int
    limit: int


_ErrorKind: TypeAlias = Literal[
    "rate_limited",
    "overloaded",
    "unavailable",
    "context_overflow",
    "stale_thinking",
    "auth",
    "invalid_request",
]
_HookKind: TypeAlias = Literal[
    "before_tool_call",
    "after_tool_call",
    "before_message",
    "on_message_complete",
    "on_compaction",
    "on_session_start",
    "on_session_end",
    "before_request",
]
_Tool: TypeAlias = Callable[["ToolCall"], Awaitable[str | ToolResult]]
_Hook: TypeAlias = Callable[[HookEvent], Awaitable[HookAction | None]]
_Provider: TypeAlias = Callable[[ProviderRequest], Reply]
_Models: TypeAlias = Sequence[str | Json]
_Command: TypeAlias = Callable[["Command"], Awaitable[str | None]]
_C = TypeVar("_C", bound=_Command)
_T = TypeVar("_T", bound=_Tool)
_H = TypeVar("_H", bound=_Hook)
_P = TypeVar("_P", bound=_Provider)

# JSON-RPC error codes.
_FAILED = -32000
_NO_SUCH_METHOD = -32601
_CANCELED = -32800
# How many seconds leftover threads have to end, once the host has closed stdin.
_EXIT_TIMEOUT = 0.3
# The host runs this many at once, and refuses a start when too many are waiting.
_NESTED_AT_ONCE = 8


class Failure(Exception):
    """A failure that you expect. `kind` tells the host whether to try again."""

    def __init__(
        self, message: str, *, kind: _ErrorKind | None = None, retry_after_ms: int | None = None
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.retry_after_ms = retry_after_ms


class ToolCall:
    """A call of your tool. All but `progress` and `ask` need the permission `tools.invoke`."""

    def __init__(self, host: "_Host", request_id: int, params: Json) -> None:
        self.input: Json = params["input"]
        self.call_id: str = params["call_id"]
        self.session_id: str = params["session_id"]
        self.cwd = Path(params["cwd"])
        self.caller: Json = params["caller"]
        self._host = host
        self._request_id = request_id
        self._slots = asyncio.Semaphore(_NESTED_AT_ONCE)

    def progress(self, message: str) -> None:
        """Tells the user how the call is getting on."""
        self._host.notify("tool.progress", {"request_id": self._request_id, "message": message})

    async def ask(self, message: str, schema: Json | None = None) -> Json | None:
        """Has the user fill in a flat object, or only agree. None if they do not."""
        answer = await self._ask("user.ask", message=message, schema=schema)
        return dict(answer.get("content", {})) if answer["action"] == "accept" else None

    async def tools(self) -> list[Json]:
        """The tools that this call may invoke."""
        page = await self._ask("tools.list")
        tools: list[Json] = page["tools"]
        while page.get("next") is not None:
            page = await self._ask("tools.list", after=page["next"])
            tools += page["tools"]
        return tools

    async def invoke(self, name: str, input: Json, *, timeout_ms: int | None = None) -> ToolResult:
        """Calls another tool. Raises `Failure` if that fails or is denied."""
        _, result = await self._run(name=name, input=input, timeout_ms=timeout_ms)
        return cast(ToolResult, result)

    async def invoke_by_reference(
        self, name: str, input: Json, *, timeout_ms: int | None = None
    ) -> "Reference":
        """As `invoke`, but the result stays in the host, so it may be large."""
        handle, result = await self._run(
            name=name, input=input, timeout_ms=timeout_ms, by_reference=True
        )
        return Reference(self, handle, result["reference_bytes"])

    async def _run(self, **params: Any) -> tuple[str, Json]:
        """Runs one nested call to its end, and gives its handle and its result."""
        async with self._slots:
            starting = self._ask("tools.start", **params)
            try:
                # Shielded, since only the handle can stop a call that was canceled as it started.
                handle = (await asyncio.shield(starting))["handle"]
                result = await self._ask("tools.wait", handle=handle)
            finally:
                with contextlib.suppress(Failure):
                    await self._ask("tools.dispose", handle=(await starting)["handle"])
        if result.get("is_error"):
            raise Failure(_text_of(result["content"]))
        return handle, result

    def _ask(self, method: str, **params: Any) -> asyncio.Future[Json]:
        return self._host.ask(method, {"request_id": self._request_id, **params})


class Reference:
    """A result that the host holds until your call ends. `handle` can go in a result's `attach`."""

    def __init__(self, call: ToolCall, handle: str, size: int) -> None:
        self._call = call
        self.handle = handle
        self.size = size

    async def pages(self) -> AsyncIterator[str]:
        """Its text, a piece at a time."""
        offset: int | None = 0
        while offset is not None:
            page = await self._call._ask("tools.read_result", handle=self.handle, offset=offset)
            yield page["text"]
            offset = page.get("next")

    async def release(self) -> None:
        """Frees it early, to make room for others."""
        await self._call._ask("tools.release_result", handle=self.handle)


class Command:
    """A run of one of your commands, by `ext invoke` or as a slash command."""

    def __init__(self, host: "_Host", params: Json) -> None:
        self.args: list[str] = params["args"]
        self._host = host
        self._request_id = params["request_id"]

    def print(self, text: str) -> None:
        self._show({"kind": "text", "content": text})

    def table(self, headers: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
        cells = [[str(cell) for cell in row] for row in rows]
        self._show({"kind": "table", "headers": list(headers), "rows": cells})

    def _show(self, event: Json) -> None:
        self._host.notify("command.output", {"request_id": self._request_id, "event": event})


class Extension:
    """The tools, hooks, providers and commands of one program.

    The host sets `config` and `data_dir` before any handler runs.
    """

    config: Json
    data_dir: Path
    _id: str
    _host: "_Host"

    def __init__(self, *, max_concurrency: int = 256, instructions: str | None = None) -> None:
        """`instructions` join the system prompt while one of the tools is on offer."""
        self._instructions = instructions
        self._max_concurrency = max_concurrency
        self._declared: dict[str, list[Any]] = {"tools": [], "providers": [], "handled_hooks": []}
        self._handlers: dict[tuple[str, str], Callable[[Any], Any]] = {}

    def tool(
        self, description: str, input_schema: Json, **options: Unpack[_ToolOptions]
    ) -> Callable[[_T], _T]:
        """Offers a tool, which has the function's name unless `name` gives another."""

        def register(run: _T) -> _T:
            name = options.get("name", run.__name__)
            self._register("tool", name, run)
            spec = {"name": name, "description": description, "input_schema": input_schema}
            self._declared["tools"].append({**spec, **options})
            return run

        return register

    def hook(self, kind: _HookKind) -> Callable[[_H], _H]:
        """Handles the events of a kind that the manifest's `hooks` lists. None means continue."""

        def register(handle: _H) -> _H:
            self._register("hook", kind, handle)
            self._declared["handled_hooks"].append(kind)
            return handle

        return register

    def provider(
        self,
        description: str,
        models: _Models | Callable[[Json], Awaitable[_Models]],
        *,
        id: str | None = None,
    ) -> Callable[[_P], _P]:
        """Offers models. One that is given only by its id streams and takes tools.

        If they are not known beforehand, `models` is an `async` function that lists them.
        """

        def register(reply: _P) -> _P:
            name = id or reply.__name__
            self._register("provider", name, reply)
            spec: Json = {"id": name, "display_name": name, "description": description}
            if callable(models):
                self._register("list of models", name, models)
                spec |= {"models": [], "dynamic_models": True}
            else:
                spec["models"] = list(map(_model, models))
            self._declared["providers"].append(spec)
            return reply

        return register

    def command(self, name: str) -> Callable[[_C], _C]:
        """Handles a command that the manifest's `commands` lists. What it returns is printed."""

        def register(run: _C) -> _C:
            self._register("command", name, run)
            return run

        return register

    async def remember(self, content: str, *, tags: Sequence[str] = (), meta: Any = None) -> None:
        """Keeps a note. It needs the permission `memory.write`."""
        note = {"namespace": self._id, "content": content, "tags": list(tags), "meta": meta}
        await self._host.ask("memory.append", note)

    async def recall(self, **query: Unpack[_Query]) -> list[Json]:
        """The notes that match, newest first. It needs the permission `memory.read`."""
        found = await self._host.ask("memory.query", {"namespace": self._id, **query})
        return list(found["records"])

    async def get_config(self, key: str) -> str | None:
        """What `set_config` has saved, or else what the file `config` in its folder has."""
        value: str | None = (await self._host.ask("config.get", {"key": key}))["value"]
        return value

    async def set_config(self, key: str, value: str) -> None:
        """Saves one line. It needs the permission `config.write`."""
        await self._host.ask("config.set", {"key": key, "value": value})

    def serve(self) -> None:
        """Answers the host until it closes stdin. From here on, stdout leads to the log."""
        asyncio.run(_Host(*_take_stdio(), self._answer).serve())

    def _register(self, role: str, name: str, handler: Callable[[Any], Any]) -> None:
        if (role, name) in self._handlers:
            raise ValueError(f"the {role} `{name}` is registered twice; keep one")
        if not (inspect.iscoroutinefunction(handler) or inspect.isasyncgenfunction(handler)):
            raise TypeError(f"the {role} `{name}` would hold up every request; use `async def`")
        self._handlers[role, name] = handler

    def _handler(self, role: str, name: str) -> Callable[[Any], Any]:
        if (role, name) not in self._handlers:
            raise Failure(f"this extension has no {role} `{name}`; add one")
        return self._handlers[role, name]

    async def _answer(self, host: "_Host", id: int, method: str, params: Any) -> Any:
        match method:
            case "initialize":
                self.config = params["config"]
                self.data_dir = Path(params["data_dir"])
                self._id, self._host = params["plugin_id"], host
                host.max_frame_bytes = params["host"]["max_frame_bytes"]
                return {
                    "protocol_version": 2,
                    "max_concurrency": self._max_concurrency,
                    "capabilities": {**self._declared, "instructions": self._instructions},
                }
            case "tool.call":
                run = self._handler("tool", params["name"])
                return await _result_of(run(ToolCall(host, id, params)))
            case "hook.handle":
                return await self._handler("hook", params["kind"])(params) or {"action": "continue"}
            case "provider.stream" | "provider.complete":

                def show(event: Json) -> None:
                    if method == "provider.stream":
                        host.notify("provider.stream.event", {**event, "request_id": id})

                reply = self._handler("provider", params["provider_id"])
                return await _collect(reply(params), show)
            case "provider.models":
                models = await self._handler("list of models", params["provider_id"])(params)
                return {"models": list(map(_model, models))}
            case "command.invoke":
                command = Command(host, params)
                if (text := await self._handler("command", params["command"])(command)) is not None:
                    command.print(text)
                return None
            case "shutdown":
                return {}
            case _:
                raise _NoSuchMethod(f"this extension does not answer `{method}`")


class _NoSuchMethod(Failure):
    pass


def _model(model: str | Json) -> Json:
    if isinstance(model, str):
        return {"id": model, "capabilities": {"streaming": True, "tool_use": True}}
    return model


def _text_of(content: str | list[Json]) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(block["text"] for block in content if block["type"] == "text")


def _unwrapped(error: BaseException) -> BaseException:
    """A `TaskGroup` wraps what its tasks raise. The first is what stopped the others."""
    return _unwrapped(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


async def _result_of(running: Awaitable[object]) -> object:
    """A tool's result. A `Failure` with no kind becomes an error result, for the model to read."""
    try:
        result = await running
    except Exception as error:
        failure = _unwrapped(error)
        if not isinstance(failure, Failure) or failure.kind:
            raise
        return {"content": str(failure), "is_error": True}
    if isinstance(result, str):
        return {"content": result}
    if isinstance(result, dict) and "content" in result:
        return result
    raise TypeError("a tool must return a string, or a result with `content`")


async def _collect(pieces: Reply, show: Callable[[Json], None]) -> Json:
    """Shows each piece as it comes, and joins them into the reply that is stored."""
    content: list[Json] = []
    reply: Json = {"content": content}
    async with contextlib.aclosing(pieces):
        async for each in pieces:
            piece = {"type": "text", "text": each} if isinstance(each, str) else each
            match kind := piece.get("type"):
                case None:
                    reply |= piece
                case "progress" | "working":
                    show({"delta": "", **piece})
                case "text" | "thinking":
                    show({"type": kind, "delta": piece[kind]})
                    # A signature covers its block, so nothing more may join that.
                    if not content or content[-1]["type"] != kind or content[-1].get("signature"):
                        content.append({kind: ""})
                    content[-1] |= {**piece, kind: content[-1][kind] + piece[kind]}
                case _:
                    content.append(piece)
            # Lets a cancel through, even if the provider never waits.
            await asyncio.sleep(0)
    return reply


def _take_stdio() -> tuple[BinaryIO, BinaryIO]:
    """Moves the host's pipes to where no `print`, `input` or child process can reach them."""
    incoming = os.fdopen(os.dup(0), "rb")
    outgoing = os.fdopen(os.dup(1), "wb")
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    sys.stdout.flush()
    sys.stdout = sys.stderr
    return incoming, outgoing


def _read_message(incoming: BinaryIO) -> Json | None:
    """The next frame, or None at the end of the stream."""
    length = 0
    while line := incoming.readline().strip():
        name, _, value = line.partition(b":")
        if name.lower() == b"content-length":
            length = int(value)
    body = incoming.read(length)
    return json.loads(body) if body and len(body) == length else None


def _error_of(error: BaseException) -> Json:
    """An exception as a JSON-RPC error. An unexpected one is also logged."""
    if isinstance(error, asyncio.CancelledError):
        return {"code": _CANCELED, "message": "canceled"}
    if not isinstance(error, Failure):
        traceback.print_exception(error)
        return {"code": _FAILED, "message": f"{type(error).__name__}: {error}"}
    code = _NO_SUCH_METHOD if isinstance(error, _NoSuchMethod) else _FAILED
    data = {"kind": error.kind, "retry_after_ms": error.retry_after_ms} if error.kind else None
    return {"code": code, "message": str(error), "data": data}


class _Host:
    """The JSON-RPC link to the host. Each request gets one answer, whatever its handler does."""

    def __init__(
        self,
        incoming: BinaryIO,
        outgoing: BinaryIO,
        answer: Callable[["_Host", int, str, Any], Any],
    ) -> None:
        self.max_frame_bytes = sys.maxsize
        self._incoming = incoming
        self._outgoing = outgoing
        self._answer = answer
        self._sending = threading.Lock()
        self._ids = itertools.count(1)
        self._asked: dict[int, asyncio.Future[Json]] = {}
        self._running: dict[int, asyncio.Task[Any]] = {}

    async def serve(self) -> None:
        """Runs each request as a task, until the host closes stdin."""
        loop = asyncio.get_running_loop()
        closed = asyncio.Event()

        def read() -> None:
            try:
                while message := _read_message(self._incoming):
                    loop.call_soon_threadsafe(self._receive, message)
            finally:
                loop.call_soon_threadsafe(closed.set)

        threading.Thread(target=read, daemon=True).start()
        await closed.wait()
        for task in self._running.values():
            task.cancel()
        await asyncio.gather(*self._running.values(), return_exceptions=True)
        # Python would wait for a thread that a canceled request left behind.
        stuck = threading.Timer(_EXIT_TIMEOUT, os._exit, [0])
        stuck.daemon = True
        stuck.start()

    def notify(self, method: str, params: Json) -> None:
        self._send({"method": method, "params": params})

    def ask(self, method: str, params: Json) -> asyncio.Future[Json]:
        id = next(self._ids)
        self._send({"id": id, "method": method, "params": params})
        self._asked[id] = asyncio.get_running_loop().create_future()
        return self._asked[id]

    def _receive(self, message: Json) -> None:
        match message:
            case {"id": id, "method": method}:
                task = asyncio.create_task(self._run(id, method, message.get("params")))
                self._running[id] = task
                # A callback runs even for a task that is canceled before its first step.
                task.add_done_callback(lambda _: self._respond(id))
            case {"method": "$/cancelRequest", "params": {"id": id}} if id in self._running:
                self._running[id].cancel()
            case {"id": id} if (asked := self._asked.pop(id, None)) and not asked.done():
                if "error" in message:
                    asked.set_exception(Failure(message["error"]["message"]))
                else:
                    asked.set_result(message["result"])

    async def _run(self, id: int, method: str, params: Any) -> Any:
        try:
            return await self._answer(self, id, method, params)
        except SystemExit as exit:
            # As argparse does. It would end every other request too.
            raise RuntimeError(f"the handler tried to exit with {exit.code}") from exit

    def _respond(self, id: int) -> None:
        try:
            self._send({"id": id, "result": self._running.pop(id).result()})
        except (Exception, asyncio.CancelledError) as error:
            self._send({"id": id, "error": _error_of(_unwrapped(error))})

    def _send(self, message: Json) -> None:
        text = json.dumps({"jsonrpc": "2.0", **message}, ensure_ascii=False, allow_nan=False)
        # The host refuses half a surrogate pair, which an odd file name can hold.
        body = text.encode(errors="replace")
        if len(body) > self.max_frame_bytes:
            raise Failure(f"a message may have {self.max_frame_bytes} bytes; send less")
        with self._sending:
            self._outgoing.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
            self._outgoing.flush()
