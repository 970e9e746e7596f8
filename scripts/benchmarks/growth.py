"""What happens as the stored sessions, the audit log, a history and the tools grow."""

import hashlib
import json
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import partial

from .process import Daemon
from .setup import Setup, percentile, report, timed
from .speed import fresh
from .synaps import Synaps
from .turnhouse import Client, Turnhouse

ROTATE_BYTES = 64 << 20
FIRST_DAY = datetime(2026, 1, 1)
QUESTIONS = [
    "list --since 2026-02-03 --until 2026-02-03 --model *:m3",
    "list --project /src/p4 --event provider_intent --model *:m3",
    "list --session s5000",
    "list --event spawn",
    "summary",
    "summary --since 2026-01-09T12:00 --until 2026-02-20T06:00 --by project",
]


def vary(call: int, first_day: datetime = FIRST_DAY) -> dict[str, object]:
    """Spreads calls over two months, 7 models and 20 projects, with 50 to a session."""
    moment = first_day + timedelta(seconds=10 * call)
    caller = {"user": "u", "machine": "m", "project": f"/src/p{call // 50 % 20}"}
    return {
        "timestamp": moment.strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        "session_id": f"s{call // 50}",
        "model_id": f"m{call % 7}",
        "caller": caller,
    }


def lengthen_audit_log(
    daemon: Turnhouse, records: int, changes: Callable[[int], dict[str, object]] = vary
) -> None:
    """Repeats the log's last intent and outcome, chained and rotated as the daemon would."""
    path = daemon.home / "audit.jsonl"
    lines = path.read_bytes().splitlines()
    pair, line = [json.loads(line) for line in lines[-2:]], lines[-1]
    file = path.open("ab")
    for number, seq in enumerate(range(len(lines) + 1, records + 2)):
        changed = {
            "seq": seq,
            "prev": hashlib.sha256(line).hexdigest(),
            "call_id": f"{number // 2}",
        } | changes(number // 2)
        line = json.dumps(pair[number % 2] | changed, separators=(",", ":")).encode()
        file.write(line + b"\n")
        if file.tell() >= ROTATE_BYTES:
            file.close()
            path.rename(daemon.home / f"audit.{seq:012}.jsonl")
            file = path.open("ab")
    file.close()


@contextmanager
def well_used(setup: Setup, sessions: int, records: int) -> Iterator[Turnhouse]:
    with setup.turnhouse(2) as daemon:
        client = Client(daemon)
        for _ in range(sessions):
            client.call("turn.run", session_id=client.create(), prompt="bench ")
        daemon.stop()
        lengthen_audit_log(daemon, records)
        daemon.command("audit", "verify")
        # As any daemon that wrote these records would have, this one checkpoints them.
        daemon.start()
        yield daemon


def restart(daemon: Daemon) -> float:
    daemon.stop()
    return daemon.start() * 1e3


def stored(setup: Setup) -> None:
    for sessions, records in [(1000, 100_000), (10_000, 1_000_000)]:
        what = f"{sessions:,} sessions, {records:,} records"
        with well_used(setup, sessions, records) as daemon:
            starts = {"turnhouse": percentile([restart(daemon) for _ in range(21)])}
            turn = percentile([fresh(daemon, "") for _ in range(200)]) * 1e3
            memory = daemon.memory("RssAnon")
        if setup.synaps:
            with Synaps(setup.synaps, with_sidecar=False) as peer:
                starts["synaps"] = percentile([restart(peer) for _ in range(21)])
        report(f"start with {what}", "ms", **starts)
        report("then a turn", "ms and private MiB", turn=turn, memory=memory)


def questions(setup: Setup) -> None:
    def ms(line: str) -> float:
        began = time.perf_counter()
        daemon.command("audit", *line.split(), "--json")
        return (time.perf_counter() - began) * 1e3

    with well_used(setup, 1, 1_000_000) as daemon:
        report("indexing 1,000,000 records", "ms", turnhouse=ms("reindex"))
        for line in QUESTIONS:
            report(f"audit {line}", "ms", turnhouse=percentile([ms(line) for _ in range(11)]))
    with setup.turnhouse(2) as daemon:
        fresh(daemon, "")
        daemon.stop()
        lengthen_audit_log(daemon, 1_000_000, lambda _: {})
        daemon.start()
        daemon.stop()
        budget = '[[budgets]]\nper = "month"\ncalls = 1000000000'
        (daemon.home / "config.toml").write_text(budget)
        daemon.start()
        report("the first turn under a budget", "ms", turnhouse=fresh(daemon, "") * 1e3)


def report_beside_floors(
    setup: Setup, what: str, daemon: Turnhouse, turn: Callable[[], float], calls: int, samples: int
) -> None:
    """After each turn, both floors send the very requests that it made, which number `calls`."""
    times = defaultdict(list)
    with setup.floor(2) as floor, setup.floor(2, durable=True) as durable_floor:
        for _ in range(1 + samples):
            times["turnhouse"].append(turn())
            requests = daemon.last_requests(calls)
            times["floor"].append(floor.replay(requests))
            times["durable_floor"].append(durable_floor.replay(requests))
    # The first sample waits for the sidecars to start.
    ms = {name: percentile(each[1:]) * 1e3 for name, each in times.items()}
    report(what, "ms", **ms)
    ratios = {name: ms["turnhouse"] / ms[name] for name in ("floor", "durable_floor")}
    report("that turn over each floor", "times", **ratios)
    memory, size = daemon.memory("RssAnon"), len(requests[0]) / 1000
    report("with it", "private MiB and kB", memory=memory, request=size)


def history(setup: Setup) -> None:
    samples = 21
    for turns in (200, 2000):
        with setup.turnhouse(2) as daemon:
            turn = partial(timed, daemon.session(), "x" * 200)
            for _ in range(turns - samples - 1):
                turn()
            report_beside_floors(setup, f"a history of {turns:,} turns", daemon, turn, 1, samples)


def tools(setup: Setup) -> None:
    for count in (100, 1000):
        # By default, so many would be left to `tool_search`.
        with Turnhouse(setup.binary, 2, count, "tools.max_offered_tokens = 1000000") as daemon:
            turn = partial(fresh, daemon, "rounds=1")
            report_beside_floors(setup, f"one call among {count:,} tools", daemon, turn, 3, 100)
