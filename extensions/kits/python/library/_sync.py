"""The client for programs that block. Each method only waits for that of its `Async` twin."""

import atexit
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, Generic, Self, Unpack, cast

from . import api
from ._calls import Call
from ._client import AsyncClient, AsyncSession, Function, Path
from ._portal import Portal
from ._responder import OnApproval
from ._turn import AsyncTurn, Output, Result


class Client:
    """A connection to the daemon, which is started if need be. Use it in `with`, on any threads.

    `program` is the `turnhouse` command. With `socket`, only that is tried, and nothing is started.
    `reconnect_timeout` is how many seconds to wait for a daemon that the client does not restart.
    """

    call: Call
    """Calls any method of the socket API, once, with exactly these params."""

    def __init__(
        self,
        *,
        program: Path = "turnhouse",
        socket: Path | None = None,
        reconnect_timeout: float = 30,
    ) -> None:
        self._inner = AsyncClient(
            program=program, socket=socket, reconnect_timeout=reconnect_timeout
        )
        self._portal = Portal()
        self.call = cast(Call, self._call)
        atexit.register(self.close)

    def __enter__(self) -> Self:
        try:
            self._portal.run(self._inner.__aenter__)
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Hangs up, and stops the handlers that are running. Turns go on in the daemon."""
        atexit.unregister(self.close)
        if not self._portal.is_closed:
            self._portal.run(self._inner.close)
            self._portal.close()

    def session(
        self,
        *,
        tools: Iterable[Function | str] | None = None,
        on_approval: OnApproval | None = None,
        **options: Unpack[api.SessionOptions],
    ) -> "Session":
        """Creates a session.

        `tools` are all that the model may call: your functions, and the daemon's tools by name.
        `"*"` stands for all of the daemon's, and is the default.
        """
        create = partial(self._inner.session, tools=tools, on_approval=on_approval, **options)
        return Session(self._portal, self._portal.run(create))

    def resume(
        self,
        session_id: str,
        *,
        tools: Iterable[Function] = (),
        on_approval: OnApproval | None = None,
        env: api.Environment | None = None,
    ) -> "Session":
        """Opens a session that exists. `tools` are the functions that it was created with."""
        resume = partial(self._inner.resume, tools=tools, on_approval=on_approval, env=env)
        return Session(self._portal, self._portal.run(resume, session_id))

    def events(self) -> AbstractContextManager[Iterator[api.DaemonEvent]]:
        """What begins and ends in all sessions, from now on. `lagged` follows a reconnect."""
        return self._portal.subscribe(self._inner.events())

    def stream(
        self, **params: Unpack[api.ModelStream]
    ) -> AbstractContextManager[Iterator[api.ModelEvent]]:
        """Makes one call to a model, with no session. Leaving the block cancels the call."""
        return self._portal.subscribe(self._inner.stream(**params))

    def _call(self, method: str, /, **params: Any) -> Any:
        return self._portal.run(self._inner._call, method, **params)


class Session:
    """A conversation. It holds nothing open between turns, so it needs no closing."""

    def __init__(self, portal: Portal, inner: AsyncSession) -> None:
        self.id = inner.id
        self._portal = portal
        self._inner = inner

    def run(
        self,
        prompt: api.Content,
        *,
        output: type[Output] | None = None,
        **options: Unpack[api.TurnOptions],
    ) -> Result[Output]:
        """Runs a turn to its end. If the caller is interrupted, the turn is canceled."""
        return self._portal.run(lambda: self._inner.run(prompt, output=output, **options))

    def start(
        self,
        prompt: api.Content,
        *,
        output: type[Output] | None = None,
        **options: Unpack[api.TurnOptions],
    ) -> "Turn[Output]":
        """Starts a turn. With `output`, its last reply has to be JSON of that type."""
        turn = self._portal.run(lambda: self._inner.start(prompt, output=output, **options))
        return Turn(self._portal, turn)

    def join(self, turn_id: str, *, output: type[Output] | None = None) -> "Turn[Output]":
        """Follows a turn that was started elsewhere, and answers its requests that still wait."""
        turn = self._portal.run(lambda: self._inner.join(turn_id, output=output))
        return Turn(self._portal, turn)

    def info(self) -> api.SessionInfo:
        """Its title, metadata, active turns and `last_seq`, as they are now."""
        return self._portal.run(self._inner.info)

    def events(self, *, after: int = 0) -> AbstractContextManager[Iterator[api.Event]]:
        """Watches the events whose `seq` is past `after`, and then new ones. It answers nothing."""
        return self._portal.subscribe(self._inner.events(after=after))


class Turn(Generic[Output]):
    """A turn that the daemon has accepted. Iterate over it for its events, from the first."""

    def __init__(self, portal: Portal, inner: AsyncTurn[Output]) -> None:
        self.id = inner.id
        self._portal = portal
        self._inner = inner

    def __iter__(self) -> Iterator[api.Event]:
        """After the last event, it raises what `result` would, so a failure is never missed."""
        return self._portal.iterate(aiter(self._inner))

    def result(self) -> Result[Output]:
        """Waits for the turn to end. Raises `TurnFailed` unless it completed."""
        return self._portal.run(self._inner.result)

    def steer(self, prompt: api.Content) -> None:
        """Adds a prompt, which the model sees before its next round."""
        self._portal.run(self._inner.steer, prompt)

    def cancel(self) -> None:
        """It does nothing to a turn that has ended."""
        self._portal.run(self._inner.cancel)
