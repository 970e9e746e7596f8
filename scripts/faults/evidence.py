"""All that a round left behind, gathered for the checks."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from . import plans
from .connection import Connection, Json, connect
from .diary import Diary
from .house import House


@dataclass
class Evidence:
    diary: Diary
    # Both by session, as the API gives them.
    events: dict[str, list[Json]] = field(default_factory=dict)
    histories: dict[str, list[Json]] = field(default_factory=dict)
    audit_lines: list[bytes] = field(default_factory=list)
    audit: list[Json] = field(default_factory=list)
    # What `audit verify` said, each time that it failed.
    verify_failures: list[str] = field(default_factory=list)
    trust_changes: list[tuple[str, str]] = field(default_factory=list)
    # What the witnesses logged, oldest first.
    requests: list[Json] = field(default_factory=list)
    shell_marks: list[str] = field(default_factory=list)
    leftovers: list[str] = field(default_factory=list)
    panics: list[str] = field(default_factory=list)
    # The kinds of faults and turns that never happened.
    missing: list[str] = field(default_factory=list)
    memory: list[int] = field(default_factory=list)

    def of_type(self, kind: str) -> Iterator[Json]:
        return (each for events in self.events.values() for each in events if each["type"] == kind)

    def records(self, event: str) -> Iterator[Json]:
        return (record for record in self.audit if record["event"] == event)

    def logged(self, kind: str) -> Iterator[Json]:
        return (request for request in self.requests if request["kind"] == kind)

    async def read_sessions(self, house: House) -> None:
        async with connect(house) as connection:
            for session in await _pages(connection, "session.list", "sessions"):
                id = session["session_id"]
                self.events[id] = await _replay(connection, id, session["last_seq"])
                messages = await _pages(connection, "session.get", "messages", session_id=id)
                self.histories[id] = messages

    async def verify(self, house: House) -> None:
        code, output = await house.attempt("audit", "verify")
        if code:
            self.verify_failures.append(output.strip())

    async def read_files(self, house: House) -> None:
        logs = [*sorted(house.home.glob("audit.0*.jsonl")), house.home / "audit.jsonl"]
        self.audit_lines = [line for log in logs for line in _whole_lines(log)]
        self.audit = list(map(_record, self.audit_lines))
        self.trust_changes = house.trust_changes
        await self.verify(house)
        logged = (line for log in house.home.glob("data/*/*.log") for line in _whole_lines(log))
        self.requests = sorted(map(json.loads, logged), key=lambda request: request["at"])
        self.shell_marks = [line.decode() for line in _whole_lines(house.work / plans.SHELL_MARKS)]
        said = (
            line
            for log in (house.output, *house.home.glob("logs/*.log*"))
            for line in _whole_lines(log)
        )
        self.panics = [line.decode(errors="replace") for line in said if b"panicked" in line]


def _record(line: bytes) -> Json:
    """A damaged line becomes a record that breaks the chain."""
    try:
        return {"seq": None, "prev": None, "event": None, **json.loads(line.decode())}
    except (ValueError, TypeError):
        return {"seq": None, "prev": None, "event": None}


def _whole_lines(path: Path) -> list[bytes]:
    return path.read_bytes().split(b"\n")[:-1] if path.exists() else []


async def _pages(connection: Connection, method: str, key: str, **params: object) -> list[Json]:
    page = await connection.call(method, **params)
    items: list[Json] = page[key]
    while "next" in page:
        page = await connection.call(method, after=page["next"], **params)
        items += page[key]
    return items


async def _replay(connection: Connection, session: str, last_seq: int) -> list[Json]:
    events: list[Json] = []
    connection.on_event = lambda event: events.extend([event] if "seq" in event else [])
    subscription = await connection.call("session.subscribe", session_id=session)
    while (events[-1]["seq"] if events else 0) < last_seq:
        await connection.receive(f"the replay of {session}")
    await connection.call("session.unsubscribe", subscription=subscription)
    return events
