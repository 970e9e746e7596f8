"""What is being measured, the request size that all get, and how figures are printed."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from .floor import Floor
from .process import Session
from .synaps import Synaps
from .turnhouse import Turnhouse

Subject = Turnhouse | Synaps | Floor
# The bytes and tools of Synaps 0.11.1's first request, for a run without it.
USUAL_REQUEST = (28_000, 29)


class Setup:
    def __init__(self, binary: Path, synaps: Path | None, litellm: Path | None) -> None:
        self.binary, self.synaps, self.litellm = binary, synaps, litellm
        self.request_bytes, self.tools = USUAL_REQUEST
        if synaps:
            with Synaps(synaps) as peer:
                self.request_bytes, self.tools = request_of(peer.session())
        with Turnhouse(binary) as bare:
            self.extra_tools = self.tools - request_of(bare.session())[1]
        with Turnhouse(binary, 1, self.extra_tools) as unpadded:
            unpadded.settings["system"] = "x"
            self.system = "x" * (self.request_bytes + 1 - request_of(unpadded.session())[0])

    def turnhouse(self, version: int = 1) -> Turnhouse:
        """Its requests have as many tools and bytes as Synaps's."""
        daemon = Turnhouse(self.binary, version, self.extra_tools)
        daemon.settings["system"] = self.system
        return daemon

    def floor(self, version: int = 1, durable: bool = False) -> Floor:
        return Floor(self.request_bytes, self.tools, version, durable)

    @contextmanager
    def subjects(self, with_durable_floor: bool = False) -> Iterator[dict[str, Subject]]:
        with ExitStack() as stack:
            found: dict[str, Subject] = {"turnhouse": stack.enter_context(self.turnhouse())}
            found["floor"] = stack.enter_context(self.floor())
            if with_durable_floor:
                found["durable_floor"] = stack.enter_context(self.floor(durable=True))
            if self.synaps:
                found["synaps"] = stack.enter_context(Synaps(self.synaps))
            yield found


def request_of(session: Session) -> tuple[int, int]:
    _, size, tools = session.turn("measure=1")[1].split()
    return int(size), int(tools)


def timed(session: Session, orders: str = "") -> float:
    seconds, text = session.turn(orders)
    if text != "ok":
        raise RuntimeError(f"the turn gave {text!r}")
    return seconds


def percentile(values: Sequence[float], share: float = 0.5) -> float:
    return sorted(values)[math.ceil(share * len(values)) - 1]


def report(what: str, unit: str, **figures: float) -> None:
    shown = [f"{name} {value:,.2f}" for name, value in figures.items()]
    if "synaps" in figures:
        shown.append(f"({figures['turnhouse'] / figures['synaps']:.2f} of synaps)")
    print(f"{what + ', ' + unit:<58} {'  '.join(shown)}", flush=True)
