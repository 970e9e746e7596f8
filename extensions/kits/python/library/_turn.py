"""One turn, from its acceptance to its result."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, cast

from . import api
from ._daemon import Daemon
from ._errors import Disconnected, OutputInvalid, TurnFailed
from ._feed import NOW, Feed, session_events
from ._responder import Handlers, Responder, log

if TYPE_CHECKING:
    from pydantic import TypeAdapter
    from typing_extensions import TypeVar

    # A default needs Python 3.13, but only type checkers read it.
    Output = TypeVar("Output", default=Any)
else:
    from typing import TypeVar

    Output = TypeVar("Output")


@dataclass(frozen=True)
class Result(Generic[Output]):
    """A completed turn. `details` has the rest, such as its usage, cost and changed files."""

    text: str
    output: Output
    details: api.TurnResult = field(repr=False)


class Following:
    """Gathers a turn's events and answers its requests, whether or not anybody reads them."""

    def __init__(
        self, daemon: Daemon, session_id: str, handlers: Handlers, *, is_ours: bool
    ) -> None:
        self.daemon = daemon
        self.events: list[api.Event] = []
        self.task: asyncio.Task[api.TurnResult]
        self._session_id = session_id
        self._handlers = handlers
        # Whoever started a turn has to answer all of its calls. One who joins need not.
        self._is_ours = is_ours
        self._changed = asyncio.Event()
        self._feeds = AsyncExitStack()
        self._log: Feed
        self._requests: Feed | None = None

    @asynccontextmanager
    async def subscribed(self, after: int) -> AsyncIterator[None]:
        """Start the turn within this, since a call that finds no approver is denied.

        The subscriptions end with the block, unless `begin` has taken them over.
        """
        async with self._feeds:
            self._log = await self._open(after=after)
            if self._handlers.tools or self._handlers.on_approval:
                is_approver = self._handlers.on_approval is not None
                self._requests = await self._open(after=NOW, approver=is_approver)
            yield

    def begin(self, turn_id: str) -> asyncio.Task[api.TurnResult]:
        self.task = self.daemon.spawn(self._follow(turn_id, self._feeds.pop_all()))
        self.task.add_done_callback(lambda _: self._changed.set())
        return self.task

    async def change(self) -> None:
        """Waits for another event, or the end."""
        self._changed.clear()
        await self._changed.wait()

    async def ending(self) -> api.TurnResult:
        # Awaiting the task itself would cancel it along with the caller.
        await asyncio.wait([self.task])
        if self.task.cancelled():
            raise Disconnected("the client was closed before the turn ended")
        return self.task.result()

    async def _open(self, **params: Any) -> Feed:
        params["session_id"] = self._session_id
        feed = Feed(self.daemon, "session.subscribe", params, restart=True)
        return await self._feeds.enter_async_context(feed)

    async def _follow(self, turn_id: str, feeds: AsyncExitStack) -> api.TurnResult:
        responder = Responder(self.daemon, self._handlers, turn_id)
        try:
            async with feeds, asyncio.TaskGroup() as group:
                serving = self._requests and group.create_task(responder.serve(self._requests))
                ending = await self._gather(turn_id, responder)
                if serving:
                    serving.cancel()
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        if (denied := ending.get("denied_calls")) and not self._handlers.on_approval:
            log.warning("%d of the turn's calls were denied, and it has no `on_approval`", denied)
        return ending

    async def _gather(self, turn_id: str, responder: Responder) -> api.TurnResult:
        async for event in session_events(self._log):
            if event["turn_id"] != turn_id:
                continue
            # The responder's own feed misses what ends while the connection is down.
            responder.notice_ending(event)
            if event["type"] == "tool_requested" and self._is_ours:
                responder.refuse_if_unknown(event)
            self.events.append(event)
            self._changed.set()
            if event["type"] == "turn_finished":
                fields = {
                    key: it for key, it in event.items() if key not in ("type", "seq", "at_ms")
                }
                return cast(api.TurnResult, fields)
        raise Disconnected("the turn's events stopped before its end")


class AsyncTurn(Generic[Output]):
    """A turn that the daemon has accepted. Iterate over it for its events, from the first."""

    def __init__(self, id: str, following: Following, output: "TypeAdapter[Output] | None") -> None:
        self.id = id
        self._following = following
        self._output = output

    async def __aiter__(self) -> AsyncIterator[api.Event]:
        """After the last event, it raises what `result` would, so a failure is never missed."""
        following, read = self._following, 0
        while read < len(following.events) or not following.task.done():
            if read < len(following.events):
                yield following.events[read]
                read += 1
            else:
                await following.change()
        await self.result()

    async def result(self) -> Result[Output]:
        """Waits for the turn to end. Raises `TurnFailed` unless it completed."""
        ending = await self._following.ending()
        if ending["status"] != "completed":
            error = ending.get("error")
            is_invalid = error and error["code"] == "output_invalid"
            raise (OutputInvalid if is_invalid else TurnFailed)(ending)
        return Result(ending["text"], self._parse(ending), ending)

    async def steer(self, prompt: api.Content) -> None:
        """Adds a prompt, which the model sees before its next round."""
        await self._following.daemon.call("turn.steer", {"turn_id": self.id, "prompt": prompt})

    async def cancel(self) -> None:
        """It does nothing to a turn that has ended."""
        await self._following.daemon.insist("turn.cancel", {"turn_id": self.id})

    def _parse(self, ending: api.TurnResult) -> Output:
        if self._output is None:
            return cast(Output, ending.get("output"))
        try:
            # As JSON, where even a strict type takes a string for a date.
            return self._output.validate_json(json.dumps(ending.get("output")))
        except ValueError as error:
            message = f"the reply does not fit its type: {error}"
            raise OutputInvalid(ending, {"code": "output_invalid", "message": message}) from error
