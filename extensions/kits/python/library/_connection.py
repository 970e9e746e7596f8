"""JSON-RPC on one socket. It knows nothing of sessions, and never reconnects."""

import asyncio
import itertools
import json
import os
import socket
import struct
import sys
from typing import Any

from ._errors import DaemonUnavailable, Disconnected, RpcError, TurnhouseError, not_found
from ._kit import Json

# The daemon's refusal of a longer line has no id, so it could not be matched to its request.
_MAX_REQUEST_BYTES = 32 * 1024 * 1024
_INVALID_REQUEST = -32600


class Subscription:
    """The events of one subscription, which wait here until they are read."""

    def __init__(self, connection: "Connection", method: str) -> None:
        self.id: int | None = None
        self.queue = asyncio.Queue[Json | TurnhouseError]()
        self._connection = connection
        self._unsubscribe = method.partition(".")[0] + ".unsubscribe"

    async def next(self) -> Json:
        item = await self.queue.get()
        if isinstance(item, TurnhouseError):
            self.queue.put_nowait(item)
            raise item
        return item

    def close(self) -> None:
        self._connection.unsubscribe(self._unsubscribe, self.id)


class Connection:
    """Gives each reply and event to whoever waits for it. When it ends, they all get an error."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.closed = asyncio.Event()
        self._writer = writer
        self._ids = itertools.count(1)
        self._waiting: dict[int, tuple[asyncio.Future[Any], Subscription | None]] = {}
        self._subscriptions: dict[int | None, Subscription] = {}
        self._reading = asyncio.create_task(self._read(reader))

    @classmethod
    async def open(cls, path: str) -> "Connection":
        reader, writer = await asyncio.open_unix_connection(path, limit=sys.maxsize)
        # Turns carry the environment, with its keys, so the other end has to be this user's.
        peer = writer.get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        _pid, uid, _gid = struct.unpack("iII", peer)
        if uid != os.geteuid():
            writer.close()
            raise DaemonUnavailable(f"the socket {path} belongs to another user")
        return cls(reader, writer)

    async def call(self, method: str, params: Json) -> Any:
        return await self._send(method, params)

    async def subscribe(self, method: str, params: Json) -> Subscription:
        subscription = Subscription(self, method)
        try:
            await self._send(method, params, subscription)
        except asyncio.CancelledError:
            subscription.close()
            raise
        return subscription

    def unsubscribe(self, method: str, id: int | None) -> None:
        if subscription := self._subscriptions.pop(id, None):
            subscription.queue.put_nowait(Disconnected("the subscription was closed"))
            self._send(method, {"subscription": id}).cancel()

    def close(self, why: str = "the connection to the daemon was lost") -> None:
        self.closed.set()
        self._reading.cancel()
        self._writer.transport.abort()
        for reply, _ in self._waiting.values():
            if not reply.done():
                reply.set_exception(Disconnected(why))
        for subscription in self._subscriptions.values():
            subscription.queue.put_nowait(Disconnected(why))
        self._waiting.clear()
        self._subscriptions.clear()

    def _send(
        self, method: str, params: Json, subscription: Subscription | None = None
    ) -> asyncio.Future[Any]:
        if self.closed.is_set():
            raise Disconnected("the connection to the daemon was lost")
        id = next(self._ids)
        request = {"jsonrpc": "2.0", "id": id, "method": method, "params": params}
        # The daemon refuses half a surrogate pair, which an odd file name or variable can hold.
        line = json.dumps(request, ensure_ascii=False, allow_nan=False).encode(errors="replace")
        if len(line) >= _MAX_REQUEST_BYTES:
            raise RpcError("a request may have 32 MiB; send less", _INVALID_REQUEST)
        reply = asyncio.get_running_loop().create_future()
        self._waiting[id] = reply, subscription
        self._writer.write(line + b"\n")
        return reply

    async def _read(self, reader: asyncio.StreamReader) -> None:
        try:
            while (line := await reader.readline()).endswith(b"\n"):
                self._receive(json.loads(line))
        except (OSError, ValueError, RpcError) as error:
            self.close(f"the connection to the daemon was lost: {error}")
        finally:
            self.close()

    def _receive(self, message: Json) -> None:
        match message:
            case {"params": {"subscription": id} as params} if id in self._subscriptions:
                if "result" in params:
                    self._subscriptions[id].queue.put_nowait(params["result"])
                else:
                    self._subscriptions.pop(id).queue.put_nowait(not_found(params["error"]))
            case {"id": None, "error": error}:
                raise RpcError(error["message"], error["code"])
            case {"id": id} if id in self._waiting:
                self._settle(message, *self._waiting.pop(id))

    def _settle(
        self, message: Json, reply: asyncio.Future[Any], subscription: Subscription | None
    ) -> None:
        if subscription and "result" in message:
            # Registered here, since its first event may be on the very next line.
            subscription.id = message["result"]
            self._subscriptions[subscription.id] = subscription
            if reply.cancelled():
                subscription.close()
        if reply.cancelled():
            return
        if error := message.get("error"):
            reply.set_exception(RpcError(error["message"], error["code"], error.get("data")))
        else:
            reply.set_result(message["result"])
