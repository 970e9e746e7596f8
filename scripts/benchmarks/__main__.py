import argparse
import os
import shutil
import time
from pathlib import Path
from tempfile import TemporaryFile

from .commands import command_start, download
from .console import console
from .crowd import crowd
from .floor import RECORD
from .footprint import burst, flood, idle, live
from .gateway import gateway, streams
from .growth import history, questions, stored, tools
from .jobs import database_load, queue, workers
from .neighbours import big_requests, big_sessions
from .setup import Setup, percentile, report
from .speed import deltas, together, turns
from .strace import is_installed
from .syncs import recovery, slow_syncs, syncs
from .undo import undo

TRACED_CASES = [syncs, slow_syncs, recovery]
CASES = [
    *(turns, deltas, together, crowd),
    *(idle, flood, live, burst),
    *(stored, questions, console, history, tools),
    *(big_sessions, big_requests),
    *(command_start, download, undo),
    *(gateway, streams),
    *(workers, queue, database_load),
    *TRACED_CASES,
]


def disk_sync() -> float:
    """Most of a turn's time is spent waiting for this."""
    times = []
    with TemporaryFile(buffering=0) as file:
        for _ in range(200):
            began = time.perf_counter()
            file.write(RECORD)
            os.fdatasync(file)
            times.append(time.perf_counter() - began)
    return percentile(times) * 1e3


def main() -> None:
    names = [case.__name__ for case in CASES]
    parser = argparse.ArgumentParser(prog="scripts/bench")
    parser.add_argument("--binary", type=Path, required=True, help="by default, a release build")
    parser.add_argument("--synaps", type=Path, help="an installed Synaps 0.11.1 to compare with")
    parser.add_argument("--litellm", type=Path, help="an installed LiteLLM proxy to compare with")
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(names)}; by default, all")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(names):
        parser.error(f"there is no case {unknown.pop()}; the cases are {', '.join(names)}")
    chosen = [case for case in CASES if case.__name__ in (options.cases or names)]
    if not is_installed() and (traced := [c.__name__ for c in chosen if c in TRACED_CASES]):
        parser.error(f"strace is not on PATH, and these cases need it: {', '.join(traced)}")
    if gateway in chosen and not (shutil.which("nginx") and shutil.which("wrk")):
        parser.error("the case gateway needs nginx and wrk on PATH")

    synaps = options.synaps and options.synaps.resolve()
    setup = Setup(options.binary.resolve(), synaps, options.litellm)
    report("each request", "bytes and tools", bytes=setup.request_bytes, tools=setup.tools)
    report("an append and its fdatasync", "ms", p50=disk_sync())
    for case in chosen:
        case(setup)


main()
