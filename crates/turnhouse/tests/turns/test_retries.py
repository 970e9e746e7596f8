"""Retries, fallback models, and a change of model."""

import json

import pytest

from harness import NARROW, SCRIPT, of_type

OTHER = "narrow:other:m"
THOUGHT = {"type": "thinking", "thinking": "hm", "signature": "sig"}


def fail(kind, wait=1, **more):
    return {"fail": {"kind": kind, "retry_after_ms": wait}} | more


def outcomes(house):
    return [(each["provider_id"], each["outcome"]) for each in house.audit("provider_outcome")]


def test_each_attempt_is_announced_and_passes_the_gate(house, narrow):
    half = [{"type": "text", "delta": "half"}]
    plan = [fail("overloaded", 40, events=half), fail("rate_limited"), fail("unavailable", None)]
    narrow.tell("plan", [*plan, {"say": "whole"}])
    events = house.connect().watched(NARROW, "hi")

    retries = of_type(events, "retrying")
    assert [(each["attempt"], each["model"]) for each in retries] == [
        (n, NARROW) for n in (2, 3, 4)
    ]
    assert all("seq" in each and each["error"]["code"] == "provider_error" for each in retries)
    assert 40 <= retries[0]["delay_ms"] <= 44
    assert 1000 <= retries[2]["delay_ms"] <= 2000
    assert (events[-1]["text"], events[-1]["rounds"]) == ("whole", 1)
    assert outcomes(house) == [("lab", "error")] * 3 + [("lab", "ok")]
    assert len(house.audit("provider_intent")) == 4
    assert len({json.dumps(request) for request in narrow.requests()}) == 1


def test_the_terminal_says_that_a_partial_reply_is_discarded(house, narrow):
    narrow.tell(
        "plan", [fail("overloaded", events=[{"type": "text", "delta": "ha"}]), {"say": "b"}]
    )
    ran = house.cli("run", "-m", NARROW, "hi")
    assert ran.stdout == "ha\nb\n"
    assert "the reply above is discarded; attempt 2" in ran.stderr


@pytest.mark.parametrize(
    ("step", "limits", "calls"),
    [
        (fail("overloaded"), {}, 5),
        (fail("overloaded"), {"max_retries": 0}, 1),
        (fail("rate_limited", 3_600_000), {}, 1),
        (fail("auth"), {}, 1),
        (fail("invalid_request"), {}, 1),
        (fail("stale_thinking"), {}, 1),
        ({"exit": True}, {}, 1),
    ],
)
def test_retries_are_bounded_and_only_for_what_may_pass(house, narrow, step, limits, calls):
    narrow.tell("plan", [step] * 9)
    assert house.connect().once(NARROW, "hi", limits=limits)["status"] == "failed"
    assert len(narrow.requests()) == calls


def test_a_cancel_ends_the_wait(house, narrow):
    narrow.tell("plan", [fail("overloaded", 60_000)])
    client = house.connect()
    session = client.session(NARROW)
    client.subscribe(session)
    turn = client.start(session, "hi")
    client.until("retrying")
    client.call("turn.cancel", turn_id=turn)
    assert client.wait(turn)["status"] == "canceled"
    assert len(narrow.requests()) == 1


def test_a_refusal_during_the_wait_ends_the_turn_with_no_fallback(house, narrow):
    narrow.tell("plan", [fail("overloaded", 50)] * 10_000)
    client = house.connect()
    session = client.session(NARROW, fallback_models=[OTHER], limits={"max_retries": 10_000})
    client.subscribe(session)
    turn = client.start(session, "hi")
    client.until("retrying")
    house.cli("trust", "disable", "narrow:lab")
    assert client.wait(turn)["error"]["code"] == "trust_disabled"
    assert client.run(session, "again")["error"]["code"] == "trust_disabled"
    assert {provider for provider, _ in outcomes(house)} == {"lab"}
    assert outcomes(house)[-2:] == [("lab", "blocked")] * 2


def test_a_fallback_finishes_the_turn_and_does_not_become_the_sessions_model(house, narrow):
    house.configure(f'fallback_models = ["{OTHER}"]\n[limits]\nmax_retries = 1')
    narrow.tell("plan", [fail("overloaded")] * 2 + [{"calls": [["list", {}]]}, {"say": "done"}])
    client = house.connect()
    events = client.watched(NARROW, "hi")
    assert [each["model"] for each in of_type(events, "retrying")] == [NARROW, OTHER]
    replies = [each for each in of_type(events, "message") if each["role"] == "assistant"]
    assert [(each["model"], each["fallback"]) for each in replies] == [(OTHER, True)] * 2
    client.run(events[0]["session_id"], "more")
    providers = [provider for provider, _ in outcomes(house)]
    assert providers == ["lab", "lab", "other", "other", "lab"]


def test_a_fallback_stands_in_for_a_model_with_no_key_but_must_pass_the_gate(house):
    run = ["run", "-m", "openai:groq:m", "--fallback", SCRIPT, "say hi"]
    ran = house.cli(*run)
    assert ran.stdout == "hi\n"
    assert "export GROQ_API_KEY" in ran.stderr
    house.cli("trust", "disable", "script")
    assert "trust_disabled" in house.cli(*run, code=3).stderr


def test_refused_thinking_is_dropped_for_good(house, narrow):
    narrow.tell("plan", [{"content": [THOUGHT], "say": "a"}, fail("stale_thinking"), {"say": "b"}])
    client = house.connect()
    session = client.once(NARROW, "one")["session_id"]
    assert client.run(session, "two")["text"] == "b"
    house.cli("stop")
    client = house.connect()
    client.run(session, "three")
    has_thinking = [THOUGHT in each["messages"][1]["content"] for each in narrow.requests()[1:]]
    assert has_thinking == [True, False, False]
    assert THOUGHT in client.messages(session)[1]["content"]


def test_an_image_that_is_refused_fails_only_its_own_turn(house, narrow):
    narrow.tell("plan", [fail("invalid_request")] * 2)
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA"}}
    client = house.connect()
    refused = client.once(NARROW, [image])
    assert (refused["status"], len(narrow.requests())) == ("failed", 1)
    assert client.run(refused["session_id"], "Never mind.")["status"] == "completed"
    assert [image in each["messages"][0]["content"] for each in narrow.requests()] == [
        True,
        True,
        False,
    ]


def test_history_is_made_valid_for_a_new_model_and_is_whole_again_for_the_old(house, narrow):
    plain = {"streaming": True, "tool_use": False, "images": False}
    narrow.tell("models", [{}, {"id": "plain", "capabilities": plain}])
    redacted = {"type": "redacted_thinking", "data": "x"}
    narrow.tell("plan", [{"content": [THOUGHT, redacted], "calls": [["list", {}]]}])
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA"}}
    client = house.connect()
    session = client.once(NARROW, [image])["session_id"]
    client.run(session, "two", model="narrow:lab:plain")
    client.run(session, "three", model=NARROW)

    _, original, adapted, restored = narrow.requests()
    assert adapted["tools"] == []
    assert [message["content"] for message in adapted["messages"][:3]] == [
        [{"type": "text", "text": text}]
        for text in (
            "[An image is left out, since this model cannot take one.]",
            "[Tool call: list {}]",
            "[Tool result: There are no files, unless git ignores them.]",
        )
    ]
    assert house.audit("provider_intent")[2]["losses"] == ["tools", "images"]
    assert restored["messages"][:3] == original["messages"]


@pytest.mark.parametrize(("fault", "words"), [("cut", "token limit"), ("malformed", "valid JSON")])
def test_a_call_with_unreadable_input_does_not_run(house, narrow, fault, words):
    call = {"type": "tool_use", "id": "a", "name": "list", "input": {}}
    narrow.tell("plan", [{"content": [call | {"input_fault": fault}]}])
    client = house.connect()
    [result] = client.tool_results(client.once(NARROW, "hi")["session_id"])
    assert result["is_error"]
    assert words in result["content"]
    assert narrow.requests()[1]["messages"][1]["content"] == [call]
    assert [record["decision"] for record in house.audit("tool")] == ["deny"]
