"""Prints what a round did, and what the checks found."""

from collections import Counter
from collections.abc import Mapping

from . import soak
from .evidence import Evidence

MAX_SHOWN = 5


def counts(evidence: Evidence) -> None:
    endings = evidence.of_type("turn_finished")
    runs = Counter(call["mark"] for call in evidence.logged("tool") if call["repeatable"])
    table("Faults", evidence.diary.faults)
    if evidence.diary.losses:
        table("Lost to power cuts", evidence.diary.losses)
    table("Turns that ran clean", evidence.diary.clean)
    table("Endings", Counter(each.get("error", {}).get("code", each["status"]) for each in endings))
    checked = {
        "sessions": len(evidence.events),
        "events": sum(map(len, evidence.events.values())),
        "audit records": len(evidence.audit),
        "requests that a sidecar logged": len(evidence.requests),
        "audit records of a restoring or a repair": sum(
            record["event"] in ("restored", "repair") for record in evidence.audit
        ),
        "calls whose outcome is unknown": sum(
            "outcome is unknown" in str(each["content"])
            for each in evidence.of_type("tool_finished")
        ),
        "shell commands": len(evidence.shell_marks),
        "idempotent calls that ran again": sum(count > 1 for count in runs.values()),
    }
    table("Evidence", checked)
    if evidence.memory:
        tenths = " ".join(f"{each / soak.MIB:.1f}" for each in soak.medians(evidence.memory, 10))
        print(f"The daemon's anonymous memory in MiB, by tenths of the soak\n  {tenths}")


def verdicts(findings: Mapping[str, list[str]]) -> None:
    print("Checks")
    for claim, found in findings.items():
        print(f"  FAILED  {claim} ({len(found)})" if found else f"      ok  {claim}")
        for each in found[:MAX_SHOWN]:
            print(f"            {each}")


def table(title: str, rows: Mapping[str, int]) -> None:
    print(title)
    for name, count in sorted(rows.items()):
        print(f"{count:>8}  {name}")
