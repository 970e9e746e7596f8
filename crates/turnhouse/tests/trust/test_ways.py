"""Every way to reach a model, against the policy, a budget and the record.

Each way calls NARROW. Whatever else it needs on the way is done by another model.
"""

import subprocess
from contextlib import suppress

import openai
import pytest

from harness import NARROW, SCRIPT, script
from harness.gateway import start_gateway, user
from harness.house import REPOSITORY

BUDGET = f'[[budgets]]\nper = "month"\nmodel = "{NARROW}"\ncalls = %d\n'


def turn(house, client, narrow):
    client.once(NARROW, "hi")


def retry(house, client, narrow):
    narrow.tell("plan", [{"fail": {"kind": "overloaded", "retry_after_ms": 1}}])
    client.once(NARROW, "hi")


def probe(house, client, narrow):
    """A request that a server rejects is sent again in parts, to find the part at fault."""
    narrow.tell("plan", [{"fail": {"kind": "invalid_request", "blame": "tools"}}])
    client.once(NARROW, "hi")


def fallback(house, client, narrow):
    client.once(SCRIPT, "err no", fallback_models=[NARROW])


def compaction(house, client, narrow):
    session = client.once(SCRIPT, "say " + "long " * 500)["session_id"]
    client.run(session, "say more")
    client.call("session.compact", session_id=session, model=NARROW)


def reflection(house, client, narrow):
    house.configure(f'[tools]\nreflection_model = "{NARROW}"')
    client.call("daemon.reload")
    client.once(SCRIPT, script(("read", {"path": "missing"})))


def child(house, client, narrow):
    client.once(SCRIPT, script(("agent", {"prompt": "hi", "model": NARROW})), approval="auto")


def stage(house, client, narrow):
    client.run(client.session(SCRIPT), "say hi", stages={"plan": {"model": NARROW}})


def workflow(house, client, narrow):
    (house.home / "workflows").mkdir(exist_ok=True)
    (house.home / "workflows/w.toml").write_text(f'[steps.one]\nprompt = "hi"\nmodel = "{NARROW}"')
    client.call("workflow.run", session_id=client.session(SCRIPT), name="w")


def stream(house, client, narrow):
    client.stream(NARROW, "hi")


def gateway(house, client, narrow):
    with start_gateway(house) as api, suppress(openai.APIStatusError):
        api.chat.completions.create(model=NARROW, messages=user("hi"))


def listing(house, client, narrow):
    client.call("model.list", only="narrow:lab")


# Each way, with the calls that it makes when nothing is in its way.
CALLS = {turn: 1, retry: 2, probe: 2, fallback: 1, compaction: 1, reflection: 1, child: 1}
CALLS |= {stage: 1, workflow: 1, stream: 1, gateway: 1, listing: 0}

# What sets out for a model, in the source. Each place where one stands has its way here.
DEPARTURES = r"gate\.admit(_listing)?\(|(providers|caller)\.send\(|\.ask_aside(_once)?\("
DEPARTURES += r"|\.fall_back\(|\.run_child\(|(engine|link)\.stream\(&"
PLACES = {
    "agents/src/stages.rs": [stage],
    "agents/src/workflow/run.rs": [workflow],
    "daemon/src/api/methods/stream.rs": [stream],
    "engine/src/context/compaction.rs": [compaction],
    "engine/src/context/repair.rs": [probe],
    "engine/src/context/window.rs": [turn],
    "engine/src/dispatch/reflection.rs": [reflection],
    "engine/src/lone/mod.rs": [stream],
    "engine/src/model/caller.rs": [turn, retry],
    "engine/src/model/gated.rs": [turn],
    "engine/src/turn/recovery.rs": [fallback],
    "gateway/src/routes.rs": [gateway],
    "host/src/calls/models.rs": [listing],
    "tools/src/built_in/agent.rs": [child],
}


def test_the_table_has_every_way_in_the_source():
    search = ["git", "grep", "--untracked", "--count", "-E", DEPARTURES, "--", "*.rs", ":!*tests*"]
    found = subprocess.check_output(search, cwd=REPOSITORY / "crates", text=True).split()
    assert found == [f"{file}:{len(ways)}" for file, ways in PLACES.items()]
    assert {way for ways in PLACES.values() for way in ways} == set(CALLS)


@pytest.mark.parametrize("way", CALLS, ids=lambda way: way.__name__)
def test_a_way_meets_the_policy_the_budget_and_the_record(house, narrow, way):
    def attempt(policy):
        """Gives the calls that arrived, and why any were refused."""
        house.govern(policy)
        arrived, recorded = len(narrow.requests()), len(house.audit("provider_outcome"))
        way(house, house.connect(), narrow)
        house.cli("stop")
        outcomes = house.audit("provider_outcome")[recorded:]
        refusals = {it["error_class"] for it in outcomes if it["outcome"] == "blocked"}
        return len(narrow.requests()) - arrived, refusals

    is_a_call = CALLS[way] > 0
    assert attempt('models = ["script:*"]') == (0, {"policy_denied"} if is_a_call else set())
    assert narrow.received("provider.") == []
    # The budget ends before the way's last call. A listing takes none of it.
    but_one = max(CALLS[way] - 1, 0)
    assert attempt(BUDGET % but_one) == (but_one, {"budget_exceeded"} if is_a_call else set())
    assert attempt("") == (CALLS[way], set())

    for event, method in [
        ("provider_intent", "provider.stream"),
        ("provider_listing", "provider.models"),
    ]:
        records = [it for it in house.audit(event) if it["plugin_id"] == "narrow"]
        assert len(records) == len(narrow.received(method))
    assert narrow.received("provider.models")
    for intent in house.audit("provider_intent"):
        assert intent["caller"]["client"] and intent["request_digest"]
