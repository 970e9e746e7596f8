"""How often the daemon syncs, and what that costs on a slow disk and after a crash."""

import time
from collections import defaultdict
from collections.abc import Callable

from .process import Json
from .setup import Setup, percentile, report, timed
from .strace import SyncTrace
from .turnhouse import Client, check_ok, result_of

TURNS, PARALLEL_CALLS = 101, 8
SLOW_TURNS, SLOW_SYNC_MS, PASSES = 100, 20, 3
OPEN_TURNS = 4000


def syncs(setup: Setup) -> None:
    daemon = setup.turnhouse(2)
    trace = SyncTrace(daemon)
    spans = defaultdict(list)
    with daemon:
        session = daemon.session()
        timed(session)
        for what, orders in [("a warm plain turn", ""), ("a turn with 7 tool rounds", "rounds=7")]:
            for _ in range(TURNS):
                began = time.time()
                timed(session, orders)
                # A sync that trails the turn's last event is still that turn's.
                time.sleep(0.01)
                spans[f"syncs in {what}"].append((began, time.time()))
        for _ in range(TURNS):
            _, asked, all_running = daemon.session().turn(f"parallel={PARALLEL_CALLS}")[1].split()
            what = f"syncs before {PARALLEL_CALLS} parallel calls with effects run"
            spans[what].append((float(asked), float(all_running)))
        for what, each in spans.items():
            counts = trace.counts(each)
            report(what, "count", p50=percentile(counts), mean=sum(counts) / len(counts))


def slow_syncs(setup: Setup) -> None:
    def pipelined(turns: list[Json]) -> list[Json]:
        return clients[0].call_many("turn.run", turns)

    def spread(turns: list[Json]) -> list[Json]:
        for client, turn in zip(clients, turns, strict=True):
            client.send("turn.run", **turn)
        return [result_of(client.reply()) for client in clients]

    ways: dict[str, Callable[[list[Json]], list[Json]]] = {
        "one_connection": pipelined,
        "a_connection_each": spread,
    }
    daemon = setup.turnhouse(2)
    trace = SyncTrace(daemon, SLOW_SYNC_MS)
    spans = defaultdict(list)
    with daemon:
        clients = [Client(daemon) for _ in range(SLOW_TURNS)]
        turns = [
            {"session_id": id, "prompt": "bench "} for id in clients[0].create_many(SLOW_TURNS)
        ]
        check_ok(*spread(turns))
        for _ in range(PASSES):
            for name, run in ways.items():
                began = time.time()
                results = run(turns)
                spans[name].append((began, time.time()))
                check_ok(*results)
        counts = {name: percentile(trace.counts(each)) for name, each in spans.items()}
    ms = {name: percentile([(b - a) * 1e3 for a, b in each]) for name, each in spans.items()}
    report(f"{SLOW_TURNS} turns with {SLOW_SYNC_MS} ms syncs", "ms", **ms)
    report("their syncs", "count", **counts)


def recovery(setup: Setup) -> None:
    # strace slows a start down, so the time and the count each get a crash of their own.
    for is_traced in (False, True):
        with setup.turnhouse(2) as daemon:
            turns = daemon.hold_turns(OPEN_TURNS)
            daemon.kill()
            trace = SyncTrace(daemon) if is_traced else None
            began = time.time()
            seconds = daemon.start()
            replied = time.time()
            for result in daemon.results_of(turns):
                if result.get("error", {}).get("code") != "interrupted":
                    raise RuntimeError(result)
            if trace:
                daemon.wait_until_quiet()
                first, total = trace.counts([(began, replied), (began, time.time())])
                report("its syncs", "count", before_first_reply=first, in_all=total)
            else:
                what = f"start after kill -9 with {OPEN_TURNS:,} open turns"
                report(what, "ms", first_reply=seconds * 1e3)
