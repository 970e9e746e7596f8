"""One round: users and faults side by side, then a quiet end, and the evidence."""

import asyncio
import contextlib
import random
import signal
from collections import Counter
from dataclasses import dataclass

from . import leftovers, soak, user
from .diary import Diary
from .evidence import Evidence
from .house import BrokenError, House
from .mischief import Mischief
from .power import Power

KILL, EARLY_KILL = "kill the daemon", "kill the daemon as it starts"
CUT, EARLY_CUT = "cut the power", "cut the power as the daemon starts"
# How long the last daemon has to show every kind of fault and turn.
PATIENCE_S = 90


@dataclass(frozen=True)
class Options:
    seed: int
    kills: int
    power_cuts: int
    soak_minutes: float | None
    clients: int
    pace: float


class Round:
    def __init__(self, house: House, options: Options) -> None:
        self._house, self._options, self._diary = house, options, Diary()
        self._users = [
            user.User(house, self._diary, self._dice(f"user {number}"), options.pace)
            for number in range(options.clients)
        ]
        self._mischief = Mischief(house, self._diary, self._users, self._dice("mischief"))
        self._enough = asyncio.Event()

    async def play(self) -> Evidence:
        house, evidence = self._house, Evidence(self._diary)
        power = Power(house, self._diary, self._dice("disk")) if self._options.power_cuts else None
        at_start = await leftovers.baseline(house)
        await house.furnish()
        await house.start()
        async with asyncio.TaskGroup() as tasks:
            for each in self._users:
                tasks.create_task(each.run(self._enough))
            tasks.create_task(self._make_mischief())
            await self._kill_daemons()
            if power:
                await self._cut_power(power, evidence)
            if self._options.soak_minutes:
                evidence.memory = await soak.sample(house.daemon.pid, self._options.soak_minutes)
            evidence.missing = await self._see_every_kind()
            self._enough.set()
            self._diary.close()
        evidence.leftovers = await leftovers.at_rest(house, at_start)
        await evidence.read_sessions(house)
        if code := await house.end(signal.SIGTERM):
            raise BrokenError(f"the last daemon stopped with {code}")
        evidence.leftovers += await leftovers.after_stop(house)
        await evidence.read_files(house)
        if power:
            power.require_whole_journal()
            for session in self._diary.sessions:
                self._diary.resume(session, 0, house.boot)
        return evidence

    def _dice(self, role: str) -> random.Random:
        """The seed fixes what each role chooses. How the roles interleave is up to the machine."""
        return random.Random(f"{self._options.seed} {role}")

    async def _make_mischief(self) -> None:
        dice = self._dice("pauses")
        while await self._diary.progress(dice.randint(5, 60)):
            await self._mischief.strike()

    async def _kill_daemons(self) -> None:
        house, faults, dice = self._house, self._diary.faults, self._dice("kills")
        for number in range(self._options.kills):
            await self._diary.progress(dice.randint(1, 150))
            await asyncio.sleep(dice.uniform(0, 0.01))
            await house.end(signal.SIGKILL)
            faults[KILL] += 1
            if number % 4 == 0:
                # Recovery has to survive a crash of its own.
                house.launch()
                await asyncio.sleep(dice.uniform(0, 0.03))
                await house.end(signal.SIGKILL)
                faults[EARLY_KILL] += 1
            house.reap()
            await house.start()
            if faults[KILL] % 100 == 0:
                print(f"{faults[KILL]} kills, {len(self._diary.accepted)} turns", flush=True)

    async def _cut_power(self, power: Power, evidence: Evidence) -> None:
        house, faults, dice = self._house, self._diary.faults, self._dice("cuts")
        for number in range(self._options.power_cuts):
            await self._diary.progress(dice.randint(1, 100))
            await asyncio.sleep(dice.uniform(0, 0.01))
            if number % 5 == 2:
                # The next daemon must not vouch for what this one wrote and never synced.
                await power.crash()
                faults[KILL] += 1
                await house.start()
                await asyncio.sleep(dice.uniform(0, 0.02))
            await power.cut()
            faults[CUT] += 1
            if number % 4 == 0:
                house.launch()
                await asyncio.sleep(dice.uniform(0, 0.05))
                await power.cut()
                faults[EARLY_CUT] += 1
            # A command restores the log too, so most cuts are left for the daemon to find.
            if number % 3 == 1:
                await evidence.verify(house)
            house.reap()
            await house.start()

    async def _see_every_kind(self) -> list[str]:
        """On the last daemon alone, since only what that one leaks can be seen.

        Power cuts are not after leaks, so their whole round counts.
        """
        diary = self._diary
        before = Counter[str]() if self._options.power_cuts else diary.faults + diary.clean

        def missing() -> list[str]:
            since = diary.faults + diary.clean - before
            return [kind for kind in (*self._mischief.kinds, *user.KINDS) if not since[kind]]

        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE_S * (1 + self._options.pace)):
                while missing():
                    await diary.progress(1)
        return missing()
