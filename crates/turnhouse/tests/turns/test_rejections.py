"""A server rejects a request for its tools, its history or its length, and the session goes on."""

import json
from itertools import pairwise

import pytest

from harness import BUILT_IN, NARROW, SCRIPT, notices, of_type
from harness.openai_mock import DONE, call, chunk

LAB = "openai:lab:m"
OPEN = {"type": "object"}


@pytest.fixture
def mock(house, openai_mock):
    house.configure(openai_mock.config())
    openai_mock.always = lambda _: openai_mock.say("fine")
    return openai_mock


def tools(body):
    return [tool["function"]["name"] for tool in body.get("tools", [])]


def many(count):
    return {f"t{number}": OPEN for number in range(count)}


@pytest.mark.parametrize("name", ["openai", "groq"])
def test_a_known_limit_on_tools_is_kept_to_and_the_rest_are_named(
    house, mock, service, with_tools, name
):
    model = service(name)
    with_tools(many(129))
    events = house.connect().watched(model, "hi")
    assert (events[-1]["text"], len(mock.bodies)) == ("fine", 1)
    assert tools(mock.bodies[0])[: len(BUILT_IN)] == BUILT_IN
    [notice] = notices(events)
    left_out = len(BUILT_IN) + 1
    assert notice.startswith(f"the server takes 128 tools, so {left_out} more are left out (acme_t")


def test_an_unknown_limit_is_found_once(house, mock, with_tools):
    with_tools(many(30))
    mock.rejects("Too many tools.", lambda body: len(tools(body)) > 20)
    client = house.connect()
    assert "the server takes 20 tools" in notices(client.watched(LAB, "hi"))[0]
    before = len(mock.bodies)
    assert "the server takes 20 tools" in notices(client.watched(LAB, "hi"))[0]
    assert [len(tools(body)) for body in mock.bodies[before - 1 :]] == [20, 20]


@pytest.mark.parametrize(
    ("error", "most_calls"),
    [
        ("Invalid schema for function 'acme_t1': no.", 2),
        (f"tools.{len(BUILT_IN) + 1}.custom.input_schema: JSON schema is invalid", 2),
        ("Unable to generate parser for this template. JSON schema conversion failed", 9),
        ("Bad request", 9),
    ],
    ids=["by name", "by index", "unnamed", "unexplained"],
)
def test_only_the_tool_to_blame_is_left_out(house, mock, with_tools, error, most_calls):
    with_tools(many(4))
    mock.rejects(error, lambda body: "acme_t1" in tools(body))
    events = house.connect().watched(LAB, "my secret")
    assert notices(events) == [
        "the tool acme_t1 is left out, since the server rejects its definition"
    ]
    assert tools(mock.bodies[-1]) == [*BUILT_IN, "acme_t0", "acme_t2", "acme_t3"]
    assert len(house.audit("provider_intent")) == len(mock.bodies) <= most_calls
    assert sum("my secret" in json.dumps(body) for body in mock.bodies) == 2
    assert (events[-1]["text"], events[-1]["rounds"]) == ("fine", 1)


def test_several_bad_tools_are_found_in_turn(house, mock, with_tools):
    with_tools(many(4))
    mock.rejects("Unrecognized schema", lambda body: {"acme_t0", "acme_t3"} & {*tools(body)})
    assert house.connect().once(LAB, "hi")["text"] == "fine"
    assert tools(mock.bodies[-1]) == [*BUILT_IN, "acme_t1", "acme_t2"]


def test_a_server_that_takes_no_tools_answers_without_until_it_does(house, mock):
    mock.rejects("tools param requires --jinja flag", tools, status=500)
    client = house.connect()
    events = client.watched(LAB, "hi")
    assert (events[-1]["text"], "takes no tools" in notices(events)[0]) == ("fine", True)
    mock.rule = lambda _: None
    client.once(LAB, "hi")
    assert tools(mock.bodies[-1]) == BUILT_IN


def test_no_tool_is_blamed_for_a_rejection_that_is_not_its_own(house, mock):
    mock.rejects("This function is turned off.", lambda _: True)
    events = house.connect().watched(LAB, "hi")
    assert (notices(events), len(mock.bodies)) == ([], 3)
    assert events[-1]["error"]["detail"] == "HTTP 400: This function is turned off."


@pytest.mark.parametrize("name", ["groq", "gemini"])
def test_a_fitted_call_is_checked_against_the_original_schema(
    house, mock, service, with_tools, name
):
    model = service(name)
    word = {"type": "string", "pattern": "[a-z]"}
    probe = with_tools({"find": {"properties": {"$filter[x]": word}, "required": ["$filter[x]"]}})

    def call_twice(body):
        mock.always = lambda _: mock.say("done")
        [sent] = body["tools"][-1]["function"]["parameters"]["required"]
        calls = (call("acme_find", json.dumps({sent: it}), id=it) for it in ("a", "1"))
        mock.stream(*calls, chunk("tool_calls"), DONE)

    mock.always, client = call_twice, house.connect()
    results = client.tool_results(client.once(model, "hi")["session_id"])
    assert ["is_error" in result for result in results] == [False, True]
    assert [it["params"]["input"] for it in probe.received("tool.call")] == [{"$filter[x]": "a"}]
    assert '"pattern": "' not in json.dumps(mock.bodies[0]["tools"])
    assert "$filter" not in mock.bodies[1]["messages"][2]["tool_calls"][0]["function"]["arguments"]


@pytest.mark.parametrize("how", ["service", "model", "error"])
def test_mistral_gets_a_reply_between_a_result_and_the_users_words(house, mock, service, how):
    def breaks_the_rule(body):
        return ("tool", "user") in pairwise(message["role"] for message in body["messages"])

    model = {"service": service("mistral"), "model": "openai:lab:Devstral-2", "error": LAB}[how]
    mock.rejects("Unexpected role 'user' after role 'tool'", breaks_the_rule)
    mock.service, mock.extra_fields = "mistral", {"stream_options"} if how != "service" else set()
    client = house.connect()
    session = client.session(SCRIPT)
    client.subscribe(session)
    turn = client.start(session, "tool list ;; say So && sleep 60000")
    client.until("text_delta")
    client.call("turn.cancel", turn_id=turn)
    for prompt in ("Never mind", "Are you there?"):
        assert client.run(session, prompt, model=model)["text"] == "fine"
    assert len(mock.bodies) == 2 + (how == "error")


def test_deepseek_gets_reasoning_on_every_reply_under_any_name(house, mock, service):
    def lacks_it(body):
        return any(
            it["role"] == "assistant" and "reasoning_content" not in it for it in body["messages"]
        )

    model, client = service("deepseek"), house.connect()
    mock.rejects("The `reasoning_content` in the thinking mode must be passed back.", lacks_it)
    session = client.once(SCRIPT, "say hi")["session_id"]
    assert client.run(session, "more", model=model, effort="none")["text"] == "fine"
    assert [body["thinking"] for body in mock.bodies] == [{"type": "disabled"}]
    assert client.run(session, "more", model=LAB)["text"] == "fine"


def test_compaction_drops_the_thinking_that_it_makes_invalid(house, narrow):
    narrow.tell("models", [{"context_window": 8000}])
    (house.work / "book").write_text("".join(f"line {n} of the story\n" for n in range(9000)))
    steps = [
        {
            "content": [{"type": "thinking", "thinking": "hm", "signature": "s"}],
            "calls": [["read", {"path": "book", "offset": at + 1, "limit": 60}]],
        }
        for at in range(14)
    ]
    narrow.tell("plan", steps)
    assert of_type(house.connect().watched(NARROW, "Read"), "compacted")
    requests = narrow.requests()
    summary = next(at for at, it in enumerate(requests) if "You summarise" in it["system_prompt"])
    before, after = (json.dumps(requests[at]["messages"]) for at in (summary - 1, summary + 1))
    assert ('"thinking"' in before, '"thinking"' in after, "tool_use" in after) == (
        True,
        False,
        True,
    )


def talk_at_length(client, session):
    prompts = [f"part {n} " + "crumb " * 1200 for n in range(5)]
    return [client.run(session, prompt) for prompt in [*prompts, "Hello?"]]


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (400, "This model's maximum prompt length is 8000 but the request contains 9100 tokens."),
        (400, "Your request exceeded model token limit: 8000 (requested: 9100)"),
        (429, "Request too large for m on tokens per min (TPM): Limit 8000, Requested 9100."),
        (400, "Nope."),
    ],
)
def test_an_overflow_in_any_words_is_compacted(house, mock, status, error):
    mock.rejects(error, lambda body: len(json.dumps(body)) > 32_000, status)
    client = house.connect()
    session = client.session(LAB, tools=[])
    assert [result["text"] for result in talk_at_length(client, session)] == ["fine"] * 6
    assert [
        it["source"] for it in of_type(house.events("session", "export", session), "compacted")
    ] == ["model"]


@pytest.mark.parametrize(("error", "calls"), [("Nope.", 2), ("Your credit balance is too low.", 1)])
def test_a_long_history_is_not_summarised_for_a_fault_that_lies_elsewhere(
    house, mock, error, calls
):
    client = house.connect()
    session = client.session(LAB, tools=[])
    talk_at_length(client, session)
    mock.rejects(error, lambda _: True)
    assert client.run(session, "more")["error"]["detail"].endswith(error)
    assert len(mock.bodies) == 6 + calls
    assert of_type(house.events("session", "export", session), "compacted") == []


@pytest.mark.parametrize(
    ("status", "headers", "error", "is_retried"),
    [
        (409, {}, {"message": "conflict"}, True),
        (400, {"x-should-retry": "true"}, {"message": "odd"}, True),
        (503, {"x-should-retry": "false"}, {"message": "gone"}, False),
        (429, {}, {"message": "You have reached your monthly spending limit"}, False),
    ],
)
def test_the_server_says_what_is_worth_retrying(house, mock, status, headers, error, is_retried):
    mock.refuse(status, error, **headers, **{"Retry-After": "0"})
    assert (house.connect().once(LAB, "hi")["text"] == "fine") == is_retried
    assert len(mock.bodies) == 1 + is_retried
