"""The kinds of turns, as prompts that the witness follows."""

import itertools
import json
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

from .connection import Json
from .house import TOOLS

T = TypeVar("T")
Call: TypeAlias = tuple[str, Json]

KINDS = (
    "text",
    "stream",
    "idempotent",
    "non-idempotent",
    "shell",
    "background",
    "nested",
    "code",
    "agent",
)
AGAIN, ONCE, NEST = (f"{TOOLS}_{name}" for name in ("again", "once", "nest"))
SHELL_MARKS = "marks.txt"

_numbers = itertools.count(1)


@dataclass(frozen=True)
class Plan:
    tag: str
    prompt: str
    reply: str


def dealt(dice: random.Random, cards: Sequence[T]) -> Iterator[T]:
    """Shuffled again and again, so that none stays away for long."""
    while True:
        yield from dice.sample(cards, len(cards))


def plan(kind: str, dice: random.Random) -> Plan:
    deltas = dice.randint(10, 40) if kind == "stream" else 1
    count = 0 if kind in ("text", "stream") else dice.randint(1, 2)
    rounds = [[_call(kind, dice) for _ in range(dice.randint(1, 2))] for _ in range(count)]
    return _plan(rounds, deltas)


def slow_tools() -> Plan:
    """One call of each sort, side by side and slow enough to be caught running."""
    calls = [(name, {"mark": f"m{next(_numbers)}", "ms": 200}) for name in (ONCE, AGAIN)]
    return _plan([calls], 1)


def _plan(rounds: list[list[Call]], deltas: int) -> Plan:
    tag = f"t{next(_numbers)}"
    prompt = json.dumps({"tag": tag, "rounds": rounds, "deltas": deltas})
    return Plan(tag, prompt, f"{tag} " * deltas)


def _call(kind: str, dice: random.Random) -> Call:
    """Each has a mark of its own, which it leaves behind whenever it runs."""
    mark = f"m{next(_numbers)}"
    work = {"mark": mark, "ms": dice.choice([0, 5, 40])}
    match kind:
        case "idempotent":
            return AGAIN, work
        case "non-idempotent":
            return ONCE, work
        case "shell":
            # The sleeper leaves its process group, and must be ended all the same.
            command = f"setsid sleep 600 >/dev/null 2>&1 & echo {mark} | tee -a {SHELL_MARKS}"
            return "shell", {"command": command}
        case "background":
            # It outlasts its turn, and must end with the session's idle time or the daemon.
            command = f"echo {mark} | tee -a {SHELL_MARKS}; setsid sleep 600 & wait"
            return "shell", {"command": command, dice.choice(["background", "tty"]): True}
        case "nested":
            return NEST, work | {"calls": _inner(dice)}
        case "code":
            calls = ", ".join(f"tools.{name}({json.dumps(input)})" for name, input in _inner(dice))
            return "code", {"source": f"return await Promise.all([{calls}]);"}
        case "agent":
            inner = dice.choice(["stream", "non-idempotent", "nested"])
            return "agent", {"prompt": plan(inner, dice).prompt}
    raise ValueError(kind)


def _inner(dice: random.Random) -> list[Call]:
    kinds = ["idempotent", "non-idempotent", "shell"]
    return [_call(kind, dice) for kind in dice.sample(kinds, 2)]
