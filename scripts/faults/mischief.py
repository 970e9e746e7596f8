"""The faults that leave the daemon running. Each counts only if it is seen to have struck."""

import contextlib
import random
from collections.abc import Awaitable, Callable

from . import plans, processes
from .connection import Connection, Json, connect
from .diary import Diary
from .house import MODELS, PLANNED, TOOLS, House
from .user import User

SCRIPT = "script:mock:default"
# More than the socket and the relay hold. It then fails, so that none of it fills the disk.
FLOOD = "flood 128 8192 && err enough"


class Mischief:
    def __init__(self, house: House, diary: Diary, users: list[User], dice: random.Random) -> None:
        self._house, self._diary, self._users, self._dice = house, diary, users, dice
        self.kinds: dict[str, Callable[[], Awaitable[bool]]] = {
            "kill a provider": lambda: self._kill_sidecar(
                MODELS, plans.plan("stream", dice), "text_delta"
            ),
            "kill a tool's sidecar": lambda: self._kill_sidecar(
                TOOLS, plans.slow_tools(), "tool_progress"
            ),
            "stall a client": self._stall,
            "drop a client": self._drop,
            "cancel a turn": self._cancel,
            "disable and enable": self._disable,
            "revoke and grant": self._revoke,
            "break and mend trust.json": self._break_trust,
        }
        self._deck = plans.dealt(dice, list(self.kinds))

    async def strike(self) -> None:
        kind = next(self._deck)
        with contextlib.suppress(ConnectionError):
            struck = await self.kinds[kind]()
            self._diary.faults[kind] += struck

    async def _kill_sidecar(self, id: str, plan: plans.Plan, sign: str) -> bool:
        """Strikes at the `sign` that a turn of our own is in the sidecar. Others may be, too."""
        async with connect(self._house) as connection:
            session = await self._diary.new_session(connection, PLANNED)
            seen = await self._watch(connection, session)
            started = await connection.call("turn.start", session_id=session, prompt=plan.prompt)
            self._diary.accepted[started["turn_id"]] = plan
            while not seen & {sign, "turn_finished"}:
                await connection.receive(f"{sign} in {session}")
            listed = (await connection.call("extension.list"))["extensions"]
            pid = next(each.get("pid") for each in listed if each["id"] == id)
            killed = pid is not None and processes.kill_beneath(self._house.daemon.pid, pid)
            struck = killed and "turn_finished" not in seen
            self._diary.tell(await connection.call("turn.wait", **started))
        return struck

    async def _stall(self) -> bool:
        """A subscriber reads nothing until the turn has ended, and must then miss no record."""
        async with connect(self._house) as runner, connect(self._house) as stalled:
            session = await self._diary.new_session(runner, SCRIPT)
            seen = await self._watch(stalled, session)
            with stalled.deaf():
                self._diary.tell(await runner.call("turn.run", session_id=session, prompt=FLOOD))
            while "turn_finished" not in seen:
                await stalled.receive("the ending that a stalled client is owed")
        return "lagged" in seen

    async def _watch(self, connection: Connection, session: str) -> set[str]:
        """Subscribes, and gives a set that gains each event's type."""
        after, seen = 0, set[str]()

        def note(event: Json) -> None:
            nonlocal after
            after = self._diary.show(event, after, connection.boot)
            seen.add(event["type"])

        connection.on_event = note
        await connection.call("session.subscribe", session_id=session)
        return seen

    def _busy_user(self) -> User | None:
        busy = [user for user in self._users if user.waiting_for]
        return self._dice.choice(busy) if busy else None

    async def _drop(self) -> bool:
        if (user := self._busy_user()) and user.connection:
            user.connection.drop()
            return True
        return False

    async def _cancel(self) -> bool:
        if not (user := self._busy_user()):
            return False
        turn = user.waiting_for
        async with connect(self._house) as connection:
            await connection.call("turn.cancel", turn_id=turn)
            result = await connection.call("turn.wait", turn_id=turn)
        self._diary.tell(result)
        return bool(result["status"] == "canceled")

    async def _disable(self) -> bool:
        target = self._dice.choice([MODELS, f"{MODELS}:lab"])
        await self._house.trust("disable", target)
        refused = await self._is_refused("trust_disabled")
        await self._house.trust("enable", target)
        return refused

    async def _revoke(self) -> bool:
        id = self._dice.choice([MODELS, TOOLS])
        await self._house.trust("revoke", id)
        refused = await self._is_refused("untrusted", f"{id}:lab:plan")
        await self._house.trust("grant", id, "--yes")
        return refused

    async def _break_trust(self) -> bool:
        path = self._house.home / "trust.json"
        sound = path.read_bytes()
        if self._dice.random() < 0.25:
            path.unlink()
        else:
            path.write_bytes(sound[: self._dice.randrange(len(sound.rstrip()))])
        try:
            return await self._is_refused("trust_unreadable")
        finally:
            path.write_bytes(sound)

    async def _is_refused(self, code: str, model: str = PLANNED) -> bool:
        """Tries a turn that trust.json now forbids."""
        with contextlib.suppress(ConnectionError):
            async with connect(self._house) as connection:
                session = await self._diary.new_session(connection, model)
                prompt = plans.plan("text", self._dice).prompt
                result = await connection.call("turn.run", session_id=session, prompt=prompt)
            self._diary.tell(result)
            if result.get("error", {}).get("code") == code:
                return True
            self._diary.complaints.append(f"a turn that was due {code} gave {result}")
        return False
