"""What a daemon still holds once it is idle, and what outlives it."""

import asyncio
import os
import signal
import time
from collections import Counter
from collections.abc import Callable

from . import processes
from .house import House

PATIENCE_S = 15


async def baseline(house: House) -> Counter[str]:
    """Taken in a home with no extensions yet, since a daemon starts those of its own accord."""
    await house.start()
    descriptors = processes.descriptors(house.daemon.pid)
    await house.end(signal.SIGTERM)
    return descriptors


async def at_rest(house: House, at_start: Counter[str]) -> list[str]:
    """With no client and its sidecars stopped for idleness, it should be as it was at its start."""

    def held() -> list[str]:
        extra = processes.descriptors(house.daemon.pid) - at_start
        # One connection to undo's database is opened at its first use, and kept.
        extra -= Counter({kind for kind in extra if "/undo/undo.db" in kind})
        beneath = map(processes.describe, processes.descendants(house.daemon.pid))
        return [*beneath, *(f"{count} more of {kind}" for kind, count in extra.items())]

    return [f"the idle daemon has {each}" for each in await _lasting(held)]


async def after_stop(house: House) -> list[str]:
    def alive() -> list[str]:
        house.reap()
        return list(map(processes.describe, processes.descendants(os.getpid())))

    return [f"{each} outlived its daemon" for each in await _lasting(alive)]


async def _lasting(look: Callable[[], list[str]]) -> list[str]:
    """Polls, since nothing announces that a descriptor was closed."""
    deadline = time.monotonic() + PATIENCE_S
    while (found := look()) and time.monotonic() < deadline:
        await asyncio.sleep(0.05)
    return found
