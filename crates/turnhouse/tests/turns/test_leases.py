"""The bounds that a client can put on its own turn: a lease, and a list of models."""

import time

import pytest

from harness import SCRIPT, RpcError, script


def in_seconds(seconds):
    return int((time.time() + seconds) * 1000)


def test_a_turn_whose_lease_has_run_out_calls_nothing(house):
    client = house.connect()
    result = client.run(client.session(SCRIPT), "say hi", lease_until_ms=in_seconds(-1))
    assert result["error"]["code"] == "interrupted" and house.audit("provider_intent") == []


def test_a_lease_holds_for_child_agents_and_ends_for_good(house):
    client = house.connect()
    session = client.session(SCRIPT, approval="auto")
    prompt = script(("agent", {"prompt": "sleep 100000"}))
    turn = client.call("turn.start", session_id=session, prompt=prompt, lease_until_ms=2**64 - 1)
    client.call("turn.renew", **turn, lease_until_ms=in_seconds(0.3))
    assert "lease ran out" in client.call("turn.wait", **turn)["error"]["message"]
    assert not any(it["active_turns"] for it in client.call("session.list")["sessions"])
    with pytest.raises(RpcError, match="has no lease"):
        client.call("turn.renew", **turn, lease_until_ms=in_seconds(100))


def test_only_models_holds_for_a_fallback(house):
    client = house.connect()
    session = client.session(SCRIPT, fallback_models=["script:mock:other"])
    assert client.run(session, "err no", only_models=[SCRIPT])["status"] == "failed"
    assert [it["model_id"] for it in house.audit("provider_intent")] == ["default"]
    with pytest.raises(RpcError, match="only_models: a model is written as"):
        client.run(session, "hi", only_models=["gpt"])
