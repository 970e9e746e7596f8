"""The processes beneath this one. No other is ever looked at or signaled."""

import asyncio
import contextlib
import ctypes
import os
import signal
from collections import Counter
from pathlib import Path

PR_SET_CHILD_SUBREAPER = 36
GONE = (FileNotFoundError, ProcessLookupError)


def adopt_orphans() -> None:
    """Whatever outlives a killed daemon then stays beneath us, where it can be found."""
    if ctypes.CDLL(None, use_errno=True).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "cannot become a subreaper")


def children(pid: int) -> list[int]:
    found: list[int] = []
    with contextlib.suppress(*GONE):
        for task in Path(f"/proc/{pid}/task").iterdir():
            with contextlib.suppress(*GONE):
                found += map(int, (task / "children").read_text().split())
    return found


def descendants(pid: int) -> list[int]:
    return [each for child in children(pid) for each in (child, *descendants(child))]


def describe(pid: int) -> str:
    with contextlib.suppress(*GONE):
        command = Path(f"/proc/{pid}/cmdline").read_text().replace("\0", " ").strip()
        return f"process {pid}, {command or 'a zombie'}"
    return f"process {pid}"


def kill_beneath(ancestor: int, pid: int) -> bool:
    """The handle is taken before the check, so a number that was reused is never signaled."""
    with contextlib.suppress(*GONE), open(os.pidfd_open(pid), "rb", buffering=0) as handle:
        if pid in descendants(ancestor):
            signal.pidfd_send_signal(handle.fileno(), signal.SIGKILL)
            return True
    return False


async def readable(*descriptors: int) -> int:
    """The first of them that can be read."""
    loop = asyncio.get_running_loop()
    first: asyncio.Future[int] = loop.create_future()

    def found(descriptor: int) -> None:
        if not first.done():
            first.set_result(descriptor)

    for descriptor in descriptors:
        loop.add_reader(descriptor, found, descriptor)
    try:
        return await first
    finally:
        for descriptor in descriptors:
            loop.remove_reader(descriptor)


async def ended(pid: int) -> None:
    with contextlib.suppress(*GONE), open(os.pidfd_open(pid), "rb", buffering=0) as handle:
        await readable(handle.fileno())


def descriptors(pid: int) -> Counter[str]:
    """What a process has open, without the numbers that tell one socket or pipe from another."""
    kinds: Counter[str] = Counter()
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(*GONE):
            kinds[os.readlink(link).rstrip("0123456789[]")] += 1
    return kinds


def heap_bytes(pid: int) -> int:
    """Resident memory but for mapped files, which the kernel takes and gives back as it likes."""
    return int(Path(f"/proc/{pid}/status").read_text().partition("RssAnon:")[2].split()[0]) * 1024
