"""The command line."""

import argparse
import asyncio
import os
import shutil
import signal
import tempfile
import time
from pathlib import Path

from . import checks, processes, report
from .house import REPOSITORY, BrokenError, House
from .round import Options, Round

DEBUG_BUILD = REPOSITORY / os.environ.get("CARGO_TARGET_DIR", "target") / "debug/turnhouse"


def parse() -> tuple[Path, Options]:
    parser = argparse.ArgumentParser(
        description="Runs mixed turns under faults in a home of its own, and checks what they left."
    )
    parser.add_argument("seed", type=int, help="fixes the choices, though not their timing")
    parser.add_argument("--binary", type=Path, default=DEBUG_BUILD, help="default: the debug build")
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--kills", type=int, default=10, help="of the daemon; default: 10")
    length.add_argument(
        "--soak", type=float, metavar="MINUTES", help="keep one daemon, whose memory must stay flat"
    )
    parser.add_argument("--clients", type=int, default=4, help="default: 4")
    parser.add_argument(
        "--pace",
        type=float,
        default=0,
        metavar="SECONDS",
        help="a client's mean pause between turns",
    )
    args = parser.parse_args()
    if not args.binary.is_file():
        parser.error(f"there is no {args.binary}; run `cargo build`, or give --binary")
    if (
        args.clients < 1
        or min(args.kills, args.pace) < 0
        or (args.soak is not None and args.soak <= 0)
    ):
        parser.error("--clients and --soak must be above 0, and --kills and --pace at least 0")
    kills = 0 if args.soak else args.kills
    return args.binary.resolve(), Options(args.seed, kills, args.soak, args.clients, args.pace)


def main() -> int:
    binary, options = parse()
    processes.adopt_orphans()
    # So that a round which is ended from outside still takes its daemon with it.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    house = House(binary, Path(tempfile.mkdtemp(prefix="chaos-")).resolve())
    began, passed = time.monotonic(), False
    try:
        evidence = asyncio.run(Round(house, options).play())
        findings = checks.all_of(evidence)
        report.counts(evidence)
        report.verdicts(findings)
        passed = not any(findings.values())
    except* BrokenError as broken:
        for error in broken.exceptions:
            print(f"The round broke off: {error}")
    finally:
        house.close()
    took = f"{time.monotonic() - began:.0f} s, with {sum(os.times()[:4]):.0f} s of CPU"
    if passed:
        shutil.rmtree(house.root)
        print(f"Seed {options.seed} passed in {took}")
    else:
        print(f"Seed {options.seed} FAILED in {took}; its home is kept in {house.root}")
    return 0 if passed else 1
