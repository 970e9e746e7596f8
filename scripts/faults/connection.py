"""A client of the socket API for one task at a time."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any, TypeAlias, cast

from .house import BrokenError, House

Json: TypeAlias = dict[str, Any]

# Far beyond any pause that a fault causes, so only a hang takes this long.
PATIENCE_S = 90
MAX_LINE_BYTES = 32 << 20


class RefusedError(BrokenError):
    """The daemon answered with an error."""


class Connection:
    """Raises `ConnectionError` once either end is gone."""

    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, cwd: str, boot: int
    ) -> None:
        self._cwd, self.boot = cwd, boot
        self._reader, self._writer, self._last_id = reader, writer, 0
        self.on_event: Callable[[Json], None] = lambda event: None

    def send(self, method: str, **params: object) -> int:
        if self._writer.is_closing():
            raise ConnectionResetError
        self._last_id += 1
        request = {"jsonrpc": "2.0", "id": self._last_id, "method": method, "params": params}
        self._writer.write(json.dumps(request).encode() + b"\n")
        return self._last_id

    async def call(self, method: str, **params: object) -> Any:
        id = self.send(method, **params)
        while (message := await self.receive(f"the reply to {method} {params}")).get("id") != id:
            pass
        if "error" in message:
            raise RefusedError(f"{method} was refused: {message['error']}")
        return message["result"]

    async def new_session(self, model: str) -> str:
        created = await self.call("session.create", model=model, cwd=self._cwd, approval="auto")
        return str(created["session_id"])

    async def receive(self, awaited: str) -> Json:
        try:
            async with asyncio.timeout(PATIENCE_S):
                line = await self._reader.readline()
        except TimeoutError:
            raise BrokenError(f"{awaited} did not come in {PATIENCE_S} s") from None
        if not line.endswith(b"\n"):
            raise ConnectionResetError
        message: Json = json.loads(line)
        if message.get("method") == "session.event":
            self.on_event(message["params"]["result"])
        return message

    @contextmanager
    def deaf(self) -> Iterator[None]:
        """Keeps asyncio, too, from taking anything off the socket."""
        transport = cast(asyncio.Transport, self._writer.transport)
        transport.pause_reading()
        yield
        transport.resume_reading()

    def drop(self) -> None:
        self._writer.transport.abort()


@asynccontextmanager
async def connect(house: House) -> AsyncIterator[Connection]:
    while not house.listening.is_set():
        await house.listening.wait()
    house.require_daemon()
    boot = house.boot
    try:
        streams = await asyncio.open_unix_connection(house.socket, limit=MAX_LINE_BYTES)
    except FileNotFoundError:
        raise ConnectionRefusedError from None
    connection = Connection(*streams, cwd=str(house.work), boot=boot)
    try:
        yield connection
    finally:
        connection.drop()
