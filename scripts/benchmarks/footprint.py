"""The daemon's memory when idle and under a flood."""

import time

from .process import Daemon
from .setup import Setup, report, timed
from .synaps import Synaps
from .turnhouse import Client, events_in, text_of

SESSIONS = 200
FLOOD_BYTES = 200_000_000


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
