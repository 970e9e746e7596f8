"""The floor: the sidecar, driven directly over its stdio, with nothing checked or stored."""

import json
import os
import subprocess
import time
from typing import Self

from .process import PYTHON, SIDECAR, Json, Session
from .sidecar import extra_tool, framed, take_frame


class Floor:
    def __init__(self, request_bytes: int, tools: int) -> None:
        offered = [{"name": "echo"}, *map(extra_tool, range(tools - 1))]
        padding = "x" * (request_bytes - len(compact(offered)))
        self.fixed = compact({"tools": offered, "system_prompt": padding})[:-1]
        pipe = subprocess.PIPE
        self.child = subprocess.Popen([*PYTHON, SIDECAR, "1", "0"], stdin=pipe, stdout=pipe)

    def call(self, method: str, params: str) -> bytearray:
        """Gives all that came back, unparsed."""
        assert self.child.stdin and self.child.stdout
        self.child.stdin.write(framed(f'{{"id":1,"method":"{method}","params":{params}}}'.encode()))
        self.child.stdin.flush()
        received = bytearray()
        while b'"result"' not in received[-300:] or not received.endswith(b"}}"):
            received += os.read(self.child.stdout.fileno(), 1 << 16)
        return received

    def session(self, model: str = "plain") -> "Loop":
        return Loop(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.child.communicate()


class Loop(Session):
    def __init__(self, floor: Floor) -> None:
        self.floor = floor
        self.messages: list[Json] = []

    def turn(self, orders: str) -> tuple[float, str]:
        began = time.perf_counter()
        self.messages.append({"role": "user", "content": f"bench {orders}"})
        while True:
            params = f'{self.floor.fixed},"messages":{compact(self.messages)}}}'
            received = self.floor.call("provider.stream", params)
            reply = json.loads(received[received.rindex(b"\r\n") :])["result"]
            self.messages.append({"role": "assistant", "content": reply["content"]})
            if reply["stop_reason"] == "end_turn":
                break
            self.floor.call("tool.call", '{"name":"echo","input":{}}')
            result = {"type": "tool_result", "content": "echoed"}
            self.messages.append({"role": "user", "content": [result]})
        seconds = time.perf_counter() - began
        frames = map(json.loads, iter(lambda: take_frame(received) or b"", b""))
        streamed = "".join(frame["params"]["delta"] for frame in frames if "params" in frame)
        return seconds, streamed or reply["content"][0]["text"]

    def close(self) -> None:
        self.messages.clear()


def compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))
