"""Drives Turnhouse, with its default settings."""

import json
import shutil
import subprocess
import time
from pathlib import Path
from typing import Any

from .process import PYTHON, SIDECAR, Daemon, Json, Session, wait_until
from .sidecar import MAX_CONCURRENCY, take_frames

# Few enough that neither side fills the socket while the other is still writing.
PIPELINE_DEPTH = 200


class Turnhouse(Daemon):
    def __init__(
        self, binary: Path, version: int | None = 1, extra_tools: int = 0, config: str = ""
    ) -> None:
        """With no `version` of the protocol, it has no extension."""
        super().__init__(binary)
        self.home = self.root / "home"
        self.sidecar_data = self.home / "data" / "bench"
        self.env |= {"TURNHOUSE_HOME": str(self.home), "TURNHOUSE_SOCKET": str(self.socket)}
        self.settings: Json = {"cwd": str(self.work), "approval": "auto"}
        if config:
            self.home.mkdir(mode=0o700)
            (self.home / "config.toml").write_text(config)
        if version:
            self.install(version, extra_tools)

    def install(self, version: int, extra_tools: int, name: str = "bench") -> None:
        folder = self.root / name
        folder.mkdir()
        shutil.copy(SIDECAR, folder)
        manifest = {
            "protocol_version": version,
            "command": PYTHON[0],
            "args": [*PYTHON[1:], SIDECAR.name, str(version), str(extra_tools)],
            "permissions": ["providers.register", "tools.register"],
            "commands": [{"name": "record", "interactive": True}],
        }
        (folder / "extension.json").write_text(json.dumps(manifest))
        self.command("ext", "install", str(folder), "--yes")

    def command(self, *args: str) -> None:
        subprocess.run([self.binary, *args], env=self.env, capture_output=True, check=True)

    def arguments(self) -> list[str]:
        return ["daemon"]

    def ping(self) -> None:
        Client(self).call("daemon.status")

    def session(self, model: str = "plain") -> "Client":
        client = Client(self)
        client.id = client.open(model)
        return client

    def hold_turns(self, count: int) -> list[str]:
        """Starts turns, each in a new session, that wait for `release_turns`. Gives their ids."""
        client = Client(self)
        turns = [{"session_id": id, "prompt": "bench hold=1"} for id in client.create_many(count)]
        started = client.call_many("turn.start", turns)
        held, expected = self.sidecar_data / "held", min(count, MAX_CONCURRENCY)
        wait_until(
            f"the sidecar holds {expected} requests",
            lambda: held.exists() and held.stat().st_size == expected,
        )
        self.wait_until_quiet()
        client.close()
        return [each["turn_id"] for each in started]

    def release_turns(self) -> None:
        (self.sidecar_data / "release").touch()

    def results_of(self, turns: list[str]) -> list[Json]:
        client = Client(self)
        results = client.call_many("turn.wait", [{"turn_id": id} for id in turns])
        client.close()
        return results

    def last_requests(self, count: int) -> list[bytes]:
        """Up to three, byte for byte as the sidecar received them."""
        client = Client(self)
        client.call("extension.invoke", id="bench", command="record")
        client.close()
        return take_frames(bytearray((self.sidecar_data / "requests").read_bytes()))[-count:]


class Client(Session):
    def __init__(self, daemon: Turnhouse) -> None:
        self.link, self.settings, self.id = daemon.connect(), daemon.settings, ""

    def send(self, method: str, **params: object) -> None:
        self.link.socket.sendall(encode(method, params))

    def reply(self) -> Json:
        reply: Json = json.loads(self.link.through(b'"id":7,').splitlines()[-1])
        return reply

    def call(self, method: str, **params: object) -> Any:
        self.send(method, **params)
        return result_of(self.reply())

    def call_encoded(self, request: bytes) -> Json:
        """Gives the whole reply. A large request that is encoded first holds up no other thread."""
        self.link.socket.sendall(request)
        return self.reply()

    def call_many(self, method: str, params: list[Json]) -> list[Json]:
        """Pipelines the requests, on a connection that has no subscription."""
        results = []
        for first in range(0, len(params), PIPELINE_DEPTH):
            some = params[first : first + PIPELINE_DEPTH]
            requests = (encode(method, each, id) for id, each in enumerate(some))
            self.link.socket.sendall(b"".join(requests))
            replies = [json.loads(self.link.through(b"}")) for _ in some]
            results += [result_of(each) for each in sorted(replies, key=lambda each: each["id"])]
        return results

    def create(self, model: str = "plain", sidecar: str = "bench") -> str:
        made = self.call("session.create", model=f"{sidecar}:p:{model}", **self.settings)
        return str(made["session_id"])

    def create_many(self, count: int) -> list[str]:
        params = [{"model": "bench:p:plain", **self.settings}] * count
        return [made["session_id"] for made in self.call_many("session.create", params)]

    def open(self, model: str) -> str:
        session = self.create(model)
        self.call("session.subscribe", session_id=session)
        return session

    def begin(self, orders: str, session: str = "") -> None:
        self.send("turn.start", session_id=session or self.id, prompt=f"bench {orders}")

    def turn(self, orders: str) -> tuple[float, str]:
        began = time.perf_counter()
        self.begin(orders)
        lines = self.link.through(b'"type":"turn_finished"')
        seconds = time.perf_counter() - began
        return seconds, text_of(events_in(lines))

    def close(self) -> None:
        self.link.socket.close()


def encode(method: str, params: Json, id: int = 7) -> bytes:
    request = {"jsonrpc": "2.0", "id": id, "method": method, "params": params}
    return json.dumps(request, separators=(",", ":")).encode() + b"\n"


def long_prompt(size: int) -> str:
    """The sidecar takes what follows `bench` for orders, so the filler comes first."""
    return "x" * size + " bench "


def result_of(reply: Json) -> Any:
    if "error" in reply:
        raise RuntimeError(reply["error"])
    return reply["result"]


def check_ok(*results: Json) -> None:
    for result in results:
        if (result["status"], result["text"]) != ("completed", "ok"):
            raise RuntimeError(result)


def events_in(lines: bytes) -> list[Json]:
    messages = map(json.loads, lines.splitlines())
    return [message["params"]["result"] for message in messages if "params" in message]


def text_of(events: list[Json]) -> str:
    """What was streamed, or else the reply. The turn must have completed."""
    if events[-1]["status"] != "completed":
        raise RuntimeError(events[-1])
    streamed = "".join(event["text"] for event in events if event["type"] == "text_delta")
    return streamed or str(events[-1]["text"])
