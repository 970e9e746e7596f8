"""The client and its sessions, for asyncio."""

import asyncio
import contextlib
import os
import uuid
from collections.abc import AsyncIterator, Callable, Iterable
from typing import TYPE_CHECKING, Any, Self, TypeAlias, Unpack, cast

from . import api
from ._calls import AsyncCall
from ._daemon import Daemon
from ._errors import TurnhouseError, not_found
from ._feed import NOW, Feed, model_events, session_events
from ._kit import Json
from ._responder import Handlers, OnApproval
from ._tools import Tool
from ._turn import AsyncTurn, Following, Output, Result

if TYPE_CHECKING:
    from pydantic import TypeAdapter

Function: TypeAlias = Tool | Callable[..., Any]
Path: TypeAlias = str | os.PathLike[str]

_ALL_TOOLS = "*"
# How long a canceled `run` may take to tell the daemon.
_CANCEL_SECONDS = 5


class AsyncClient:
    """A connection to the daemon, which is started if need be. Use it in `async with`.

    `program` is the `turnhouse` command. With `socket`, only that is tried, and nothing is started.
    `reconnect_timeout` is how many seconds to wait for a daemon that the client does not restart.
    """

    call: AsyncCall
    """Calls any method of the socket API, once, with exactly these params."""

    def __init__(
        self,
        *,
        program: Path = "turnhouse",
        socket: Path | None = None,
        reconnect_timeout: float = 30,
    ) -> None:
        path = None if socket is None else os.fspath(socket)
        self._daemon = Daemon(os.fspath(program), path, reconnect_timeout)
        # By turn, so that a function runs once, however many times its turn is joined.
        self._followed: dict[str, Following] = {}
        self.call = cast(AsyncCall, self._call)

    async def __aenter__(self) -> Self:
        await self._daemon.connection()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Hangs up, and stops the handlers that are running. Turns go on in the daemon."""
        await self._daemon.close()

    async def session(
        self,
        *,
        tools: Iterable[Function | str] | None = None,
        on_approval: OnApproval | None = None,
        **options: Unpack[api.SessionOptions],
    ) -> "AsyncSession":
        """Creates a session.

        `tools` are all that the model may call: your functions, and the daemon's tools by name.
        `"*"` stands for all of the daemon's, and is the default.
        """
        if isinstance(tools, str):
            raise TypeError(f"`tools` is a list; write [{tools!r}]")
        listed = [_ALL_TOOLS] if tools is None else list(tools)
        names = [each for each in listed if isinstance(each, str)]
        functions = _as_tools(each for each in listed if not isinstance(each, str))
        params: Json = {"env": dict(os.environ), **options}
        params["client_tools"] = [tool._spec for tool in functions.values()]
        if _ALL_TOOLS not in names:
            params["tools"] = [*names, *functions]
        if not options.get("model"):
            cwd = None if options.get("workspace") else options.get("cwd") or os.getcwd()
            picked = await self._daemon.insist("model.pick", {"env": params["env"], "cwd": cwd})
            params["model"] = picked["model"]
        id = (await self._daemon.call("session.create", params))["session_id"]
        return AsyncSession(self, id, Handlers(functions, on_approval), options.get("env"))

    async def resume(
        self,
        session_id: str,
        *,
        tools: Iterable[Function] = (),
        on_approval: OnApproval | None = None,
        env: api.Environment | None = None,
    ) -> "AsyncSession":
        """Opens a session that exists. `tools` are the functions that it was created with."""
        info = await self._daemon.insist("session.get", {"session_id": session_id, "after": NOW})
        return AsyncSession(self, info["session_id"], Handlers(_as_tools(tools), on_approval), env)

    @contextlib.asynccontextmanager
    async def events(self) -> AsyncIterator[AsyncIterator[api.DaemonEvent]]:
        """What begins and ends in all sessions, from now on. `lagged` follows a reconnect."""
        async with Feed(self._daemon, "daemon.subscribe", {}, restart=False) as feed:
            yield feed

    @contextlib.asynccontextmanager
    async def stream(
        self, **params: Unpack[api.ModelStream]
    ) -> AsyncIterator[AsyncIterator[api.ModelEvent]]:
        """Makes one call to a model, with no session. Leaving the block cancels the call."""
        connection = await self._daemon.connection()
        call = await connection.subscribe("model.stream", {"env": dict(os.environ), **params})
        with contextlib.closing(call):
            yield model_events(call)

    async def _call(self, method: str, /, **params: Any) -> Any:
        return await self._daemon.call(method, params)


class AsyncSession:
    """A conversation. It holds nothing open between turns, so it needs no closing."""

    def __init__(
        self, client: AsyncClient, id: str, handlers: Handlers, env: api.Environment | None
    ) -> None:
        self.id = id
        self._daemon = client._daemon
        self._followed = client._followed
        self._handlers = handlers
        self._env = env

    async def run(
        self,
        prompt: api.Content,
        *,
        output: type[Output] | None = None,
        **options: Unpack[api.TurnOptions],
    ) -> Result[Output]:
        """Runs a turn to its end. If the caller is canceled or interrupted, so is the turn."""
        # Shielded, since only its id can stop a turn that was canceled as it started.
        starting = asyncio.ensure_future(self.start(prompt, output=output, **options))
        try:
            return await (await asyncio.shield(starting)).result()
        except asyncio.CancelledError:
            with contextlib.suppress(TurnhouseError, TimeoutError):
                async with asyncio.timeout(_CANCEL_SECONDS):
                    await (await starting).cancel()
            raise

    async def start(
        self,
        prompt: api.Content,
        *,
        output: type[Output] | None = None,
        **options: Unpack[api.TurnOptions],
    ) -> AsyncTurn[Output]:
        """Starts a turn. With `output`, its last reply has to be JSON of that type."""
        adapter = _adapter(output)
        env = dict(os.environ) if self._env is None else self._env
        params: Json = {"env": env, **options, "session_id": self.id, "prompt": prompt}
        if adapter:
            params["output_schema"] = adapter.json_schema()
        # A key makes the request safe to repeat. The caller's own may name an earlier turn.
        params["key"] = options.get("key") or str(uuid.uuid4())
        after = 0 if options.get("key") else (await self.info())["last_seq"]
        following = Following(self._daemon, self.id, self._handlers, is_ours=True)
        async with following.subscribed(after):
            id = (await self._daemon.insist("turn.start", params))["turn_id"]
            return AsyncTurn(id, self._begin(id, following), adapter)

    async def join(self, turn_id: str, *, output: type[Output] | None = None) -> AsyncTurn[Output]:
        """Follows a turn that was started elsewhere, and answers its requests that still wait."""
        if turn_id not in (await self.info())["active_turns"]:
            ending = await self._daemon.insist("turn.wait", {"turn_id": turn_id})
            if ending["session_id"] != self.id:
                raise not_found("that turn belongs to another session")
        adapter = _adapter(output)
        following = Following(self._daemon, self.id, self._handlers, is_ours=False)
        async with following.subscribed(after=0):
            return AsyncTurn(turn_id, self._begin(turn_id, following), adapter)

    async def info(self) -> api.SessionInfo:
        """Its title, metadata, active turns and `last_seq`, as they are now."""
        page = await self._daemon.insist("session.get", {"session_id": self.id, "after": NOW})
        return cast(api.SessionInfo, page)

    @contextlib.asynccontextmanager
    async def events(self, *, after: int = 0) -> AsyncIterator[AsyncIterator[api.Event]]:
        """Watches the events whose `seq` is past `after`, and then new ones. It answers nothing."""
        params = {"session_id": self.id, "after": after}
        async with Feed(self._daemon, "session.subscribe", params, restart=False) as feed:
            yield session_events(feed)

    def _begin(self, turn_id: str, following: Following) -> Following:
        """Gives what follows the turn, which is an earlier one if this client has that."""
        if turn_id not in self._followed:
            self._followed[turn_id] = following
            following.begin(turn_id).add_done_callback(lambda _: self._followed.pop(turn_id))
        return self._followed[turn_id]


def _as_tools(functions: Iterable[Function]) -> dict[str, Tool]:
    tools: dict[str, Tool] = {}
    for function in functions:
        tool = function if isinstance(function, Tool) else Tool(function)
        if tools.setdefault(name := tool._spec["name"], tool) is not tool:
            raise ValueError(f"two tools are named `{name}`; rename one with Tool(…, name=…)")
    return tools


def _adapter(output: type[Output] | None) -> "TypeAdapter[Output] | None":
    if output is None:
        return None
    from pydantic import TypeAdapter

    return TypeAdapter(output)
