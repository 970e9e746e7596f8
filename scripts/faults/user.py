"""A client that runs turns, and after any break goes on as the API's page says it may."""

import asyncio
import contextlib
import random

from . import plans
from .connection import Connection, Json, RefusedError, connect
from .diary import Diary
from .house import PLANNED, House

QUEUED, APPROVED = "queued", "approved"
KINDS = (*plans.KINDS, QUEUED, APPROVED)
STEPS_PER_SESSION = 5


class User:
    def __init__(self, house: House, diary: Diary, dice: random.Random, pace: float) -> None:
        self._house, self._diary, self._dice, self._pace = house, diary, dice, pace
        self._kinds = plans.dealt(dice, KINDS)
        self._session: str | None = None
        self._after = self._steps = 0
        self._kind = ""
        self._due: list[plans.Plan] = []
        self._had_failed_call = False
        # For the faults to aim at.
        self.connection: Connection | None = None
        self.waiting_for: str | None = None

    async def run(self, enough: asyncio.Event) -> None:
        while self._due or not enough.is_set():
            with contextlib.suppress(ConnectionError):
                async with connect(self._house) as self.connection:
                    await self._converse(self.connection, enough)
            self.connection = self.waiting_for = None

    async def _converse(self, connection: Connection, enough: asyncio.Event) -> None:
        """Runs a session to its end. Called again after a break, it takes up the same one."""
        if self._session is None:
            self._session = await self._diary.new_session(connection, PLANNED)
            self._after = self._steps = 0
        self._after = self._diary.resume(self._session, self._after, connection.boot)
        connection.on_event = lambda event: self._watch(connection, event)
        try:
            await connection.call(
                "session.subscribe", session_id=self._session, after=self._after, approver=True
            )
        except RefusedError as refused:
            self._diary.complaints.append(f"in {self._session}, {refused}")
            self._session, self._due = None, []
            return
        while self._due or (self._steps < STEPS_PER_SESSION and not enough.is_set()):
            if not self._due:
                await asyncio.sleep(self._dice.uniform(0, 2 * self._pace))
                self._draw()
            await self._step(connection)
        self._session = None

    def _draw(self) -> None:
        self._kind, self._had_failed_call = next(self._kinds), False
        several = {QUEUED: ["stream", "non-idempotent", "text"], APPROVED: ["non-idempotent"]}
        self._due = [plans.plan(kind, self._dice) for kind in several.get(self._kind, [self._kind])]

    async def _step(self, connection: Connection) -> None:
        turns = [await self._start(connection, plan) for plan in self._due]
        for self.waiting_for in turns:
            self._diary.tell(await connection.call("turn.wait", turn_id=self.waiting_for))
        self.waiting_for = None
        # A result may overtake its events.
        page = await connection.call("session.get", session_id=self._session, after=self._after)
        while self._after < page["last_seq"]:
            await connection.receive(f"event {page['last_seq']} of {self._session}")
        completed = all(self._diary.results[turn]["status"] == "completed" for turn in turns)
        self._diary.clean[self._kind] += completed and not self._had_failed_call
        self._due, self._steps = [], self._steps + 1

    async def _start(self, connection: Connection, plan: plans.Plan) -> str:
        """The key makes it safe to ask again when the answer was lost."""
        started = await connection.call(
            "turn.start",
            session_id=self._session,
            prompt=plan.prompt,
            key=plan.tag,
            approval="ask" if self._kind == APPROVED else "auto",
        )
        turn: str = started["turn_id"]
        self._diary.accepted[turn] = plan
        return turn

    def _watch(self, connection: Connection, event: Json) -> None:
        self._after = self._diary.show(event, self._after, connection.boot)
        self._had_failed_call |= event["type"] == "tool_finished" and event["is_error"]
        if event["type"] == "approval_requested":
            connection.send("approval.answer", approval_id=event["approval_id"], decision="allow")
