"""The provider and the tool that both products are measured with, and that the floor drives.

Usage: sidecar.py PROTOCOL_VERSION EXTRA_TOOLS

The newest prompt is `bench` and then words that say what to do:

  rounds=N             call the `echo` tool N times first
  deltas=N size=BYTES  stream that many deltas, as fast as the pipe takes them
  wait=MS              reply after that long, holding up no other request
  ticks=N tag=T        stream N deltas 50 ms apart, each with the tag, its number and the time
  measure=1            reply with the request's bytes and its number of tools
"""

import heapq
import json
import os
import select
import sys
import time
from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]
TICK = 0.05
DELTA = (
    b'{"jsonrpc":"2.0","method":"provider.stream.event","params":{%s"type":"text","delta":"%s"}}'
)


def framed(body: bytes) -> bytes:
    return b"Content-Length: %d\r\n\r\n%s" % (len(body), body)


def take_frame(buffer: bytearray) -> bytes | None:
    start = buffer.find(b"\r\n\r\n") + 4
    if start < 4 or len(buffer) < (end := start + int(buffer[15:start])):
        return None
    body = bytes(buffer[start:end])
    del buffer[:end]
    return body


def extra_tool(number: int) -> Json:
    field = {"type": "string", "description": "One of the fields that this tool takes. " * 2}
    schema = {"type": "object", "properties": {f"field{n}": field for n in range(5)}}
    return {"name": f"extra{number}", "description": "Does a job. " * 25, "input_schema": schema}


def orders_of(messages: list[Json]) -> tuple[dict[str, str], int]:
    """The newest prompt's words, and how many tool results have come since."""
    results = 0
    for message in reversed(messages):
        content = message["content"]
        for block in [{"text": content}] if isinstance(content, str) else content:
            results += block.get("type") == "tool_result"
            if "bench " in (text := block.get("text", "")):
                words = (word.partition("=") for word in text.rpartition("bench ")[2].split())
                return {key: value for key, _, value in words}, results
    return {}, results


class Sidecar:
    def __init__(self, version: int, extra_tools: int) -> None:
        self.version, self.extra_tools = version, extra_tools
        self.out = sys.stdout.buffer
        self.due: list[tuple[float, int, Iterator[float]]] = []

    def serve(self) -> None:
        buffer = bytearray()
        while True:
            while self.due and self.due[0][0] <= time.monotonic():
                _, id, work = heapq.heappop(self.due)
                self.advance(id, work)
            self.out.flush()
            if self.due:
                wait = max(0, self.due[0][0] - time.monotonic())
                if not select.select([0], [], [], wait)[0]:
                    continue
            if not (chunk := os.read(0, 1 << 16)):
                return
            buffer += chunk
            while body := take_frame(buffer):
                self.handle(json.loads(body), len(body))

    def advance(self, id: int, work: Iterator[float]) -> None:
        if (when := next(work, None)) is not None:
            heapq.heappush(self.due, (when, id, work))

    def handle(self, request: Json, size: int) -> None:
        method, id = request["method"], request.get("id")
        if id is None:
            return
        if method in ("provider.complete", "provider.stream"):
            self.advance(id, self.reply(id, request["params"], size))
        elif method == "initialize":
            self.send(id=id, result=self.greeting())
        elif method in ("tool.call", "shutdown"):
            self.send(id=id, result={"content": "echoed"})
        else:
            self.send(id=id, error={"code": -32601, "message": "no such method"})

    def greeting(self) -> Json:
        models = [
            {"id": "plain", "capabilities": {"streaming": False, "tool_use": True}},
            {"id": "stream", "capabilities": {"streaming": True, "tool_use": self.version == 2}},
        ]
        provider = {"id": "p", "display_name": "P", "description": "P", "models": models}
        echo = {"name": "echo", "description": "Echoes", "input_schema": {"type": "object"}}
        tools = [echo, *map(extra_tool, range(self.extra_tools))]
        capabilities = {"providers": [provider], "tools": tools}
        hello = {"protocol_version": self.version, "capabilities": capabilities}
        return hello | ({"max_concurrency": 4096} if self.version == 2 else {})

    def reply(self, id: int, request: Json, size: int) -> Iterator[float]:
        """Yields each time at which it is to go on."""
        orders, results = orders_of(request["messages"])
        tools = [tool["name"] for tool in request["tools"]]
        del request
        began, address = time.monotonic(), b'"request_id":%d,' % id * (self.version == 2)
        if "wait" in orders:
            yield began + int(orders["wait"]) / 1000
        width = int(orders.get("size", 0))
        for number in range(int(orders.get("deltas", 0))):
            self.out.write(framed(DELTA % (address, (b"%06d;" % number).rjust(width, b"."))))
            self.out.flush()
        for number in range(int(orders.get("ticks", 0))):
            yield began + number * TICK
            text = b"%s %d %.6f;" % (orders["tag"].encode(), number, time.monotonic())
            self.out.write(framed(DELTA % (address, text)))

        block: Json = {"type": "text", "text": "ok"}
        if "measure" in orders:
            block["text"] = f"ok {size} {len(tools)}"
        if results < int(orders.get("rounds", 0)):
            name = next(name for name in tools if name.endswith("echo"))
            # A new input each round, or the turn would be taken for a loop.
            block = {"type": "tool_use", "id": f"c{id}", "name": name, "input": {"n": results}}
        stop = "tool_use" if block["type"] == "tool_use" else "end_turn"
        self.send(id=id, result={"content": [block], "stop_reason": stop})

    def send(self, **message: object) -> None:
        self.out.write(framed(json.dumps({"jsonrpc": "2.0", **message}).encode()))


if __name__ == "__main__":
    Sidecar(*map(int, sys.argv[1:])).serve()
