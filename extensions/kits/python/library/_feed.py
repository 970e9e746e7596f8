"""Subscriptions that outlast their connection."""

from collections import defaultdict
from collections.abc import AsyncIterator
from typing import Any, Self, cast

from . import api
from ._connection import Subscription
from ._daemon import Daemon
from ._errors import Disconnected, ModelFailed
from ._kit import Json
from ._reply import ShownReply

# A cursor past every stored event. What still waits for an answer is sent again all the same.
NOW = 2**53 - 1


class Feed:
    """Subscribes again when the connection is lost, and marks that place with a `lagged` event.

    Only work in progress may `restart` the daemon: a mere watcher must not undo `turnhouse stop`.
    """

    def __init__(self, daemon: Daemon, method: str, params: Json, *, restart: bool) -> None:
        self.params = params
        self._daemon = daemon
        self._method = method
        self._restart = restart
        self._subscription: Subscription
        self._is_closed = False

    async def __aenter__(self) -> Self:
        await self._subscribe(start=True)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._is_closed = True
        self._subscription.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        try:
            return await self._subscription.next()
        except Disconnected:
            if self._is_closed:
                raise StopAsyncIteration from None
        await self._subscribe(start=self._restart)
        return {"type": "lagged"}

    async def _subscribe(self, *, start: bool) -> None:
        self._subscription = await self._daemon.retry(
            lambda connection: connection.subscribe(self._method, self.params), start=start
        )
        if self._is_closed:
            self._subscription.close()


async def session_events(feed: Feed) -> AsyncIterator[api.Event]:
    """Moves the feed's cursor, so that each stored event and each piece of text comes once."""
    replies = defaultdict[str, ShownReply](ShownReply)
    async for event in feed:
        if "seq" in event:
            feed.params["after"] = event["seq"]
        match event:
            case {"type": "lagged"} if "turn_id" not in event or event.get("replays"):
                for reply in replies.values():
                    reply.rewind()
                continue
            case {"type": "lagged", "turn_id": turn}:
                replies[turn].lose_track()
            case {"type": "tool_requested"} if "seq" not in event:
                continue
            case {"type": "text_delta" | "thinking_delta" as kind, "turn_id": turn}:
                event["text"] = replies[turn].unseen(kind, event["text"])
                if not event["text"]:
                    continue
            case {"type": "message", "role": "assistant", "turn_id": turn}:
                ids = {"session_id": event["session_id"], "turn_id": turn}
                for kind, text in replies.pop(turn, ShownReply()).missing(event["content"]):
                    yield cast(api.Event, {"type": kind, "text": text, **ids})
            case {"type": "retrying" | "reply_discarded" | "compacted" | "turn_finished"}:
                replies.pop(event["turn_id"], None)
        yield event


async def model_events(subscription: Subscription) -> AsyncIterator[api.ModelEvent]:
    """The events of one call, up to `finished`. A call ends with its connection."""
    reply = ShownReply()
    while (event := await subscription.next())["type"] != "finished":
        if event["type"] in ("text_delta", "thinking_delta"):
            reply.unseen(event["type"], event["text"])
        yield cast(api.ModelEvent, event)
    ending = cast(api.FinishedModelEvent, event)
    if error := ending.get("error"):
        raise ModelFailed(ending, error)
    for kind, text in reply.missing(event["content"]):
        yield cast(api.ModelEvent, {"type": kind, "text": text})
    yield ending
