"""A team's queue on a PostgreSQL with its default settings, all on this host."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from teams.machine import Machine, Team

from .setup import Setup, percentile, report

MODEL = ("-m", "script:mock:default")
NAMES, SLOTS, RUNS = ["one", "two", "three", "four"], 4, 101
A_MILLION_ENDED = """
    INSERT INTO jobs (id, batch, thread, title, labels, spec, submitted_by)
    SELECT md5(n::text), md5((n / 1000)::text), md5(n::text), 'old', '{}', repeat('x', 300), 'one'
    FROM generate_series(1, 1000000) AS n;
    INSERT INTO endings (id, place, state, attempts, epoch, outcome, ended_at)
    SELECT id, place, 'completed', 1, 1, spec, now() - place * interval '1 second'
    FROM jobs WHERE title = 'old';
    CHECKPOINT"""
# Claims 1,000 jobs one at a time, and puts them back.
TIME_CLAIMS = """
    BEGIN;
    CREATE TEMP TABLE began AS
    SELECT id, clock_timestamp() AS at FROM machines WHERE role = 'admin';
    SELECT count(*) FROM began, generate_series(1, 1000) AS n, claim(id, '{never}', n / n, 1000);
    SELECT extract(epoch FROM clock_timestamp() - at) FROM began;
    ROLLBACK"""


@contextmanager
def team_of(setup: Setup) -> Iterator[tuple[Team, list[Machine]]]:
    team = Team(setup.binary, NAMES)
    try:
        yield team, [team.add(name, team.urls[name], "[jobs]\napproval = 'auto'") for name in NAMES]
    finally:
        team.close()


def timed(machine: Machine, *args: str, input: str = "") -> float:
    began = time.perf_counter()
    machine.run(*args, input=input).check_returncode()
    return time.perf_counter() - began


def batch(desk: Machine, prompt: str, count: int) -> float:
    lines = f"{json.dumps({'prompt': prompt})}\n" * count
    flags = ("--approval=auto", "--file=-", "--wait")
    return timed(desk, "job", "submit", *MODEL, *flags, input=lines)


def workers(setup: Setup) -> None:
    with team_of(setup) as (team, machines):
        machines[0].start_worker(SLOTS)
        one = batch(team.admin, "sleep 1000 && say ok", 96)
        for machine in machines[1:]:
            machine.start_worker(SLOTS)
        four = batch(team.admin, "sleep 1000 && say ok", 96)
    report("96 jobs of 1 s, by workers of 4 slots", "s", one=one, four=four, speedup=one / four)


def queue(setup: Setup) -> None:
    with team_of(setup) as (team, [machine, *_]):
        machine.start_worker(SLOTS)
        team.admin.submit([{"prompt": "never"}] * 1000, "--label=never")
        for ended in ("no", "a million"):
            job = ("job", "submit", *MODEL, "--wait", "say ok")
            pairs = [
                (timed(machine, *job), timed(machine, "run", *MODEL, "say ok")) for _ in range(RUNS)
            ]
            queued, direct = (percentile(times) * 1e3 for times in zip(*pairs, strict=True))
            report(
                f"one job, after {ended} jobs", "ms", job=queued, run=direct, adds=queued - direct
            )
            claimed, seconds = min(
                (team.sql(TIME_CLAIMS) for _ in range(3)), key=lambda it: float(it[1])
            )
            report("  in the database", "ms", claim=float(seconds) * 1e3 / int(claimed))
            commands = {"list": ("job", "list", "--state=failed"), "status": ("team", "status")}
            report(
                "  commands",
                "ms",
                **{name: timed(machine, *it) * 1e3 for name, it in commands.items()},
            )
            if ended == "no":
                team.sql(A_MILLION_ENDED)


def database_load(setup: Setup) -> None:
    """Jobs of five calls and four tool rounds with 2 KB results, under a shared budget."""
    command = json.dumps({"command": "seq 500"})
    prompt = f"sleep 200 ;; tool shell {command} ;; " * 4 + "sleep 200 ;; say ok"
    with team_of(setup) as (team, machines):
        team.govern('[[budgets]]\nper = "month"\ncalls = 1000000')
        for machine in machines:
            machine.start_worker(SLOTS)
        batch(team.admin, prompt, 32)
        began = counters(team)
        time.sleep(20)
        rested = counters(team)
        batch(team.admin, prompt, 400)
        # The last audit records are shipped within a second.
        time.sleep(2)
        ended = counters(team)
    idle = {
        name: (rested[name] - began[name]) / 20 / len(machines) for name in ("cpu_ms", "commits")
    }
    report("the database, for an idle worker's machine", "a second", **idle)
    report(
        "the database, for one job",
        "each",
        **{name: (ended[name] - rested[name]) / 400 for name in ended},
    )


def counters(team: Team) -> dict[str, float]:
    sql = "SELECT txid_snapshot_xmax(txid_current_snapshot()), pg_current_wal_lsn() - '0/0', "
    commits, wal, stored = map(float, team.sql(f"{sql} pg_database_size('team')")[0].split("|"))
    server = team.postgres.process.pid
    children = Path(f"/proc/{server}/task/{server}/children").read_text().split()
    ticks = 0
    for pid in [server, *children]:
        with suppress(FileNotFoundError):
            # Its own user and system time, and those of the children that it has waited for.
            ticks += sum(
                map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15])
            )
    cpu_ms = ticks * 1e3 / os.sysconf("SC_CLK_TCK")
    return {"cpu_ms": cpu_ms, "commits": commits, "wal_kb": wal / 1e3, "stored_kb": stored / 1e3}
