"""Thousands of turns streaming at once, through the daemon and straight from the sidecar."""

import json
import os
import select
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

from .floor import Floor, compact
from .process import PATIENCE, Json
from .setup import Setup, Subject, percentile, report, timed
from .sidecar import framed, take_frames
from .turnhouse import Client, Turnhouse, check_ok, encode, events_in, result_of

STREAMS, CONNECTIONS, TICKS = 2000, 8, 200


class Channel:
    """A socket, or a pair of pipes. What it reads is stamped, and parsed only after the run."""

    def __init__(self, source: int, sink: int, end_marker: bytes) -> None:
        self.source, self.sink, self.end_marker = source, sink, end_marker
        self.unsent: deque[memoryview] = deque()
        self.chunks: list[tuple[float, bytes]] = []
        self.tail = b""

    def write(self) -> None:
        request = self.unsent.popleft()
        if rest := request[os.write(self.sink, request) :]:
            self.unsent.appendleft(rest)

    def read(self) -> int:
        """Gives the number of streams that ended."""
        if not (chunk := os.read(self.source, 1 << 16)):
            raise ConnectionError("the other end hung up")
        self.chunks.append((time.monotonic(), chunk))
        # A marker may straddle two chunks.
        text = self.tail + chunk
        self.tail = text[1 - len(self.end_marker) :]
        return text.count(self.end_marker)


class Tick(NamedTuple):
    tag: int
    number: int
    sent: float
    arrived: float


# Takes the whole messages out of a buffer, and yields each delta's stream and text.
Parser = Callable[[bytearray], Iterator[tuple[int, str]]]


def orders(stream: int) -> str:
    return f"bench ticks={TICKS} tag={stream}"


def pump(channels: list[Channel], requests: list[bytes]) -> None:
    """The load generator. It never blocks on a write, so that it keeps reading."""
    sources, sinks = {each.source: each for each in channels}, [each.sink for each in channels]
    for sink in sinks:
        os.set_blocking(sink, False)
    for n, request in enumerate(requests):
        channels[n % len(channels)].unsent.append(memoryview(request))
    ended = 0
    while ended < len(requests):
        writing = {each.sink: each for each in channels if each.unsent}
        readable, writable, _ = select.select(sources, writing, [], PATIENCE)
        if not readable and not writable:
            raise TimeoutError(f"only {ended} of {len(requests)} streams ended")
        ended += sum(sources[source].read() for source in readable)
        for sink in writable:
            writing[sink].write()
    for sink in sinks:
        os.set_blocking(sink, True)


def sidecar_cpu(subject: Subject) -> float:
    return float(subject.session().turn("cpu=1")[1].split()[1])


def ticks_in(channels: list[Channel], parse: Parser) -> list[list[Tick]]:
    """Each stream's ticks, which must all be there and in order."""
    streams = defaultdict(list)
    for channel in channels:
        buffer = bytearray()
        for arrived, chunk in channel.chunks:
            buffer += chunk
            for stream, text in parse(buffer):
                for tag, number, sent in map(str.split, text.split(";")[:-1]):
                    streams[stream].append(Tick(int(tag), int(number), float(sent), arrived))
    for n in range(STREAMS):
        if [tick[:2] for tick in streams[n]] != [(n, number) for number in range(TICKS)]:
            raise RuntimeError(f"stream {n} is not whole: it has {len(streams[n])} deltas")
    return list(streams.values())


def measure(
    subject: Turnhouse | Floor, channels: list[Channel], requests: list[bytes], parse: Parser
) -> None:
    name = "turnhouse" if isinstance(subject, Turnhouse) else "floor"
    clocks = {"daemon": subject.cpu_seconds} if isinstance(subject, Turnhouse) else {}
    clocks |= {"sidecar": lambda: sidecar_cpu(subject), "client": time.process_time}
    clocks["wall"] = time.monotonic
    before = {process: clock() for process, clock in clocks.items()}
    pump(channels, requests)
    used = {process: clock() - before[process] for process, clock in clocks.items()}

    streams = ticks_in(channels, parse)
    last_start = max(ticks[0].sent for ticks in streams)
    first_end = min(ticks[-1].sent for ticks in streams)
    every = [tick for ticks in streams for tick in ticks]
    delays = [(tick.arrived - tick.sent) * 1e3 for tick in every]
    steady = [ms for ms, t in zip(delays, every, strict=True) if last_start <= t.sent <= first_end]
    if not steady:
        raise RuntimeError(f"{name}: the first stream ended before the last had begun")
    report(
        f"{name}: delay of {STREAMS:,} whole streams",
        "ms",
        p50=percentile(delays),
        p99=percentile(delays, 0.99),
        steady_p99=percentile(steady, 0.99),
    )
    # A sidecar that falls behind stamps its deltas late, which only the rate shows.
    seconds = first_end - last_start
    report(
        f"{name}: the steady part", "s and k/s", length=seconds, deltas=len(steady) / seconds / 1e3
    )
    report(f"{name}: CPU time", "s", **used)


def through_daemon(daemon: Turnhouse) -> None:
    def parse(buffer: bytearray) -> Iterator[tuple[int, str]]:
        end = buffer.rfind(b"\n") + 1
        for event in events_in(bytes(buffer[:end])):
            if event["type"] == "text_delta":
                yield stream_of[event["session_id"]], event["text"]
            elif event["type"] == "turn_finished":
                check_ok(event)
        del buffer[:end]

    clients = [Client(daemon) for _ in range(CONNECTIONS)]
    stream_of = {clients[n % CONNECTIONS].open("stream"): n for n in range(STREAMS)}
    requests = [
        encode("turn.start", {"session_id": id, "prompt": orders(n)}) for id, n in stream_of.items()
    ]
    sockets = [client.link.socket.fileno() for client in clients]
    channels = [Channel(socket, socket, b'"type":"turn_finished"') for socket in sockets]
    measure(daemon, channels, requests, parse)
    report("the daemon's peak RSS with them", "MiB", turnhouse=daemon.memory("VmHWM"))


def direct(floor: Floor, recorded: Json) -> None:
    def parse(buffer: bytearray) -> Iterator[tuple[int, str]]:
        for message in map(json.loads, take_frames(buffer)):
            if "params" in message:
                yield message["params"]["request_id"], message["params"]["delta"]
            else:
                result_of(message)

    def request(n: int) -> bytes:
        params = recorded["params"] | {"messages": [{"role": "user", "content": orders(n)}]}
        return framed(compact(recorded | {"id": n, "params": params}).encode())

    assert floor.child.stdin and floor.child.stdout
    channel = Channel(floor.child.stdout.fileno(), floor.child.stdin.fileno(), b'"end_turn"}}')
    measure(floor, [channel], [request(n) for n in range(STREAMS)], parse)


def crowd(setup: Setup) -> None:
    with setup.turnhouse(2) as daemon:
        timed(daemon.session("stream"))
        recorded = json.loads(daemon.last_requests(1)[0])
        through_daemon(daemon)
    with setup.floor(2) as floor:
        direct(floor, recorded)
