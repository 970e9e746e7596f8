"""The `anthropic` sidecar, against a strict mock."""

import itertools
import json
import re

import pytest

from harness import BUILT_IN, of_type
from harness import openai_mock as chat
from harness.anthropic_mock import (
    AnthropicMock,
    delta,
    end,
    event,
    redacted,
    start,
    text,
    thought,
    use,
)
from harness.house import TESTS
from harness.mock import endlessly

MODEL = "anthropic:anthropic:both"
BUDGETED = "anthropic:anthropic:budgeted"
MARK = {"cache_control": {"type": "ephemeral"}}
OVERLOADED = {"type": "overloaded_error", "message": "Overloaded"}
ADAPTIVE = {"type": "adaptive", "display": "summarized"}
PICTURE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
SCHEMA = {"type": "object", "properties": {}, "required": [], "additionalProperties": False}


@pytest.fixture
def mock(house):
    with AnthropicMock() as mock:
        house.configure(mock.config())
        yield mock


@pytest.fixture
def client(house, mock):
    return house.connect()


def words(text):
    return {"type": "text", "text": text}


def kinds(body):
    return [[block["type"] for block in message["content"]] for message in body["messages"]]


def test_a_tool_round_as_llama_cpp_streams_it(house, client, mock):
    mock.pages = {"/v1/models": {"data": [{"id": "smol", "meta": {"n_ctx": 8192}}]}}
    (house.work / "notes.txt").write_text("buy 🥛")
    captured = (TESTS / "captures" / "anthropic-tool-use.sse").read_bytes()
    mock.stream(*(bytes([byte]) for byte in captured.replace(b"read_file", b"read")))
    mock.say("Buy 🥛.")
    settings = {"system": "Hi", "tools": ["read"], "sampling": {"temperature": 0}}
    result = client.once("anthropic:anthropic:smol", "Read it", **settings)

    assert (result["text"], list(result["usage"].values())) == ("Buy 🥛.", [1, 33, 274, 0])
    body, id = mock.bodies[1], "PEBTAqxOba9tf2FRz9Ys7cPfs9z0XoVj"
    assert list(body.pop("tools")[0]) == ["cache_control", "description", "input_schema", "name"]
    call = {"type": "tool_use", "id": id, "name": "read", "input": {"path": "notes.txt"}}
    answer = {"type": "tool_result", "tool_use_id": id, "content": [words("buy 🥛")]}
    assert body == {
        "model": "smol",
        "system": [words("Hi") | MARK],
        "messages": [
            {"role": "user", "content": [words("Read it") | MARK]},
            {"role": "assistant", "content": [call]},
            {"role": "user", "content": [answer | MARK]},
        ],
        "stream": True,
        "temperature": 0,
        "max_tokens": 8192,
    }


def test_usage_counts_cache_reads_and_writes(client, mock):
    usage = {"input_tokens": 3, "output_tokens": 1}
    cache = {"cache_read_input_tokens": 900, "cache_creation_input_tokens": 50}
    opening = event("message_start", message={"usage": usage | cache})
    mock.stream(opening, event("a_new_kind"), end(output_tokens=7, input_tokens=None))
    assert client.once(MODEL, "hi")["usage"] == usage | cache | {"output_tokens": 7}


def test_models_are_listed_with_what_they_can_do(house, mock):
    models = house.json("models", "anthropic:anthropic")["models"]
    assert {each["id"].rpartition(":")[2]: each.get("effort_levels", []) for each in models} == {
        "new": ["low", "high", "max"],
        "both": ["low", "high"],
        "budgeted": ["low", "medium", "high"],
        "off": ["none", "low", "medium", "high", "xhigh", "max"],
        "quiet": ["none", "low", "medium", "high", "xhigh", "max"],
        "old": [],
    }
    assert {(each["context_window"], each["images"]) for each in models} == {(200_000, True)}


def test_each_model_is_asked_to_think_in_its_own_way(client, mock):
    def budget(tokens):
        return {"thinking": {"type": "enabled", "budget_tokens": tokens}}

    def off(kind):
        return {"max_tokens": 32_000, "temperature": 0, "thinking": {"type": kind}}

    high = {"thinking": ADAPTIVE, "output_config": {"effort": "high"}}
    for model, effort, max_tokens, fields in [
        ("new", None, None, {"max_tokens": 32_000, "thinking": ADAPTIVE}),
        ("both", None, None, {"max_tokens": 32_000, "temperature": 0}),
        ("both", "high", None, {"max_tokens": 32_000} | high),
        ("budgeted", "high", None, {"max_tokens": 32_000} | budget(24_000)),
        ("budgeted", "high", 4000, {"max_tokens": 4000} | budget(3000)),
        ("budgeted", "high", 1000, {"max_tokens": 1000, "temperature": 0}),
        ("old", "high", 9000, {"max_tokens": 4096, "temperature": 0}),
        ("undescribed", "high", None, {"max_tokens": 8192} | high),
        ("us.anthropic.claude-x", "high", None, {"max_tokens": 32_000} | high),
        ("new", "max", None, {"max_tokens": 64_000} | high | {"output_config": {"effort": "max"}}),
        ("off", "none", None, off("disabled")),
        ("quiet", "none", None, off("between_tools")),
    ]:
        mock.say("hi")
        sampling = {"temperature": 0, "max_tokens": max_tokens}
        settings = {"effort": effort, "sampling": sampling, "system": "", "tools": []}
        assert client.once(f"anthropic:anthropic:{model}", "hi", **settings)["text"] == "hi"
        body = mock.bodies[-1]
        assert body == {"model": model, "messages": body["messages"], "stream": True} | fields


def test_a_call_works_when_discovery_does_not_and_keeps_its_effort(client, mock):
    mock.pages["/v1/models/both"] = 503
    for effort in (None, "high"):
        mock.say("hi")
        assert client.once("anthropic:anthropic:both", "hi", effort=effort)["text"] == "hi"
    assert [body.get("output_config") for body in mock.bodies] == [None, {"effort": "high"}]


def test_a_schema_is_enforced_where_the_model_and_the_schema_allow(client, mock):
    for model, schema in [("both", SCHEMA), ("both", {"type": "object"}), ("old", SCHEMA)]:
        mock.say("{}")
        session = client.session(f"anthropic:anthropic:{model}")
        assert client.run(session, "hi", output_schema=schema)["output"] == {}
    enforced = {"format": {"type": "json_schema", "schema": SCHEMA}}
    assert [body.get("output_config") for body in mock.bodies] == [enforced, None, None]


@pytest.mark.parametrize("ending", ["cancel", "kill"])
def test_every_call_has_one_result_after_an_interruption(house, probe, client, mock, ending):
    done, held = json.dumps({"result": {"content": "real"}}), json.dumps({"hold": True})
    mock.reply(
        use("a", "acme_peek", done), use("b", "acme_peek", held), use("c", "acme_peek", held)
    )
    session = client.session(MODEL)
    client.subscribe(session)
    turn = client.start(session, "hi")
    client.until("tool_progress")
    if ending == "cancel":
        client.call("turn.cancel", turn_id=turn)
        client.wait(turn)
    else:
        house.kill()

    mock.say("fine")
    assert house.connect().run(session, "go on")["text"] == "fine"
    real, *unfinished, prompt = mock.bodies[1]["messages"][2]["content"]
    assert (real["content"], prompt["text"]) == ([words("real")], "go on")
    assert [result["is_error"] for result in unfinished] == [True, True]
    assert len(probe.received("tool.call")) == 2


def test_nothing_empty_is_sent(probe, client, mock):
    silent = json.dumps({"result": {"content": ""}})
    failed = json.dumps({"result": {"content": [PICTURE], "is_error": True}})
    mock.reply(text(""), text("\n\n"), use("a", "acme_peek", silent), use("b", "acme_peek", failed))
    mock.reply(thought("and nothing more"), reason="max_tokens")
    session = client.once(MODEL, [PICTURE, words("")])["session_id"]
    mock.say("fine")
    assert client.run(session, "Well?")["text"] == "fine"
    body = mock.bodies[-1]
    assert kinds(body) == [["image"], ["tool_use"] * 2, ["tool_result", "tool_result", "text"]]
    assert body["messages"][2]["content"][1]["content"] == [PICTURE]


@pytest.mark.parametrize("block", ["text", "thinking"])
def test_a_cancel_in_an_open_block_leaves_a_history_that_is_taken(client, mock, block):
    opening = start(0, type="thinking", thinking="") + delta(0, "thinking_delta", thinking="hm")
    mock.stream(opening + start(1, type="text", text="") * (block == "text"), mock.UNTIL_HANG_UP)
    session = client.session(MODEL)
    client.subscribe(session)
    turn = client.start(session, "hi")
    client.until("thinking_delta")
    client.call("turn.cancel", turn_id=turn)
    assert mock.hung_up.wait(30)
    mock.say("fine")
    assert client.run(session, "again")["text"] == "fine"
    assert kinds(mock.bodies[1]) == [["text", "text"]]


def test_the_prefix_keeps_its_bytes_and_has_four_marks_that_are_never_stored(house, probe, mock):
    names = [f"t{number}" for number in range(15 - len(BUILT_IN))]
    house.configure(f"{mock.config()}[extensions.acme.config]\ntools = {names}\n")
    client = house.connect()
    session = client.session(MODEL, effort="high")
    for turn in range(10):
        if turn == 5:
            house.kill()
            client = house.connect()
        mock.reply(thought("hm"), use(f"call.{turn}", "acme_t0", '{"z": 1, "a": 2}'))
        mock.say("done")
        assert client.run(session, f"turn {turn}")["text"] == "done"

    sent = [each["bytes"].decode() for each in mock.requests if each["body"]]
    unmarked = [re.subn(r'"cache_control":\{[^}]*\},', "", each) for each in sent]
    assert [marks for _, marks in unmarked] == [3] + [4] * 19
    for (earlier, _), (later, _) in itertools.pairwise(unmarked):
        messages, rest = earlier.split('],"model":')
        assert later.startswith(messages) and later.endswith(rest)
    for earlier, later in itertools.pairwise(mock.bodies):
        written = len(earlier["messages"]) - 1
        assert "cache_control" in later["messages"][written]["content"][-1]
    assert len(mock.bodies[-1]["tools"]) == 15
    assert "cache_control" not in json.dumps(client.messages(session))


def test_whole_thinking_goes_back_unaltered_and_only_to_its_model(client, mock):
    def unsigned(at, _):
        return start(at, type="thinking", thinking="half", signature="")

    mock.reply(thought(" hm\n"), redacted("sealed"), thought(""), unsigned, use("a", "list"))
    mock.say("done")
    session = client.once(MODEL, "hi")["session_id"]
    *thinking, _ = mock.bodies[1]["messages"][1]["content"]
    assert [block.get("thinking", block.get("data")) for block in thinking] == [
        " hm\n",
        "sealed",
        "",
    ]
    mock.say("fine")
    assert client.run(session, "more", model=BUDGETED)["text"] == "fine"
    assert [kinds(body)[1] for body in mock.bodies[2:]] == [["tool_use"]]


def test_thinking_from_under_another_system_prompt_is_dropped_once(house, client, mock):
    mock.reply(thought("hm"), text("one"))
    session = client.once(MODEL, "hi")["session_id"]
    (house.work / "AGENTS.md").write_text("Be brief.")
    for reply in ("two", "three"):
        mock.say(reply)
        assert client.run(session, "more")["text"] == reply
    assert [kinds(body)[1] for body in mock.bodies[1:]] == [
        ["thinking", "text"],
        ["text"],
        ["text"],
    ]


def test_a_budget_is_off_for_the_rest_of_a_tool_loop_that_lost_its_thinking(client, mock):
    mock.reply(thought("hm"), use("a", "list"))
    mock.refuse(400, {"message": "Invalid `signature` in `thinking` block"})
    mock.say("done")
    mock.say("more")
    session = client.once(BUDGETED, "hi", effort="low")["session_id"]
    assert client.run(session, "more")["text"] == "more"
    assert ["thinking" in body for body in mock.bodies] == [True, True, False, True]


def test_cut_off_input_never_runs(house, client, mock):
    mock.reply(
        use("a", "list"), use("b", "write", '{"path": "a", "content": "'), reason="max_tokens"
    )
    mock.reply(use("c", "list"), reason="max_tokens")
    mock.say("done")
    whole, *cut = client.tool_results(client.once(MODEL, "hi", approval="auto")["session_id"])
    assert ("is_error" in whole, list(house.work.iterdir())) == (False, [])
    assert ["token limit" in result["content"] for result in cut] == [True, True]


def test_overload_is_retried_as_a_status_and_as_an_event(house, client, mock):
    for _ in range(2):
        mock.refuse(529, OVERLOADED, **{"Retry-After": "0.01"})
    mock.stream(text("half")(0, None), event("error", error=OVERLOADED))
    mock.say("whole")
    events = client.watched(MODEL, "hi")
    retries = of_type(events, "retrying")
    assert [retry["attempt"] for retry in retries] == [2, 3, 4]
    assert all(10 <= retry["delay_ms"] <= 11 for retry in retries[:2])
    assert events[-1]["text"] == "whole"
    assert [each["outcome"] for each in house.audit("provider_outcome")] == ["error"] * 3 + ["ok"]


def test_a_cancel_ends_the_wait_for_a_retry(client, mock):
    mock.refuse(529, OVERLOADED, **{"Retry-After": "55"})
    session = client.session(MODEL)
    client.subscribe(session)
    turn = client.start(session, "hi")
    client.until("retrying")
    client.call("turn.cancel", turn_id=turn)
    assert (client.wait(turn)["status"], len(mock.bodies)) == ("canceled", 1)


@pytest.mark.parametrize(
    ("status", "message", "code"),
    [
        (401, "invalid x-api-key sk-mine", "provider_error"),
        (400, "sk-mine: your credit balance is too low", "provider_error"),
        (400, "sk-mine: prompt is too long: 200001 tokens > 200000 maximum", "context_overflow"),
        (307, "sk-mine has moved", "provider_error"),
    ],
)
def test_a_lasting_refusal_is_not_retried_or_followed_and_hides_the_key(
    client, mock, status, message, code
):
    mock.refuse(status, {"message": message}, Location=f"{mock.origin}/elsewhere")
    error = client.once(MODEL, "hi", env={"ANTHROPIC_API_KEY": "sk-mine"})["error"]
    assert error["code"] == code
    assert error["detail"].endswith(message.replace("sk-mine", "[key]"))
    sent = [(each["path"], each["key"]) for each in mock.requests]
    assert sent == [("/v1/models/both", "sk-mine"), ("/v1/messages", "sk-mine")]


def test_a_stream_with_no_ending_is_a_failure(client, mock):
    mock.stream(use("a", "list", "{}")(0, None), event("content_block_stop", index=0))
    result = client.once(MODEL, "hi", limits={"max_retries": 0})
    assert "ended before" in result["error"]["detail"]
    assert client.tool_results(result["session_id"]) == []


@pytest.mark.parametrize(
    ("timer", "opening"),
    [("first_token_ms", b""), ("idle_ms", use("a", "write", '{"pa')(0, None))],
    ids=["pings are not a first token", "input is, and pings are then no progress"],
)
def test_pings_do_not_keep_a_stalled_stream_open(house, mock, timer, opening):
    house.configure(f"{mock.config()}{timer} = 200")
    mock.stream_from(itertools.chain([opening], endlessly(event("ping"))))
    assert (
        house.connect().once(MODEL, "hi", limits={"max_retries": 0})["error"]["code"] == "timeout"
    )


@pytest.mark.parametrize(
    ("cache", "mark"), [("1h", {"type": "ephemeral", "ttl": "1h"}), ("off", None)]
)
def test_options(house, mock, cache, mark):
    options = f'cache = "{cache}", betas = ["a", "b"], extra_body.top_k = 5, omit = ["temperature"]'
    house.configure(
        mock.config().replace(mock.origin, f"{mock.origin}/v1/") + f"options = {{ {options} }}"
    )
    mock.extra_fields = {"top_k"}
    mock.say("hi")
    house.connect().once(MODEL, "hi", sampling={"temperature": 0})
    [body] = mock.bodies
    assert (body["system"][0].get("cache_control"), body["top_k"]) == (mark, 5)
    assert ("temperature" in body, mock.requests[-1]["headers"]["anthropic-beta"]) == (False, "a,b")


def test_a_wrong_option_is_named_and_nothing_is_sent(house, mock):
    house.configure(mock.config() + "options.caching = true")
    detail = house.connect().once(MODEL, "hi")["error"]["detail"]
    assert "unknown field `caching`, expected one of `cache`" in detail
    assert mock.requests == []


ODD_SCHEMAS = {
    "a.b": {"anyOf": [{"properties": {"x": {}}, "required": ["x"]}, {"required": ["y"]}]},
    "a_b": {"properties": {"list": {"type": "array"}}},
    "a/b": {"type": "object"},
    "n" * 60: {"$ref": "#/$defs/n", "$defs": {"n": {"properties": {"n": {"$ref": "#/$defs/n"}}}}},
}


@pytest.mark.parametrize("plugin", ["anthropic", "openai"])
def test_odd_names_and_schemas_are_adapted_and_calls_are_checked_against_the_original(
    house, mock, openai_mock, plugin
):
    probe = house.install("a-long-prefix")
    config = f"[extensions.a-long-prefix.config]\ntools = {list(ODD_SCHEMAS)}\n"
    for name, schema in ODD_SCHEMAS.items():
        inline = json.dumps(schema, separators=(", ", " = "))
        config += f'"{name}" = {{ input_schema = {inline} }}\n'
    house.configure(mock.config() + openai_mock.config() + config)
    names = [tool["name"] for tool in house.json("tools")["tools"][len(BUILT_IN) :]]
    calls = [*((name, '{"x": 1}') for name in names), (names[0], "{}")]
    mock.reply(*(use(f"c{at}", *each) for at, each in enumerate(calls)))
    pieces = (chat.call(*each, id=f"c{at}") for at, each in enumerate(calls))
    openai_mock.stream(*pieces, chat.chunk("tool_calls"))
    mock.say("done")
    openai_mock.say("done")

    client = house.connect()
    result = client.once(MODEL if plugin == "anthropic" else "openai:lab:m", "hi")
    errors = ["is_error" in each for each in client.tool_results(result["session_id"])]
    assert (result["text"], errors) == ("done", [False] * 4 + [True])
    assert {each["params"]["name"] for each in probe.received("tool.call")} == set(ODD_SCHEMAS)
    audited = {record["runtime_name"] for record in house.audit("tool")}
    assert audited == {f"a-long-prefix:{name}" for name in ODD_SCHEMAS}


def test_a_session_moves_between_openai_and_anthropic(house, mock, openai_mock):
    house.configure(mock.config() + openai_mock.config("gemini"))
    openai_mock.service, gemini = "gemini", "openai:gemini:m"
    signed = {"google": {"thought_signature": "from-gemini"}}
    calls = chat.call("list", id="f.list:0", extra_content=signed), chat.call("no.such", id="")
    openai_mock.stream(chat.chunk(reasoning="hm"), *calls, chat.chunk("stop"))
    openai_mock.say("one")
    mock.reply(thought("hm"), redacted("from-claude"), use("toolu_" + "x" * 50, "list"))
    mock.say("two")
    openai_mock.say("three")
    mock.say("four")

    client = house.connect()
    session = client.session(gemini)
    turns = [(gemini, "one"), (MODEL, "two"), (gemini, "three"), (MODEL, "four")]
    for model, reply in turns:
        assert client.run(session, [PICTURE, words("next")], model=model)["text"] == reply
    to_gemini, to_claude = json.dumps(openai_mock.bodies[-1]), json.dumps(mock.bodies[-1])
    assert "from-gemini" in to_gemini and "from-gemini" not in to_claude
    assert "from-claude" in to_claude and "from-claude" not in to_gemini
    assert len(mock.bodies) == 3


def test_a_guess_at_max_tokens_that_is_rejected_is_lowered(client, mock):
    mock.rejects("max_tokens: 32000 > 8192", lambda body: body["max_tokens"] > 8192)
    for _ in range(2):
        mock.say("hi")
        assert client.once("anthropic:anthropic:claude-alias", "hi")["text"] == "hi"
    assert [body["max_tokens"] for body in mock.bodies] == [32_000, 8192, 8192]
