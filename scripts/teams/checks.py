"""What has to hold after a round. Each check gives what it has found wrong."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from .machine import Json, Machine, Team

METERED = "script:mock:metered"
# A record gets its time when it is written, a moment after the gate has looked at the lease.
WRITING_MS = 300


@dataclass
class Evidence:
    team: Team
    machines: list[Machine]
    jobs: list[Json]
    results: list[Json]
    # How often each job's command has run.
    effects: Counter[str]
    budget: int

    @cached_property
    def logs(self) -> dict[str, list[str]]:
        """As each machine has its own."""
        return {it.name: (it.home / "audit.jsonl").read_text().splitlines() for it in self.machines}

    @cached_property
    def records(self) -> list[Json]:
        return [json.loads(line) for lines in self.logs.values() for line in lines]


def ending(result: Json) -> str:
    again = ", after more than one attempt" if result["attempts"] > 1 else ""
    why = f" ({result['error']['code']})" if result["state"] == "failed" else ""
    return f"{result['state']}{why}{again}"


def each_job_has_one_ending(seen: Evidence) -> Iterator[str]:
    if [result["name"] for result in seen.results] != [job["name"] for job in seen.jobs]:
        yield "the results are not those of the jobs"
    counts = seen.team.sql("SELECT count(*) FROM endings; SELECT count(*) FROM queue")
    if counts != [str(len(seen.jobs)), "0"]:
        yield f"there are {counts[0]} endings, and {counts[1]} jobs in the queue"
    for job, result in zip(seen.jobs, seen.results, strict=False):
        is_refused = job["model"] == METERED and result.get("error", {}).get("code") in (
            "budget_exceeded",
            "policy_denied",
        )
        if result["state"] not in ("completed", "interrupted") and not is_refused:
            yield f"{job['name']} ended with {result.get('error')}"
        if result["state"] == "interrupted" and result["attempts"] != (
            3 if job["repeatable"] else 1
        ):
            yield f"{job['name']} is interrupted after {result['attempts']} attempts"


def no_effect_is_repeated(seen: Evidence) -> Iterator[str]:
    for job, result in zip(seen.jobs, seen.results, strict=False):
        least = result["state"] == "completed"
        most = result["attempts"] if job["repeatable"] else 1
        if not least <= seen.effects[job["name"]] <= most:
            yield f"{job['name']} is {ending(result)}, with {seen.effects[job['name']]} effects"


def no_permit_follows_an_ending(seen: Evidence) -> Iterator[str]:
    rows = seen.team.sql("SELECT session_id, milliseconds(ended_at) FROM endings")
    ended = {session: int(at) for session, at in (row.split("|") for row in rows)}
    for record in seen.records:
        if record["event"] in ("provider_intent", "tool") and record["session_id"] in ended:
            at = datetime.fromisoformat(record["timestamp"]).timestamp() * 1000
            if (late := at - ended[record["session_id"]]) > WRITING_MS:
                yield f"a {record['event']} of {record['session_id']} is {late:.0f} ms late"


def the_budget_holds(seen: Evidence) -> Iterator[str]:
    intents = (record for record in seen.records if record["event"] == "provider_intent")
    calls = sum(METERED.endswith(record["model_id"]) for record in intents)
    if calls > seen.budget:
        yield f"{calls} calls were made under a budget of {seen.budget}"
    if "failed (budget_exceeded)" not in map(ending, seen.results):
        yield "it was never reached"


def all_chains_are_shipped_and_verify(seen: Evidence) -> Iterator[str]:
    verified = seen.team.admin.json("audit", "verify", "--team")
    yield from (it["problem"] for it in verified["machines"] if not it["ok"])
    for machine in seen.machines:
        sql = "SELECT convert_from(line, 'UTF8') FROM records JOIN machines ON id = machine "
        if (
            seen.team.sql(f"{sql} WHERE name = '{machine.name}' ORDER BY seq")
            != seen.logs[machine.name]
        ):
            yield f"the database's copy of {machine.name}'s log differs from it"
        if not machine.json("audit", "verify")["ok"]:
            yield f"{machine.name}'s own log does not verify"


def the_faults_broke_something(seen: Evidence) -> Iterator[str]:
    if not any(it["state"] == "interrupted" or it["attempts"] > 1 for it in seen.results):
        yield "no job was interrupted"


def all_of(seen: Evidence) -> dict[str, list[str]]:
    checks = [
        each_job_has_one_ending,
        no_effect_is_repeated,
        no_permit_follows_an_ending,
        the_budget_holds,
        all_chains_are_shipped_and_verify,
        the_faults_broke_something,
    ]
    return {check.__name__.replace("_", " "): list(check(seen)) for check in checks}
