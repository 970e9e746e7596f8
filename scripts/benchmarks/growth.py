"""What happens as the stored sessions, the audit log, a history and the tools grow."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager

from .process import Daemon
from .setup import Setup, percentile, report, request_of, timed
from .speed import fresh
from .synaps import Synaps
from .turnhouse import Client, Turnhouse

ROTATE_BYTES = 64 << 20


def lengthen_audit_log(daemon: Turnhouse, records: int) -> None:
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
        }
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


def history(setup: Setup) -> None:
    for turns in (200, 2000):
        with setup.turnhouse(2) as daemon:
            session = daemon.session()
            times = [timed(session, "x" * 200) for _ in range(turns)]
            figures = {"turn": percentile(times[-21:]) * 1e3, "memory": daemon.memory("RssAnon")}
            figures["request_kB"] = request_of(session)[0] / 1000
        report(f"a history of {turns:,} turns", "ms and private MiB", **figures)


def tools(setup: Setup) -> None:
    for count in (100, 1000):
        with Turnhouse(setup.binary, 2, count) as daemon:
            figures = {"turn": percentile([fresh(daemon, "rounds=1") for _ in range(100)]) * 1e3}
            figures["memory"] = daemon.memory("RssAnon")
            figures["request_kB"] = request_of(daemon.session())[0] / 1000
        report(f"one call among {count:,} tools", "ms and private MiB", **figures)
