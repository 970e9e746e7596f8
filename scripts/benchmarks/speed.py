"""How long turns take, alone and together, and how fast text is relayed."""

import time
from collections import defaultdict

from .setup import Setup, Subject, percentile, report, timed
from .turnhouse import Client, events_in, text_of

TURNS, PASSES, DELTAS = 200, 3, 100_000


def fresh(subject: Subject, orders: str) -> float:
    session = subject.session()
    seconds = timed(session, orders)
    session.close()
    return seconds


def growing(subject: Subject) -> list[float]:
    session = subject.session()
    return [timed(session) for _ in range(TURNS)]


def turns(setup: Setup) -> None:
    times: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    with setup.subjects(with_durable_floor=True) as subjects:
        for _ in range(PASSES):
            for name, subject in subjects.items():
                fresh(subject, "")
                times["a fresh session"][name] += [fresh(subject, "") for _ in range(TURNS)]
                times["a growing session"][name] += growing(subject)
                times["7 tool rounds"][name] += [fresh(subject, "rounds=7") for _ in range(TURNS)]
    for what, by_name in times.items():
        for share in (0.5, 0.99):
            figures = {name: percentile(each, share) * 1e3 for name, each in by_name.items()}
            report(f"turn with {what}, p{share * 100:.0f}", "ms", **figures)


def deltas(setup: Setup) -> None:
    whole = "".join(f"{number:06d};" for number in range(DELTAS))
    rates, shares = defaultdict(list), defaultdict(list)
    with setup.subjects() as subjects:
        for _ in range(7):
            for name, subject in subjects.items():
                seconds, text = subject.session("stream").turn(f"deltas={DELTAS}")
                rates[name].append(text.count(";") / seconds / 1000)
                shares[name].append(100 if text == whole else min(99, len(text) * 100 / len(whole)))
    report("100,000 deltas", "k/s", **{name: percentile(each) for name, each in rates.items()})
    report("the least delivered", "%", **{name: min(each) for name, each in shares.items()})


def together(setup: Setup) -> None:
    def wall(clients: list[Client]) -> float:
        began = time.perf_counter()
        for client in clients:
            client.begin("wait=100")
        endings = [client.link.through(b'"type":"turn_finished"') for client in clients]
        seconds = time.perf_counter() - began
        assert all(text_of(events_in(lines)) == "ok" for lines in endings)
        return seconds * 1e3

    with setup.turnhouse(2) as daemon:
        clients = [daemon.session() for _ in range(32)]
        one, all_32 = (percentile([wall(clients[:n]) for _ in range(9)]) for n in (1, 32))
    report("32 sessions on a 100 ms provider", "ms", one=one, all=all_32, ratio=all_32 / one)
