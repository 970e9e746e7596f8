"""The floor: the sidecar, driven directly over its stdio, with nothing checked or stored.

The durable floor adds only the syncs that Turnhouse's invariants need: one before each provider
call, one before each tool call, and one at the end of the turn.
"""

import json
import os
import subprocess
import tempfile
import time
from typing import Self

from .process import PYTHON, SIDECAR, Json, Session
from .sidecar import extra_tool, framed, take_frames

RECORD = b"x" * 400


class Floor:
    def __init__(
        self, request_bytes: int, tools: int, version: int = 1, durable: bool = False
    ) -> None:
        offered = [{"name": "echo"}, *map(extra_tool, range(tools - 1))]
        padding = "x" * (request_bytes - len(compact(offered)))
        self.fixed = compact({"tools": offered, "system_prompt": padding})[:-1]
        # Beside the daemons' homes, so on the same disk. `__exit__` closes it.
        self.journal = tempfile.TemporaryFile(buffering=0) if durable else None  # noqa: SIM115
        pipe = subprocess.PIPE
        command = [*PYTHON, str(SIDECAR), str(version), "0"]
        self.child = subprocess.Popen(command, stdin=pipe, stdout=pipe)

    def commit(self) -> None:
        if self.journal:
            self.journal.write(RECORD)
            os.fdatasync(self.journal)

    def call(self, method: str, params: str) -> bytearray:
        return self.exchange(framed(f'{{"id":1,"method":"{method}","params":{params}}}'.encode()))

    def exchange(self, frame: bytes) -> bytearray:
        """Gives all that came back, unparsed."""
        assert self.child.stdin and self.child.stdout
        self.commit()
        self.child.stdin.write(frame)
        self.child.stdin.flush()
        received = bytearray()
        while b'"result"' not in received[-300:] or not received.endswith(b"}}"):
            if not (chunk := os.read(self.child.stdout.fileno(), 1 << 16)):
                raise ConnectionError(f"the sidecar ended after {received[-300:]!r}")
            received += chunk
        return received

    def replay(self, requests: list[bytes]) -> float:
        """Gives the seconds for one turn's requests, which are sent as they were recorded."""
        frames = [framed(request) for request in requests]
        began = time.perf_counter()
        replies = [self.exchange(frame) for frame in frames]
        self.commit()
        seconds = time.perf_counter() - began
        content = json.loads(take_frames(replies[-1])[-1])["result"]["content"]
        if content != [{"type": "text", "text": "ok"}]:
            raise RuntimeError(f"the replay gave {content!r}")
        return seconds

    def session(self, model: str = "plain") -> "Loop":
        return Loop(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.child.communicate()
        if self.journal:
            self.journal.close()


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
        self.floor.commit()
        seconds = time.perf_counter() - began
        frames = map(json.loads, take_frames(received))
        streamed = "".join(frame["params"]["delta"] for frame in frames if "params" in frame)
        return seconds, streamed or reply["content"][0]["text"]

    def close(self) -> None:
        self.messages.clear()


def compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))
