"""Answering what a turn asks of the application: its tools' calls, and approvals."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from functools import partial
from typing import Any, NotRequired, TypeAlias, TypedDict

from . import api
from ._daemon import Daemon
from ._errors import DaemonUnavailable, Disconnected, RpcError
from ._feed import Feed
from ._kit import Failure, Json
from ._tools import Tool, invoke

log = logging.getLogger("turnhouse")


class Answer(TypedDict):
    """An approval's answer in full. `content` is what the user filled in for a `question`."""

    decision: api.Decision
    reason: NotRequired[str]
    rules: NotRequired[list[str]]
    content: NotRequired[Json]


_Verdict: TypeAlias = bool | api.Decision | Answer
OnApproval: TypeAlias = Callable[[api.ApprovalRequestedEvent], _Verdict | Awaitable[_Verdict]]


@dataclass(frozen=True)
class Handlers:
    tools: dict[str, Tool]
    on_approval: OnApproval | None


class Responder:
    """Runs a handler once for each request of one turn, and stops it if the request ends first.

    Its feed begins at `NOW`, and never replays the log. So the daemon sends it only the requests
    that still wait, and one that ended while the connection was down is not run.
    """

    def __init__(self, daemon: Daemon, handlers: Handlers, turn_id: str) -> None:
        self._daemon = daemon
        self._handlers = handlers
        self._turn_id = turn_id
        # Finished ones stay, since a request may be sent again while its answer is on its way.
        self._requests: dict[tuple[str, str], asyncio.Task[None]] = {}

    async def serve(self, feed: Feed) -> None:
        tools = self._handlers.tools
        try:
            async for event in feed:
                match event:
                    case _ if event.get("turn_id") != self._turn_id:
                        pass
                    case {"type": "tool_requested", "call_id": id, "name": name} if name in tools:
                        self._begin(("tool", id), self._run_tool, event)
                    case {"type": "approval_requested", "approval_id": id}:
                        self._begin(("approval", id), self._decide, event)
                    case {"type": "turn_finished"}:
                        return
                    case _:
                        self.notice_ending(event)
        finally:
            for task in self._requests.values():
                task.cancel()

    def notice_ending(self, event: Any) -> None:
        """Stops the handler of the request that this event ends, if there is one."""
        match event:
            case {"type": "tool_finished", "call_id": id}:
                key = "tool", id
            case {"type": "tool_progress", "nested": {"phase": "failed", "call_id": id}}:
                key = "tool", id
            case {"type": "approval_answered", "approval_id": id}:
                key = "approval", id
            case _:
                return
        if task := self._requests.get(key):
            task.cancel()

    def refuse_if_unknown(self, request: api.ToolRequestedEvent) -> None:
        """Fails a call that has no function here, rather than let it wait for its timeout."""
        if request["name"] not in self._handlers.tools:
            self._begin(("tool", request["call_id"]), self._run_tool, request)

    def _begin(
        self, key: tuple[str, str], handle: Callable[[Any], Coroutine[Any, Any, None]], event: Any
    ) -> None:
        if key not in self._requests:
            self._requests[key] = self._daemon.spawn(handle(event))

    async def _run_tool(self, request: api.ToolRequestedEvent) -> None:
        ids = {"session_id": request["session_id"], "call_id": request["call_id"]}
        try:
            if not (tool := self._handlers.tools.get(request["name"])):
                raise LookupError("the session was resumed without this tool's function")
            await self._send("tool.result", {**ids, "content": await tool._run(request["input"])})
            return
        except Failure as failure:
            why = str(failure)
        except Exception as error:
            log.exception("the tool `%s` failed", request["name"])
            why = f"{type(error).__name__}: {error}"
        await self._send("tool.result", {**ids, "content": why, "is_error": True})

    async def _decide(self, request: api.ApprovalRequestedEvent) -> None:
        if not self._handlers.on_approval:
            return
        id = {"approval_id": request["approval_id"]}
        try:
            answer = _in_full(await invoke(partial(self._handlers.on_approval, request)))
            await self._send("approval.answer", answer | id)
        except Exception:
            log.exception("`on_approval` failed, so the call of `%s` is denied", request["name"])
            await self._send("approval.answer", {"decision": "deny"} | id)

    async def _send(self, method: str, params: Json) -> None:
        # If the daemon cannot be reached, whoever waits for the turn is told.
        with contextlib.suppress(DaemonUnavailable, Disconnected):
            try:
                await self._daemon.insist(method, params)
            except RpcError as error:
                # The request has ended, or this answer arrived before the connection was lost.
                if error.data.get("code") != "not_found":
                    raise


def _in_full(verdict: object) -> Json:
    match verdict:
        case bool():
            return {"decision": "allow" if verdict else "deny"}
        case str():
            return {"decision": verdict}
        case dict():
            return verdict
    raise TypeError(f"an answer is a bool, a decision or an `Answer`, and not {verdict!r}")
