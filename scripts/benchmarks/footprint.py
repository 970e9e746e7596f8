"""The daemon's memory when idle, under load, and once the load has gone."""

import time
from concurrent.futures import ThreadPoolExecutor

from .process import Daemon
from .setup import Setup, report, timed
from .synaps import Synaps
from .turnhouse import (
    Client,
    Turnhouse,
    check_ok,
    encode,
    events_in,
    long_prompt,
    result_of,
    text_of,
)

SESSIONS = 200
FLOOD_BYTES = 200_000_000
LIVE_TURNS = 10_000
BURST_PROMPTS, BURST_PROMPT_BYTES = 12, 20 << 20
REST_SECONDS = 10
BUSY = -32002


def settled(daemon: Daemon) -> float:
    time.sleep(2)
    return daemon.memory("Pss")


def idle(setup: Setup) -> None:
    daemons: dict[str, Daemon] = {"turnhouse": setup.turnhouse()}
    daemons |= {"synaps": Synaps(setup.synaps)} if setup.synaps else {}
    alone, private, each = {}, {}, {}
    for name, daemon in daemons.items():
        with daemon:
            alone[name], private[name] = settled(daemon), daemon.memory("Pss_Anon")
            timed(daemon.session())
            with_one = settled(daemon)
            for _ in range(SESSIONS):
                timed(daemon.session())
            each[name] = (settled(daemon) - with_one) * 1024 / SESSIONS
    report("idle PSS", "MiB", **alone)
    report("of that, what is not pages of its program", "MiB", **private)
    report("an open idle session with its own connection", "KiB", **each)


def flood(setup: Setup) -> None:
    for size in (1000, 1_000_000):
        with setup.turnhouse(2) as daemon:
            # By default the call would be ended at 16 MiB.
            daemon.settings["limits"] = {"max_response_bytes": 2 * FLOOD_BYTES}
            stalled, other = daemon.session("stream"), Client(daemon)
            timed(stalled)
            before = daemon.memory("VmRSS")
            prompt = f"bench deltas={FLOOD_BYTES // size} size={size}"
            other.call("turn.run", session_id=stalled.id, prompt=prompt)
            text_of(events_in(stalled.link.through(b'"type":"turn_finished"')))
            growth = daemon.memory("VmHWM") - before
        report(f"200 MB to a stalled client in deltas of {size:,}", "MiB", over_idle=growth)


def private_when_idle(daemon: Turnhouse) -> float:
    timed(daemon.session())
    daemon.wait_until_quiet()
    return daemon.memory("RssAnon")


def report_after_rest(daemon: Turnhouse, before: float) -> None:
    time.sleep(REST_SECONDS)
    kept = daemon.memory("RssAnon") - before
    report(f"private memory {REST_SECONDS} s after them", "MiB", idle=before, over_idle=kept)


def live(setup: Setup) -> None:
    with Turnhouse(setup.binary, 2) as daemon:
        before = private_when_idle(daemon)
        turns = daemon.hold_turns(LIVE_TURNS)
        rss, private = daemon.memory("VmRSS"), daemon.memory("RssAnon")
        descriptors = daemon.descriptors()
        daemon.release_turns()
        check_ok(*daemon.results_of(turns))
        report(f"{LIVE_TURNS:,} live turns", "MiB", rss=rss, private=private)
        report("the daemon's open descriptors with them", "count", turnhouse=descriptors)
        report_after_rest(daemon, before)


def burst(setup: Setup) -> None:
    with setup.turnhouse(2) as daemon:
        before = private_when_idle(daemon)
        clients = [Client(daemon) for _ in range(BURST_PROMPTS)]
        prompt = long_prompt(BURST_PROMPT_BYTES)
        requests = [
            encode("turn.run", {"session_id": client.create(), "prompt": prompt})
            for client in clients
        ]
        with ThreadPoolExecutor(BURST_PROMPTS) as pool:
            replies = list(pool.map(Client.call_encoded, clients, requests))
        # Together they are over the daemon's limit on queued prompts, so it may turn some away.
        accepted = [reply for reply in replies if reply.get("error", {}).get("code") != BUSY]
        if not accepted:
            raise RuntimeError(replies[0])
        check_ok(*map(result_of, accepted))
        what = f"{BURST_PROMPTS} prompts of {BURST_PROMPT_BYTES >> 20} MiB at once"
        report(what, "turns", completed=len(accepted), busy=len(replies) - len(accepted))
        report("the daemon's peak RSS with them", "MiB", turnhouse=daemon.memory("VmHWM"))
        report_after_rest(daemon, before)
