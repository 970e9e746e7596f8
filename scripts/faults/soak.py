"""The daemon's memory over a long run."""

import asyncio
from statistics import median

from . import processes

SAMPLES = 600
MIB = 1 << 20
# What the allocator's ups and downs may account for.
SLACK_BYTES, SLACK_SHARE = MIB, 0.05


async def sample(pid: int, minutes: float) -> list[int]:
    samples = []
    for _ in range(SAMPLES):
        await asyncio.sleep(minutes * 60 / SAMPLES)
        samples.append(processes.heap_bytes(pid))
    return samples


def medians(samples: list[int], parts: int) -> list[float]:
    size = len(samples) // parts
    return [median(samples[at * size : (at + 1) * size]) for at in range(parts)]


def growth(samples: list[int]) -> list[str]:
    """The first third is the warm-up, and the last may be no higher than the second."""
    _, warm, late = medians(samples, 3)
    if late - warm <= max(SLACK_BYTES, warm * SLACK_SHARE):
        return []
    return [f"it grew from {warm / MIB:.1f} to {late / MIB:.1f} MiB after the warm-up"]
