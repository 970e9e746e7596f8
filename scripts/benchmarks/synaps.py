"""Drives Synaps 0.11.1, with its default settings."""

import json
import time
from pathlib import Path

from .process import PYTHON, SIDECAR, Daemon, Json, Session

# It routes an extension's model only under such a name, and with a login of any kind on file.
PLUGIN = "claude-bench"
LOGIN = {"type": "oauth", "refresh": "none", "access": "none", "expires": 9_999_999_999_999}


class Synaps(Daemon):
    def __init__(self, binary: Path, with_sidecar: bool = True) -> None:
        super().__init__(binary)
        base = self.root / "base"
        base.mkdir()
        (self.root / "user").mkdir()
        self.env |= {"SYNAPS_BASE_DIR": str(base), "SYNAPS_PROCESS_SCOPES": "0"}
        (base / "config").write_text(f"model = {PLUGIN}:p:plain\n")
        (base / "auth.json").write_text(json.dumps({"anthropic": LOGIN}))
        if with_sidecar:
            folder = base / "plugins" / PLUGIN / ".synaps-plugin"
            folder.mkdir(parents=True)
            extension = {
                "runtime": "process",
                "command": PYTHON[0],
                "args": [*PYTHON[1:], str(SIDECAR), "1", "0"],
                "permissions": ["providers.register", "tools.register"],
            }
            plugin = {"name": PLUGIN, "version": "1.0.0", "extension": extension}
            (folder / "plugin.json").write_text(json.dumps(plugin))

    def arguments(self) -> list[str]:
        return ["daemon", "--foreground", "--socket", str(self.socket)]

    def ping(self) -> None:
        Client(self).call(type="ping")

    def session(self, model: str = "plain") -> "Client":
        client, config = Client(self), {"model_override": f"{PLUGIN}:p:{model}"}
        client.id = client.call(type="attach", attach="create", config=config)["meta"]["id"]
        return client


class Client(Session):
    def __init__(self, daemon: Synaps) -> None:
        self.link, self.id = daemon.connect(), ""
        self.call(
            type="hello",
            protocol_version=3,
            client_version="0.11.1",
            client={"kind": "attach", "instance": "bench", "history": "digest"},
            cwd=str(daemon.work),
        )

    def call(self, **message: object) -> Json:
        self.link.send(message)
        reply: Json = json.loads(self.link.through(b"}"))
        if reply["type"] in ("error", "refused"):
            raise RuntimeError(reply)
        return reply

    def order(self, **command: str) -> None:
        self.link.send({"type": "cmd", "session_id": self.id, "cmd": command})

    def turn(self, orders: str) -> tuple[float, str]:
        began = time.perf_counter()
        self.order(cmd="submit", text=f"bench {orders}")
        lines = self.link.through(b'"ev":"idle"')
        seconds, text = time.perf_counter() - began, []
        for event in map(json.loads, lines.splitlines()):
            while "event" in event:
                event = event["event"]
            text += [event["text"]] if event.get("llm") == "text" else []
        return seconds, "".join(text)

    def close(self) -> None:
        self.order(cmd="end", reason="client_quit")
        while self.link.socket.recv(1 << 16).find(b'"ev":"ended"') < 0:
            pass
        self.link.socket.close()
