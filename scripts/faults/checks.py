"""What must hold after any round. Each check gives what it finds wrong."""

import hashlib
import json
import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from datetime import datetime

from . import soak
from .connection import Json
from .diary import fingerprint
from .evidence import Evidence
from .plans import NEST

CALLERS = (NEST, "code", "agent")


def intents(evidence: Evidence) -> Iterator[str]:
    """Each request uses up a record of its own turn or call, which must be older than it."""
    turns = {tag: event["turn_id"] for tag, event in _planned(evidence)}
    unused: defaultdict[Hashable, deque[float]] = defaultdict(deque)
    for record in evidence.records("provider_intent"):
        unused[record["turn_id"]].append(_time(record))
    for record in evidence.records("tool"):
        if record["decision"] == "allow":
            unused[record["session_id"], record["call_id"]].append(_time(record))
    for request in evidence.requests:
        is_tool = request["kind"] == "tool"
        key = (request["session_id"], request["call_id"]) if is_tool else turns.get(request["tag"])
        if not unused[key] or unused[key].popleft() > request["at"]:
            yield f"a {request['kind']} request for {key} has no earlier record"


def outcomes(evidence: Evidence) -> Iterator[str]:
    calls = defaultdict(list)
    for record in evidence.audit:
        if record["event"] in ("provider_intent", "provider_outcome"):
            calls[record["call_id"]].append(record.get("outcome", "intent"))
    for call, steps in calls.items():
        if steps != ["blocked"] and [step == "intent" for step in steps] != [True, False]:
            yield f"call {call} has the records {steps}"


def chain(evidence: Evidence) -> Iterator[str]:
    yield from (f"`audit verify` failed: {output}" for output in evidence.verify_failures)
    previous = "0" * 64
    for seq, (line, record) in enumerate(zip(evidence.audit_lines, evidence.audit, strict=True), 1):
        if (record["seq"], record["prev"]) != (seq, previous):
            yield f"line {seq} does not follow the one before"
            return
        previous = hashlib.sha256(line).hexdigest()


def endings(evidence: Evidence) -> Iterator[str]:
    queued = Counter(event["turn_id"] for event in evidence.of_type("turn_queued"))
    ended = Counter(event["turn_id"] for event in evidence.of_type("turn_finished"))
    for turn in {*evidence.diary.accepted, *queued, *ended}:
        if (queued[turn], ended[turn]) != (1, 1):
            yield f"turn {turn} was queued {queued[turn]} and ended {ended[turn]} times"
    for tag in _repeated(tag for tag, _ in _planned(evidence)):
        yield f"the prompt {tag} became more than one turn"
    for ending in evidence.of_type("turn_finished"):
        turn = ending["turn_id"]
        plan = evidence.diary.accepted.get(turn)
        if plan and ending["status"] == "completed" and ending["text"] != plan.reply:
            yield f"turn {turn} of {plan.tag} has the reply {ending['text']!r}"


def acknowledged(evidence: Evidence) -> Iterator[str]:
    """A turn that was lost and then asked for again has a new id, so the retry hides nothing."""
    diary = evidence.diary
    yield from (f"session {id} is gone" for id in diary.sessions if id not in evidence.events)
    queued = {event["turn_id"] for event in evidence.of_type("turn_queued")}
    yield from (f"turn {turn} is gone" for turn in diary.accepted if turn not in queued)
    stored = {event["turn_id"]: event for event in evidence.of_type("turn_finished")}
    for turn, told in diary.results.items():
        ending = stored.get(turn, {})
        if any(ending.get(key) != value for key, value in told.items()):
            yield f"a client was told {told}, but the log has {ending}"
    # An `edit`, which a command that was killed may leave, has no target.
    recorded = ((record["action"], record.get("target")) for record in evidence.records("trust"))
    for number, change in enumerate(evidence.trust_changes, 1):
        # This consumes `recorded` up to the match, so the order counts too.
        if change not in recorded:
            yield f"trust command {number}, {change}, or one before it has no record"
            return


def effects(evidence: Evidence) -> Iterator[str]:
    tools = list(evidence.logged("tool"))
    once = [*evidence.shell_marks, *(call["mark"] for call in tools if not call["repeatable"])]
    for mark in _repeated(once):
        yield f"the call {mark} ran more than once"
    ran = {*once, *(call["mark"] for call in tools)}
    for result in evidence.of_type("tool_finished"):
        for mark in _marks(result["content"]) - ran:
            if not result["is_error"]:
                yield f"the call {mark} has a result, but never ran"


def admissions(evidence: Evidence) -> Iterator[str]:
    """A call that left a mark, itself or by a call within it, is on record as having started."""
    marks = {*evidence.shell_marks, *(call["mark"] for call in evidence.logged("tool"))}
    started = set(map(_call_key, evidence.of_type("tool_started")))
    audited = {_call_key(each) for each in evidence.records("tool") if each["decision"] == "allow"}
    results = {_call_key(each): str(each["content"]) for each in evidence.of_type("tool_finished")}
    unclaimed = set(marks)
    for key, call in _calls(evidence):
        if not (left := _marks(call["input"]) & marks):
            continue
        # A child agent's calls are in a session of its own.
        if call["name"] != "agent":
            unclaimed -= left
        result = results.get(key, "")
        # The result of a call that makes others may quote theirs.
        is_own = call["name"] not in CALLERS or result.startswith("The turn ended")
        if is_own and "did not run" in result:
            yield f"the call {key} left {sorted(left)}, but has the result {result!r}"
        elif key not in started or key not in audited:
            yield f"the call {key} left {sorted(left)}, but lacks its start or its audit record"
    yield from (f"no stored reply has the call that left {mark}" for mark in sorted(unclaimed))


def histories(evidence: Evidence) -> Iterator[str]:
    for session, events in evidence.events.items():
        history = evidence.histories[session]
        messages = [event for event in events if event["type"] == "message"]
        if [each["content"] for each in messages] != [each["content"] for each in history]:
            yield f"the history of {session} differs from its events"
        yield from (f"in {session}, {flaw}" for flaw in _flaws(history))
        finished = [event["call_id"] for event in events if event["type"] == "tool_finished"]
        calls = [id for message in history for id in _ids(message, "tool_use", "id")]
        if sorted(finished) != sorted(calls):
            yield f"in {session}, the calls {calls} have the results {finished}"
    for request in evidence.logged("provider"):
        yield from (f"as sent for {request['tag']}, {flaw}" for flaw in _flaws(request["history"]))


def logs(evidence: Evidence) -> Iterator[str]:
    stored = {}
    for session, events in evidence.events.items():
        if [event["seq"] for event in events] != list(range(1, len(events) + 1)):
            yield f"the events of {session} have a gap"
        stored.update({(session, event["seq"]): fingerprint(event) for event in events})
    for (session, seq), shown in evidence.diary.shown.items():
        if stored.get((session, seq)) != shown:
            yield f"event {seq} of {session} was shown, but not stored as it was"


def all_of(evidence: Evidence) -> dict[str, list[str]]:
    checks: dict[str, Callable[[Evidence], Iterable[str]]] = {
        "every request has an earlier intent": intents,
        "every intent has one outcome": outcomes,
        "the chain verifies": chain,
        "every accepted turn has one ending": endings,
        "nothing acknowledged is lost": acknowledged,
        "no effect is reported as not run": admissions,
        "no non-idempotent tool ran twice": effects,
        "every history is valid": histories,
        "every event that was shown is stored": logs,
        "no client saw anything amiss": lambda it: it.diary.complaints,
        "no process or descriptor is left over": lambda it: it.leftovers,
        "nothing panicked": lambda it: it.panics,
        "every kind of fault and turn happened": lambda it: it.missing,
    }
    if evidence.memory:
        checks["memory is flat"] = lambda it: soak.growth(it.memory)
    return {claim: list(check(evidence)) for claim, check in checks.items()}


def _flaws(history: list[Json]) -> Iterator[str]:
    """What a strict provider would refuse."""
    if history and history[0]["role"] != "user":
        yield "the first message is not the user's"
    open_calls: list[str] = []
    for number, message in enumerate(history, 1):
        if not message["content"]:
            yield f"message {number} is empty"
        if (answered := _ids(message, "tool_result", "tool_use_id")) != open_calls:
            yield f"message {number} answers {answered}, not {open_calls}"
        open_calls = _ids(message, "tool_use", "id")
    if open_calls:
        yield f"{open_calls} have no results"


def _ids(message: Json, kind: str, key: str) -> list[str]:
    blocks = message["content"] if isinstance(message["content"], list) else []
    return [block[key] for block in blocks if block["type"] == kind]


def _calls(evidence: Evidence) -> Iterator[tuple[tuple[str, str], Json]]:
    for message in evidence.of_type("message"):
        for block in message["content"] if isinstance(message["content"], list) else []:
            if block["type"] == "tool_use":
                yield (message["session_id"], block["id"]), block


def _call_key(item: Json) -> tuple[str, str]:
    return item["session_id"], item["call_id"]


def _marks(value: object) -> set[str]:
    return set(re.findall(r"m\d+\b", str(value)))


def _planned(evidence: Evidence) -> Iterator[tuple[str, Json]]:
    for event in evidence.of_type("turn_queued"):
        if event["prompt"].startswith("{"):
            yield json.loads(event["prompt"])["tag"], event


def _repeated(items: Iterable[str]) -> list[str]:
    return [item for item, count in Counter(items).items() if count > 1]


def _time(record: Json) -> float:
    return datetime.fromisoformat(record["timestamp"]).timestamp()
