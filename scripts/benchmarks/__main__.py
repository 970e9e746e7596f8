import argparse
import os
import time
from pathlib import Path
from tempfile import TemporaryFile

from .footprint import flood, idle
from .growth import history, stored, tools
from .setup import Setup, percentile, report
from .speed import beside, crowd, deltas, together, turns

CASES = [turns, beside, deltas, together, crowd, idle, flood, stored, history, tools]


def disk_sync() -> float:
    """Most of a turn's time is spent waiting for this."""
    times = []
    with TemporaryFile(buffering=0) as file:
        for _ in range(200):
            began = time.perf_counter()
            file.write(b"x" * 400)
            os.fdatasync(file)
            times.append(time.perf_counter() - began)
    return percentile(times) * 1e3


def main() -> None:
    names = [case.__name__ for case in CASES]
    parser = argparse.ArgumentParser(prog="scripts/bench")
    parser.add_argument("--binary", type=Path, required=True, help="by default, a release build")
    parser.add_argument("--synaps", type=Path, help="an installed Synaps 0.11.1 to compare with")
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(names)}; by default, all")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(names):
        parser.error(f"there is no case {unknown.pop()}; the cases are {', '.join(names)}")

    setup = Setup(options.binary.resolve(), options.synaps and options.synaps.resolve())
    report("each request", "bytes and tools", bytes=setup.request_bytes, tools=setup.tools)
    report("an append and its fdatasync", "ms", p50=disk_sync())
    for case in CASES:
        if case.__name__ in (options.cases or names):
            case(setup)


main()
