"""The provider and the tool that both products are measured with, and that the floor drives.

Usage: sidecar.py PROTOCOL_VERSION EXTRA_TOOLS

The newest prompt is `bench` and then words that say what to do:

  rounds=N             call the `echo` tool N times first
  deltas=N size=BYTES  stream that many deltas, as fast as the pipe takes them
  wait=MS              reply after that long, holding up no other request
  ticks=N tag=T        stream N deltas 50 ms apart, each with the tag, its number and the time
  measure=1            reply with the request's bytes and its number of tools
  cpu=1                reply with the seconds of CPU time that this process has used
  parallel=N           call `echo` N times in one round, and answer none until all have arrived;
                       reply with the times at which they were asked for and had all arrived
  hold=1               add a byte to the file `held`, and reply once the file `release` exists

The command `record` writes the last three provider and tool requests to the file `requests`.
The files are in the extension's data folder. They and `parallel` need protocol 2.
"""

import heapq
import json
import os
import select
import sys
import time
from collections import deque
from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]
TICK = 0.05
MAX_CONCURRENCY = 4096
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


def take_frames(buffer: bytearray) -> list[bytes]:
    return list(iter(lambda: take_frame(buffer) or b"", b""))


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
        self.data_dir = ""
        self.latest: deque[bytes] = deque(maxlen=3)
        self.held: list[int] = []
        self.gathered: list[int] = []
        self.asked_at = self.gathered_at = 0.0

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
                self.handle(body)

    def advance(self, id: int, work: Iterator[float]) -> None:
        if (when := next(work, None)) is not None:
            heapq.heappush(self.due, (when, id, work))

    def handle(self, body: bytes) -> None:
        request = json.loads(body)
        method, id, params = request["method"], request.get("id"), request.get("params")
        if id is None:
            return
        if method in ("provider.complete", "provider.stream"):
            self.latest.append(body)
            self.advance(id, self.reply(id, params, len(body)))
        elif method == "tool.call":
            self.latest.append(body)
            self.echo(id, params["input"].get("among", 1))
        elif method == "initialize":
            self.data_dir = params.get("data_dir", "")
            self.send(id=id, result=self.greeting())
        elif method == "command.invoke":
            with open(f"{self.data_dir}/requests", "wb") as file:
                file.writelines(map(framed, self.latest))
            self.send(id=id, result={})
        elif method == "shutdown":
            self.send(id=id, result={})
        else:
            self.send(id=id, error={"code": -32601, "message": "no such method"})

    def echo(self, id: int, among: int) -> None:
        self.gathered.append(id)
        if len(self.gathered) == among:
            self.gathered_at = time.time()
            while self.gathered:
                self.send(id=self.gathered.pop(), result={"content": "echoed"})

    def hold(self, id: int) -> Iterator[float]:
        """Only the first request polls, so that thousands cost no more than one."""
        with open(f"{self.data_dir}/held", "ab") as file:
            file.write(b".")
        self.held.append(id)
        if len(self.held) > 1:
            return
        while not os.path.exists(f"{self.data_dir}/release"):
            yield time.monotonic() + TICK
        while self.held:
            self.answer(self.held.pop(), [{"type": "text", "text": "ok"}])

    def greeting(self) -> Json:
        models = [
            {"id": "plain", "capabilities": {"streaming": False, "tool_use": True}},
            {"id": "stream", "capabilities": {"streaming": True, "tool_use": self.version == 2}},
        ]
        provider = {"id": "p", "display_name": "P", "description": "P", "models": models}
        echo: Json = {"name": "echo", "description": "Echoes", "input_schema": {"type": "object"}}
        echo |= {"parallel": True} if self.version == 2 else {}
        tools = [echo, *map(extra_tool, range(self.extra_tools))]
        capabilities = {"providers": [provider], "tools": tools}
        hello = {"protocol_version": self.version, "capabilities": capabilities}
        return hello | ({"max_concurrency": MAX_CONCURRENCY} if self.version == 2 else {})

    def reply(self, id: int, request: Json, size: int) -> Iterator[float]:
        """Yields each time at which it is to go on."""
        orders, results = orders_of(request["messages"])
        tools = [tool["name"] for tool in request["tools"]]
        del request
        began, address = time.monotonic(), b'"request_id":%d,' % id * (self.version == 2)
        if "hold" in orders:
            yield from self.hold(id)
            return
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
            # Time in this buffer would be counted as the reader's delay.
            self.out.flush()

        text_reply, inputs = "ok", []
        if "measure" in orders:
            text_reply = f"ok {size} {len(tools)}"
        elif "cpu" in orders:
            text_reply = f"ok {time.process_time()}"
        elif "parallel" in orders and results:
            text_reply = f"ok {self.asked_at} {self.gathered_at}"
        elif "parallel" in orders:
            among = int(orders["parallel"])
            inputs = [{"n": n, "among": among} for n in range(among)]
            self.asked_at = time.time()
        elif results < int(orders.get("rounds", 0)):
            # A new input each round, or the turn would be taken for a loop.
            inputs = [{"n": results}]
        if inputs:
            call = {"type": "tool_use", "name": next(t for t in tools if t.endswith("echo"))}
            self.answer(id, [call | {"id": f"c{id}_{each['n']}", "input": each} for each in inputs])
        else:
            self.answer(id, [{"type": "text", "text": text_reply}])

    def answer(self, id: int, content: list[Json]) -> None:
        stop = "tool_use" if content[0]["type"] == "tool_use" else "end_turn"
        self.send(id=id, result={"content": content, "stop_reason": stop})

    def send(self, **message: object) -> None:
        self.out.write(framed(json.dumps({"jsonrpc": "2.0", **message}).encode()))


if __name__ == "__main__":
    Sidecar(*map(int, sys.argv[1:])).serve()
