"""How long a small turn can take while another client does something large."""

import itertools
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

from .process import Json
from .setup import Setup, percentile, report, timed
from .turnhouse import Client, Turnhouse, check_ok, encode, long_prompt, result_of

Outcome = TypeVar("Outcome")
SESSION_BYTES, EVENT_SIZES = 100_000_000, (1_000_000, 10_000_000)
DENSE_BYTES, PROMPT_BYTES = 30_000_000, 20 << 20
SMALL_SESSIONS = 50
# The daemon may answer a job before it has finished cleaning up after it.
AFTERMATH_SECONDS = 1
NOT_FOUND, INVALID = -32001, (-32600, -32602)


class Bystander:
    """Runs small turns back to back, in sessions made beforehand so that no stall falls between."""

    def __init__(self, daemon: Turnhouse) -> None:
        self.daemon = daemon
        self.sessions = itertools.cycle([daemon.session() for _ in range(SMALL_SESSIONS)])
        for _ in range(SMALL_SESSIONS):
            timed(next(self.sessions))

    def beside(self, what: str, job: Callable[[], Outcome]) -> Outcome:
        """`job` runs in a thread, so it must spend its time waiting and not in Python."""

        def timed_job() -> tuple[Outcome, float]:
            began = time.perf_counter()
            outcome = job()
            seconds = time.perf_counter() - began
            time.sleep(AFTERMATH_SECONDS)
            return outcome, seconds

        self.daemon.wait_until_quiet()
        times = []
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(timed_job)
            while not running.done():
                times.append(timed(next(self.sessions)) * 1e3)
        outcome, seconds = running.result()
        figures = {"worst": max(times), "p50": percentile(times), "job": seconds * 1e3}
        report(f"a turn beside {what}", "ms", **figures)
        return outcome


@contextmanager
def with_neighbour(setup: Setup) -> Iterator[tuple[Turnhouse, Client]]:
    daemon = setup.turnhouse(2)
    # A shared sidecar would hold up the small turns while it parsed a large request.
    daemon.install(2, 0, "neighbour")
    with daemon:
        client = Client(daemon)
        check_ok(client.call("turn.run", session_id=new_session(client), prompt="bench "))
        yield daemon, client


def new_session(client: Client) -> str:
    return client.create(sidecar="neighbour")


def export(daemon: Turnhouse, session: str) -> tuple[int, int]:
    """Gives its events and bytes. They go to `wc`, since a file would compete for the disk."""
    command = [str(daemon.binary), "session", "export", session]
    with subprocess.Popen(command, env=daemon.env, stdout=subprocess.PIPE) as exporter:
        events, size = subprocess.check_output(["wc", "-lc"], stdin=exporter.stdout).split()
    if exporter.returncode:
        raise subprocess.CalledProcessError(exporter.returncode, command)
    return int(events), int(size)


def database_megabytes(daemon: Turnhouse) -> float:
    files = [daemon.home / "sessions.db", *daemon.home.glob("sessions.db-wal")]
    return sum(file.stat().st_size for file in files) / 1e6


def big_session(setup: Setup, event_bytes: int) -> None:
    with with_neighbour(setup) as (daemon, client):
        session, prompt = new_session(client), long_prompt(event_bytes)
        # A prompt is in two events: `turn_queued` and `message`.
        for _ in range(SESSION_BYTES // event_bytes // 2):
            check_ok(client.call("turn.run", session_id=session, prompt=prompt))
        bystander, before = Bystander(daemon), database_megabytes(daemon)
        what = f"{SESSION_BYTES / 1e6:g} MB in {event_bytes / 1e6:g} MB events"

        events, size = bystander.beside(f"an export of {what}", partial(export, daemon, session))
        if size < SESSION_BYTES:
            raise RuntimeError(f"the export has only {size:,} bytes")

        fork = partial(client.call, "session.fork", session_id=session)
        copy = bystander.beside(f"a fork of {what}", fork)["session_id"]
        if (copied := export(daemon, copy)[0]) != events:
            raise RuntimeError(f"the fork has {copied} of {events} events")
        client.call("session.delete", session_id=copy)

        delete = partial(client.call, "session.delete", session_id=session)
        bystander.beside(f"a delete of {what}", delete)
        reply = client.call_encoded(encode("session.get", {"session_id": session}))
        if reply.get("error", {}).get("code") != NOT_FOUND:
            raise RuntimeError("the session is still there after its delete")
        daemon.wait_until_quiet()
        after = database_megabytes(daemon)
        report("sessions.db with its -wal", "MB", when_built=before, after_delete=after)


def big_sessions(setup: Setup) -> None:
    for event_bytes in EVENT_SIZES:
        big_session(setup, event_bytes)


def big_requests(setup: Setup) -> None:
    zeros = [0] * (DENSE_BYTES // len("0,"))
    dense: dict[str, Json] = {
        "output_schema": {"prompt": "bench ", "output_schema": {"enum": zeros}},
        "a prompt block": {"prompt": [{"type": "text", "text": "bench ", "zeros": zeros}]},
    }
    with with_neighbour(setup) as (daemon, client):
        bystander = Bystander(daemon)

        def run(what: str, params: Json) -> Json:
            request = encode("turn.run", {"session_id": new_session(client), **params})
            return bystander.beside(what, partial(client.call_encoded, request))

        bystander.beside("nothing", lambda: None)
        for where, params in dense.items():
            reply = run(f"{DENSE_BYTES / 1e6:g} MB of dense JSON in {where}", params)
            if reply.get("error", {}).get("code") in INVALID:
                print(f"that request was refused: {reply['error']['message']}", flush=True)
            else:
                check_ok(result_of(reply))
        reply = run(f"a prompt of {PROMPT_BYTES >> 20} MiB", {"prompt": long_prompt(PROMPT_BYTES)})
        check_ok(result_of(reply))
