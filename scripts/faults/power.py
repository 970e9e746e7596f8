"""Power cuts: every process that writes to the home dies, and unsynced writes are lost."""

import random

from .diary import Diary
from .disk import Disk, read_records
from .house import BrokenError, House
from .journal import Journal

# Long enough that many cuts fall inside a sync.
SYNC_MS = 2


class Power:
    """It must be made before the house runs anything."""

    def __init__(self, house: House, diary: Diary, dice: random.Random) -> None:
        self._house, self._diary, self._dice = house, diary, dice
        self._journal, self._disk = Journal(house.root, house.home, SYNC_MS), Disk(house.home)
        house.env |= self._journal.env

    async def cut(self) -> None:
        async with self._house.halted():
            self._catch_up()
            self._diary.losses.update(self._disk.cut(self._dice))
            self._disk.rewrite_home()
            self._house.boot += 1

    async def crash(self) -> None:
        """Loses nothing yet: the next daemon reads unsynced writes, which a cut can still take."""
        async with self._house.halted():
            self._catch_up()
            # A write that was made but not yet journaled has to be undone.
            self._disk.rewrite_home()

    def require_whole_journal(self) -> None:
        """After a clean stop. It shows that no write went by a call that the shim misses."""
        self._catch_up()
        if self._disk.cached() != read_records(self._house.home):
            raise BrokenError("the journal does not account for what the records hold")

    def _catch_up(self) -> None:
        self._disk.replay(self._journal.read())
        self._journal.clear()
