"""The command line."""

import argparse
import asyncio
import dataclasses
import os
import shutil
import signal
import tempfile
import time
from collections import Counter
from pathlib import Path

from teams.round import Round as TeamRound

from . import checks, processes, report
from .house import REPOSITORY, BrokenError, House
from .round import Options, Round

DEBUG_BUILD = REPOSITORY / os.environ.get("CARGO_TARGET_DIR", "target") / "debug/turnhouse"
# A cut takes longer as the records grow.
CUTS_PER_HOME = 100


def parse() -> tuple[Path, Options, int | None]:
    parser = argparse.ArgumentParser(
        description="Runs mixed turns under faults in a home of its own, and checks what they left."
    )
    parser.add_argument("seed", type=int, help="fixes the choices, though not their timing")
    parser.add_argument("--binary", type=Path, default=DEBUG_BUILD, help="default: the debug build")
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--kills", type=int, default=10, help="of the daemon; default: 10")
    length.add_argument(
        "--power-cuts",
        type=int,
        metavar="N",
        help=f"which lose unsynced writes; each {CUTS_PER_HOME} get a new home and the next seed",
    )
    length.add_argument(
        "--soak", type=float, metavar="MINUTES", help="keep one daemon, whose memory must stay flat"
    )
    length.add_argument(
        "--team",
        type=int,
        metavar="JOBS",
        help="run jobs on three machines and a PostgreSQL instead",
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
        or (args.power_cuts is not None and args.power_cuts < 1)
    ):
        parser.error(
            "--clients, --soak and --power-cuts must be above 0, and --kills and --pace at least 0"
        )
    if args.team is not None and args.team < 25:
        parser.error("--team needs at least 25 jobs")
    kills = 0 if args.soak or args.power_cuts else args.kills
    options = Options(args.seed, kills, args.power_cuts or 0, args.soak, args.clients, args.pace)
    return args.binary.resolve(), options, args.team


def main() -> int:
    binary, options, team_jobs = parse()
    processes.adopt_orphans()
    # So that a round which is ended from outside still takes its daemon with it.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if team_jobs:
        return 0 if play_as_a_team(binary, options.seed, team_jobs) else 1
    if options.power_cuts <= CUTS_PER_HOME:
        return 0 if play(binary, options, Counter()) else 1
    totals: Counter[str] = Counter()
    passed = []
    for number, done in enumerate(range(0, options.power_cuts, CUTS_PER_HOME)):
        cuts = min(CUTS_PER_HOME, options.power_cuts - done)
        each = dataclasses.replace(options, seed=options.seed + number, power_cuts=cuts)
        passed.append(play(binary, each, totals))
    report.table(f"In all, with {sum(passed)} of {len(passed)} rounds passed", totals)
    return 0 if all(passed) else 1


def play(binary: Path, options: Options, totals: Counter[str]) -> bool:
    """Runs one round in a new home, adds its counts to `totals`, and gives whether it passed."""
    # The suffix keeps its name, which output may quote, from ending like a mark.
    house = House(binary, Path(tempfile.mkdtemp(prefix="chaos-", suffix="x")).resolve())
    began, cpu_before, passed = time.monotonic(), sum(os.times()[:4]), False
    try:
        evidence = asyncio.run(Round(house, options).play())
        findings = checks.all_of(evidence)
        report.counts(evidence)
        report.verdicts(findings)
        totals.update(evidence.diary.faults + evidence.diary.losses)
        passed = not any(findings.values())
    except* BrokenError as broken:
        for error in broken.exceptions:
            print(f"The round broke off: {error}")
    finally:
        house.close()
    took = f"{time.monotonic() - began:.0f} s, with {sum(os.times()[:4]) - cpu_before:.0f} s of CPU"
    if passed:
        shutil.rmtree(house.root)
        print(f"Seed {options.seed} passed in {took}", flush=True)
    else:
        print(f"Seed {options.seed} FAILED in {took}; its home is kept in {house.root}", flush=True)
    return passed


def play_as_a_team(binary: Path, seed: int, jobs: int) -> bool:
    game, began, passed = TeamRound(binary, seed, jobs), time.monotonic(), False
    try:
        findings = game.play()
        report.table("Faults", game.faults)
        report.table("Endings", game.endings)
        report.verdicts(findings)
        passed = not any(findings.values())
    finally:
        game.close(keep=not passed)
    kept = f"; its homes are kept in {game.team.root}"
    took = f"in {time.monotonic() - began:.0f} s"
    print(f"Seed {seed} passed {took}" if passed else f"Seed {seed} FAILED {took}{kept}")
    return passed
