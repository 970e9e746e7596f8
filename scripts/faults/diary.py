"""What the clients did and were told, to be held against what was stored."""

import asyncio
import json
from collections import Counter
from dataclasses import dataclass, field

from .connection import Json
from .plans import Plan


def fingerprint(event: Json) -> int:
    return hash(json.dumps(event, sort_keys=True))


@dataclass
class Diary:
    faults: Counter[str] = field(default_factory=Counter)
    # Both by turn.
    accepted: dict[str, Plan] = field(default_factory=dict)
    results: dict[str, Json] = field(default_factory=dict)
    # The turns of each kind that ran to their end with no failed call.
    clean: Counter[str] = field(default_factory=Counter)
    # By session and `seq`.
    shown: dict[tuple[str, int], int] = field(default_factory=dict)
    # What was wrong on its face.
    complaints: list[str] = field(default_factory=list)
    _progress: asyncio.Event = field(default_factory=asyncio.Event)
    _is_closed: bool = False

    def show(self, event: Json, after: int) -> int:
        """Takes an event from a subscriber that had seen up to `after`, and gives the new one."""
        if "seq" not in event:
            return after
        session, seq = event["session_id"], int(event["seq"])
        if seq != after + 1:
            self.complaints.append(f"a subscriber of {session} got {seq} after {after}")
        self.shown[session, seq] = fingerprint(event)
        self._progress.set()
        return seq

    async def progress(self, events: int) -> bool:
        """Waits for more events, so that faults keep step with the machine. False once closed."""
        goal = len(self.shown) + events
        while len(self.shown) < goal and not self._is_closed:
            self._progress.clear()
            await self._progress.wait()
        return not self._is_closed

    def close(self) -> None:
        self._is_closed = True
        self._progress.set()
