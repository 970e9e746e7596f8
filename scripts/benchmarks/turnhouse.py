"""Drives Turnhouse, with its default settings."""

import json
import shutil
import subprocess
import time
from pathlib import Path
from typing import Any

from .process import PYTHON, SIDECAR, Daemon, Json, Session


class Turnhouse(Daemon):
    def __init__(self, binary: Path, version: int | None = 1, extra_tools: int = 0) -> None:
        """With no `version` of the protocol, it has no extension."""
        super().__init__(binary)
        self.home = self.root / "home"
        self.env |= {"TURNHOUSE_HOME": str(self.home), "TURNHOUSE_SOCKET": str(self.socket)}
        self.settings: Json = {"cwd": str(self.work), "approval": "auto"}
        if version:
            self.install(version, extra_tools)

    def install(self, version: int, extra_tools: int) -> None:
        folder = self.root / "bench"
        folder.mkdir()
        shutil.copy(SIDECAR, folder)
        manifest = {
            "protocol_version": version,
            "command": PYTHON[0],
            "args": [*PYTHON[1:], SIDECAR.name, str(version), str(extra_tools)],
            "permissions": ["providers.register", "tools.register"],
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


class Client(Session):
    def __init__(self, daemon: Turnhouse) -> None:
        self.link, self.settings, self.id = daemon.connect(), daemon.settings, ""

    def send(self, method: str, **params: object) -> None:
        self.link.send({"jsonrpc": "2.0", "id": 7, "method": method, "params": params})

    def call(self, method: str, **params: object) -> Any:
        self.send(method, **params)
        reply = json.loads(self.link.through(b'"id":7,').splitlines()[-1])
        if "error" in reply:
            raise RuntimeError(reply["error"])
        return reply["result"]

    def create(self, model: str = "plain") -> str:
        made = self.call("session.create", model=f"bench:p:{model}", **self.settings)
        return str(made["session_id"])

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


def events_in(lines: bytes) -> list[Json]:
    messages = map(json.loads, lines.splitlines())
    return [message["params"]["result"] for message in messages if "params" in message]


def text_of(events: list[Json]) -> str:
    """What was streamed, or else the reply. The turn must have completed."""
    if events[-1]["status"] != "completed":
        raise RuntimeError(events[-1])
    streamed = "".join(event["text"] for event in events if event["type"] == "text_delta")
    return streamed or str(events[-1]["text"])
