"""What the clients did and were told, to be held against what was stored."""

import asyncio
import json
from collections import Counter
from dataclasses import dataclass, field

from .connection import Connection, Json
from .plans import Plan


def fingerprint(event: Json) -> int:
    return hash(json.dumps(event, sort_keys=True))


@dataclass
class Diary:
    faults: Counter[str] = field(default_factory=Counter)
    # What the power cuts took from the disk.
    losses: Counter[str] = field(default_factory=Counter)
    sessions: list[str] = field(default_factory=list)
    # Both by turn.
    accepted: dict[str, Plan] = field(default_factory=dict)
    results: dict[str, Json] = field(default_factory=dict)
    # The turns of each kind that ran to their end with no failed call.
    clean: Counter[str] = field(default_factory=Counter)
    # By session and `seq`.
    shown: dict[tuple[str, int], int] = field(default_factory=dict)
    # What was wrong on its face.
    complaints: list[str] = field(default_factory=list)
    # By session: the `seq` of the last ending that was shown, and the boot of the last event.
    _last_ending: dict[str, int] = field(default_factory=dict)
    _last_boot: dict[str, int] = field(default_factory=dict)
    _shown_count: int = 0
    _progress: asyncio.Event = field(default_factory=asyncio.Event)
    _is_closed: bool = False

    async def new_session(self, connection: Connection, model: str) -> str:
        session = await connection.new_session(model)
        self.sessions.append(session)
        return session

    def tell(self, result: Json) -> None:
        if self.results.setdefault(result["turn_id"], result) != result:
            self.complaints.append(f"turn {result['turn_id']} gave two results")

    def show(self, event: Json, after: int, boot: int) -> int:
        """Takes an event from a subscriber that had seen up to `after`, and gives the new one."""
        if "seq" not in event:
            return after
        session, seq = event["session_id"], int(event["seq"])
        if seq != after + 1:
            self.complaints.append(f"a subscriber of {session} got {seq} after {after}")
        if self.shown.setdefault((session, seq), fingerprint(event)) != fingerprint(event):
            self.complaints.append(f"{session} showed two different events as {seq}")
        self._last_boot[session] = boot
        if event["type"] == "turn_finished":
            self._last_ending[session] = seq
        self._shown_count += 1
        self._progress.set()
        return seq

    def resume(self, session: str, after: int, boot: int) -> int:
        """Where a subscriber that had seen up to `after` goes on.

        A power cut may take the events since the last ending, and their `seq` is then reused. So
        those are forgotten if there has been one.
        """
        if self._last_boot.get(session, boot) == boot:
            return after
        safe = self._last_ending.get(session, 0)
        seq = safe + 1
        while self.shown.pop((session, seq), None) is not None:
            seq += 1
        return safe

    async def progress(self, events: int) -> bool:
        """Waits for more events, so that faults keep step with the machine. False once closed."""
        goal = self._shown_count + events
        while self._shown_count < goal and not self._is_closed:
            self._progress.clear()
            await self._progress.wait()
        return not self._is_closed

    def close(self) -> None:
        self._is_closed = True
        self._progress.set()
