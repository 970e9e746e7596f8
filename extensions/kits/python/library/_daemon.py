"""Finding the daemon, starting it, and reaching it again when a connection is lost."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Coroutine
from subprocess import DEVNULL, PIPE
from typing import Any, TypeVar

from ._connection import Connection
from ._errors import DaemonUnavailable, Disconnected, RpcError
from ._kit import Json

T = TypeVar("T")

_API_VERSION = 1
# So that a request which brings every daemon down is not sent for ever.
_MAX_ATTEMPTS = 10
_GREETING_SECONDS = 10
_POLL_SECONDS = 0.05


class Daemon:
    """Owns a client's one connection, and the tasks that must end when the client is closed."""

    def __init__(self, program: str, socket: str | None, reconnect_timeout: float) -> None:
        self._program = program
        self._socket = socket
        self._may_start = socket is None
        self._reconnect_timeout = reconnect_timeout
        self._connection: Connection | None = None
        self._connecting = asyncio.Lock()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._is_closed = False

    async def connection(self, *, start: bool = True) -> Connection:
        """The open connection. If it may not start a daemon, it waits for one to come back."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + self._reconnect_timeout
        while not (connection := await self._find(start and self._may_start)):
            if self._connection is None or loop.time() >= deadline:
                raise DaemonUnavailable(f"no daemon is listening on {self._socket}")
            await asyncio.sleep(_POLL_SECONDS)
        return connection

    async def call(self, method: str, params: Json) -> Any:
        """Sends a request once."""
        return await (await self.connection()).call(method, params)

    async def insist(self, method: str, params: Json) -> Any:
        """Sends a request that is safe to repeat, until a daemon has answered it."""
        return await self.retry(lambda connection: connection.call(method, params))

    async def retry(
        self, attempt: Callable[[Connection], Awaitable[T]], *, start: bool = True
    ) -> T:
        for _ in range(_MAX_ATTEMPTS - 1):
            connection = await self.connection(start=start)
            try:
                return await attempt(connection)
            except Disconnected:
                await asyncio.sleep(_POLL_SECONDS)
            except RpcError as error:
                if not error.data.get("stopping"):
                    raise
                await connection.closed.wait()
        return await attempt(await self.connection(start=start))

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def close(self) -> None:
        self._is_closed = True
        if self._connection:
            self._connection.close("the client is closed")
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _find(self, start: bool) -> Connection | None:
        async with self._connecting:
            if self._is_closed:
                raise DaemonUnavailable("the client is closed")
            if self._connection and not self._connection.closed.is_set():
                return self._connection
            connection = await _greet(self._socket) if self._socket else None
            if not connection and start:
                self._socket = await _launch(self._program)
                connection = await _greet(self._socket)
            if connection and self._is_closed:
                connection.close()
            self._connection = connection or self._connection
            return connection


async def _greet(path: str) -> Connection | None:
    """Connects to a daemon that speaks this API. None if nothing is listening."""
    connection = None
    try:
        async with asyncio.timeout(_GREETING_SECONDS):
            connection = await Connection.open(path)
            info = await connection.call("daemon.status", {})
        if info["api_version"] != _API_VERSION:
            raise DaemonUnavailable(
                f"the daemon, version {info['version']}, has API version {info['api_version']}, "
                f"and this library needs {_API_VERSION}; upgrade the older one"
            )
        return connection
    except BaseException as error:
        if connection:
            connection.close()
        match error:
            case FileNotFoundError() | ConnectionError() | Disconnected():
                return None
            case TimeoutError():
                raise DaemonUnavailable(f"the daemon on {path} does not answer") from None
            case OSError():
                raise DaemonUnavailable(f"cannot connect to {path}: {error}") from error
        raise


async def _launch(program: str) -> str:
    """Has the command line start the daemon, unless it is running, and gives its socket."""
    return str(json.loads(await _run(program, "start", "--on-demand"))["socket"])


async def _run(program: str, *args: str) -> bytes:
    try:
        process = await asyncio.create_subprocess_exec(
            program, *args, "--json", stdin=DEVNULL, stdout=PIPE, stderr=PIPE
        )
    except OSError as error:
        raise DaemonUnavailable(
            f"cannot run `{program}`: {error.strerror}; put Turnhouse on PATH, or give `program`"
        ) from None
    stdout, stderr = await process.communicate()
    if process.returncode:
        said = (stderr or stdout).decode(errors="replace").strip()
        raise DaemonUnavailable(f"`{program}` could not reach the daemon: {said}")
    return stdout
