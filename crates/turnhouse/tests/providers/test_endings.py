"""How a reply ends: refused, abandoned, or in an unknown way. And replies of odd shapes."""

import json

import pytest

from harness import NARROW, SCRIPT, notices, of_type, sdk
from harness import anthropic_mock as claude
from harness.openai_mock import DONE, call, chunk, data

LAB = "openai:lab:m"
CLAUDE = "anthropic:anthropic:both"
WRITE = '{"path": "a", "content": "x"}'
REFUSAL = {"stop_reason": "refusal", "calls": [["write", json.loads(WRITE)]]}
NO_RETRIES = {"approval": "auto", "limits": {"max_retries": 0}}


@pytest.fixture
def client(house, openai_mock, anthropic_mock):
    house.configure(openai_mock.config() + anthropic_mock.config())
    return house.connect()


def test_no_call_of_a_discarded_chat_reply_runs(house, client, openai_mock):
    for code, reasons in {
        "refused": ["content_filter", "content_filter: RECITATION", "SAFETY", "sensitive"],
        "provider_error": [
            "function_call_filter: MALFORMED_FUNCTION_CALL",
            "UNEXPECTED_TOOL_CALL",
            "insufficient_system_resource",
            "abort",
            "error",
        ],
    }.items():
        for reason in reasons:
            openai_mock.stream(call("write", WRITE, id="a"), chunk(reason), DONE)
            error = client.once(LAB, "hi", **NO_RETRIES)["error"]
            assert (error["code"], reason in error["detail"]) == (code, True)
    assert list(house.work.iterdir()) == []


def test_every_ending_in_anthropics_sdk_is_read_for_what_it_is(house, client, anthropic_mock):
    failures = {"refusal": "refused"}
    failures |= dict.fromkeys(["schema_enforcement_failed", "server_timeout"], "provider_error")
    for reason in sdk.load("anthropic.types.beta.BetaStopReason").__args__:
        anthropic_mock.answers.clear()
        write = claude.use("a", "write", json.dumps({"path": reason, "content": ""}))
        anthropic_mock.stream(write(0, None), claude.end(reason))
        anthropic_mock.say("done")
        events = client.watched(CLAUDE, "hi", **NO_RETRIES)
        assert events[-1].get("error", {}).get("code") == failures.get(reason), reason
        assert (house.work / reason).exists() == (reason not in failures), reason
        assert bool(notices(events)) == (reason in ("pause_turn", "compaction")), reason


@pytest.mark.parametrize(
    "ending",
    [
        chunk("function_call_filter: MALFORMED_FUNCTION_CALL"),
        data(choices=[{"finish_reason": "stop", "native_finish_reason": "MALFORMED_RESPONSE"}]),
    ],
    ids=["gemini", "openrouter"],
)
def test_a_reply_that_the_server_dropped_is_asked_for_again_and_paid_for(
    house, client, openai_mock, ending
):
    openai_mock.stream(ending, data(usage={"prompt_tokens": 7, "completion_tokens": 3}), DONE)
    openai_mock.say("second try", prompt_tokens=7, completion_tokens=1)
    events = client.watched(LAB, "hi")
    assert (events[-1]["text"], list(events[-1]["usage"].values())) == ("second try", [14, 4, 0, 0])
    assert of_type(events, "reply_discarded")[0]["usage"]["output_tokens"] == 3
    outcomes = [
        (it["outcome"], it["usage"]["output_tokens"]) for it in house.audit("provider_outcome")
    ]
    assert outcomes == [("error", 3), ("ok", 1)]


def test_an_unknown_ending_gets_a_note_and_fails_if_the_reply_is_empty(house, client, openai_mock):
    openai_mock.stream(chunk(content="So"), chunk("moon_phase"), DONE)
    ran = house.cli("run", "-m", LAB, "hi")
    assert (ran.stdout, "may be incomplete" in ran.stderr, "moon_phase" in ran.stderr) == (
        "So\n",
        True,
        True,
    )
    openai_mock.stream(chunk(reasoning="hm"), chunk("moon_phase"), DONE)
    assert "moon_phase" in house.cli("run", "-m", LAB, "hi", code=1).stderr


def test_a_reply_that_lacks_its_call_or_has_nothing_does_not_pass_in_silence(client, openai_mock):
    openai_mock.stream(chunk("tool_calls"), DONE)
    openai_mock.stream(chunk(content="Let me look."), chunk("tool_calls"), DONE)
    events = client.watched(LAB, "hi")
    assert events[-1]["text"] == "Let me look."
    assert notices(events) == ["the server announced a tool call, and sent none"]
    openai_mock.stream(chunk("stop"), DONE)
    assert notices(client.watched(LAB, "hi")) == ["the model's reply is empty"]


def test_a_refusal_has_its_reason_in_every_form(house, client, openai_mock, anthropic_mock):
    details = {"type": "refusal", "category": "cyber", "explanation": "Not that."}
    anthropic_mock.reply(reason="refusal", details=details)
    openai_mock.stream(chunk(refusal="I can"), chunk(refusal="not."), chunk("stop"), DONE)
    openai_mock.refuse(400, {"code": "content_filter", "message": "It triggered the policy."})
    for model, reason in [(CLAUDE, "cyber: Not that."), (LAB, "I cannot."), (LAB, "the policy.")]:
        said = house.cli("run", "-m", model, "--fallback", SCRIPT, "hi", code=1).stderr
        assert ("turnhouse: refused: " in said, said.strip().endswith(reason)) == (True, True)


def test_a_refused_turn_stays_out_of_every_later_request(house, narrow):
    narrow.tell("plan", [{"say": "one"}, {"calls": [["list", {}]]}, REFUSAL])
    client = house.connect()
    session = client.once(NARROW, "first", approval="auto")["session_id"]
    assert client.run(session, "forbidden")["error"]["code"] == "refused"
    client.run(session, "third")
    assert "forbidden" in json.dumps(client.messages(session))

    house.kill()
    narrow.tell("plan", [])
    client = house.connect()
    for each in (client.call("session.fork", session_id=session)["session_id"], session):
        client.run(each, "fourth")
    for request in narrow.requests()[3:]:
        prompts = [it["content"] for it in request["messages"] if it["role"] == "user"]
        assert prompts in (["first", "third"], ["first", "third", "fourth"])
    assert list(house.work.iterdir()) == []


def test_a_refused_turn_is_taken_out_of_a_summary_too(house, narrow):
    narrow.tell("models", [{"context_window": 8000}])
    (house.work / "book").write_text("".join(f"line {n} of the story\n" for n in range(9000)))
    reading = [{"calls": [["read", {"path": "book", "offset": at + 1}]]} for at in range(6)]
    narrow.tell("plan", [{"say": "one"}, *reading, REFUSAL])
    client = house.connect()
    session = client.watched(NARROW, "first")[0]["session_id"]
    events = client.next_turn(session, "forbidden")
    assert (bool(of_type(events, "compacted")), events[-1]["error"]["code"]) == (True, "refused")
    client.run(session, "third")
    sent = [it["content"] for it in narrow.requests()[-1]["messages"]]
    assert sent == ["first", [{"type": "text", "text": "one"}], "third"]


def test_a_refused_summary_does_not_fail_the_turn(house, narrow):
    narrow.tell("summaries", [REFUSAL])
    session = house.connect().once(NARROW, "My cat is Tom.")["session_id"]
    assert "excerpts stand in" in house.cli("session", "compact", session).stderr


def mistral(content):
    choice = {"index": 0, "delta": {"content": content}, "finish_reason": None}
    return data(
        **sdk.build("mistralai.client.models.CompletionChunk", id="c", model="m", choices=[choice])
    )


def test_content_as_parts_is_read_and_its_thinking_goes_back_as_it_came(
    house, openai_mock, service
):
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "hm"}], "signature": "s"}
    parts = (
        mistral([thought]),
        mistral([{"type": "text", "text": "Do not "}]),
        mistral("delete it."),
    )
    openai_mock.stream(*parts, chunk("stop"), DONE)
    model, client = service("mistral"), house.connect()
    result = client.once(model, "hi")
    assert result["text"] == "Do not delete it."
    openai_mock.say("fine")
    client.run(result["session_id"], "more")
    said = {"type": "text", "text": "Do not delete it."}
    assert openai_mock.bodies[1]["messages"][2]["content"] == [thought, said]


def test_text_and_calls_are_read_wherever_a_chunk_has_them(client, openai_mock):
    whole = data(choices=[{"message": {"content": "ab"}}])
    for pieces in [
        [chunk(content={"type": "text", "text": "a"}), chunk(content=["b"])],
        [whole],
        [chunk(content="ab"), whole],
        [data(choices=[{"text": "ab"}])],
    ]:
        openai_mock.stream(*pieces, chunk("stop"), DONE)
        assert client.once(LAB, "hi")["text"] == "ab", pieces
    function = {"name": "list", "arguments": "{}"}
    for piece in (chunk(function_call=function), chunk(tool_calls={"function": function})):
        openai_mock.stream(piece, chunk("function_call"), DONE)
        openai_mock.say("done")
        assert len(client.tool_results(client.once(LAB, "hi")["session_id"])) == 1


def test_what_cannot_be_read_is_never_dropped_in_silence(client, openai_mock, anthropic_mock):
    for odd in (
        chunk(content=[{"type": "glyphs"}]),
        chunk(content=7),
        chunk(tool_calls=[{"type": "custom"}]),
    ):
        openai_mock.stream(odd, chunk(content="delete it."), chunk("stop"), DONE)
        assert "cannot be read" in client.once(LAB, "hi")["error"]["detail"]
    openai_mock.stream(chunk(content="Here.", images=[{}]), chunk("stop"), DONE)
    assert "`images`" in notices(client.watched(LAB, "hi"))[0]

    unopened = claude.delta(1, "text_delta", text="Here.")
    anthropic_mock.stream(claude.start(0, type="glyphs"), unopened, claude.end())
    events = client.watched(CLAUDE, "hi")
    assert (events[-1]["text"], "`glyphs`" in notices(events)[0]) == ("Here.", True)
