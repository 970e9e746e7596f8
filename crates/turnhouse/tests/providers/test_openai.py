"""The `openai` sidecar: what it sends, and what it does with a refusal."""

import base64
import json

import pytest

from harness import of_type
from harness.house import TESTS
from harness.openai_mock import DONE, call, chunk

MODEL = "openai:lab:tiny:1b"
PNG = b"\x89PNG\r\n\x1a\n" + bytes(16)
SCHEMA = {
    "type": "object",
    "properties": {"n": {"type": "integer"}},
    "required": ["n"],
    "additionalProperties": False,
}


@pytest.fixture
def client(house, openai_mock):
    house.configure(openai_mock.config())
    return house.connect()


def image(media_type):
    return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": "AAAA"}}


def test_a_tool_round_as_llama_cpp_streams_it(house, client, openai_mock):
    (house.work / "notes.txt").write_text("buy 🥛")
    captured = (TESTS / "captures" / "openai-tool-call.sse").read_bytes()
    openai_mock.stream(*(bytes([byte]) for byte in captured.replace(b"read_file", b"read")))
    openai_mock.stream((TESTS / "captures" / "openai-text.sse").read_bytes())
    result = client.once(
        MODEL, "Read it", system="Hi", tools=["read"], sampling={"temperature": 0, "max_tokens": 9}
    )

    assert result["text"] == "The capital of France is Paris."
    assert list(result["usage"].values()) == [1 + 18, 33 + 8, 274 + 9, 0]
    body = openai_mock.bodies[1]
    assert [tool["function"]["name"] for tool in body.pop("tools")] == ["read"]
    id = "yknlqXCbFYMlBZsi0ZnJqnUAecD67EV4"
    function = {"name": "read", "arguments": '{"path":"notes.txt"}'}
    sent = {"id": id, "type": "function", "function": function}
    assert body == {
        "model": "tiny:1b",
        "messages": [
            {"role": "system", "content": "Hi"},
            {"role": "user", "content": "Read it"},
            {"role": "assistant", "content": None, "tool_calls": [sent]},
            {"role": "tool", "tool_call_id": id, "content": "buy 🥛"},
        ],
        "stream": True,
        "stream_options": {"include_usage": True},
        "temperature": 0,
        "max_tokens": 9,
    }


def test_images_are_sent_and_roles_alternate_round_an_empty_reply(client, openai_mock):
    openai_mock.say("")
    openai_mock.say("a dot")
    session = client.once(MODEL, [image("image/png"), image("image/bmp")], system="")["session_id"]
    assert client.run(session, "Well?")["text"] == "a dot"
    [message] = openai_mock.bodies[1]["messages"]
    assert message["content"] == [
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}},
        {"type": "text", "text": "[An image is left out, since its type is image/bmp.]"},
        {"type": "text", "text": "Well?"},
    ]


def test_a_tools_image_follows_all_the_results(house, client, openai_mock):
    (house.work / "a.png").write_bytes(PNG)
    calls = call("read", '{"path": "a.png"}', id="a"), call("read", '{"path": "gone"}', id="b")
    openai_mock.stream(*calls, chunk("tool_calls"), DONE)
    openai_mock.say("seen")
    assert client.once(MODEL, "hi")["text"] == "seen"
    _, failed, shown = openai_mock.bodies[1]["messages"][-3:]
    assert failed["content"].startswith("Error: ")
    assert shown["content"][0]["text"] == "From the tool call a:"
    assert shown["content"][1]["image_url"]["url"].endswith(base64.b64encode(PNG).decode())


STRICT = {"type": "json_schema", "json_schema": {"name": "reply", "schema": SCHEMA, "strict": True}}
USUAL = {"max_tokens": 9, "reasoning_effort": "low", "response_format": STRICT}


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        (
            "openai",
            {"max_completion_tokens": 9, "reasoning_effort": "low", "response_format": STRICT},
        ),
        ("groq", {"max_completion_tokens": 9, "reasoning_effort": "low"}),
        (
            "openrouter",
            {"max_tokens": 9, "reasoning": {"effort": "low"}, "response_format": STRICT},
        ),
        ("mistral", USUAL),
        ("xai", USUAL),
        ("deepseek", USUAL | {"response_format": {"type": "json_object"}}),
        *((name, USUAL) for name in ("gemini", "ollama", "llamacpp", "vllm", "lmstudio")),
    ],
)
def test_each_service_is_asked_in_its_own_words(house, openai_mock, service, name, fields):
    model, client = service(name), house.connect()
    for tools in ([], ["read"]):
        openai_mock.say('{"n": 1}')
        session = client.session(model, tools=tools, effort="low", sampling={"max_tokens": 9})
        assert client.run(session, "hi", output_schema=SCHEMA)["output"] == {"n": 1}
    alone, with_tools = openai_mock.bodies
    common = ("model", "messages", "stream", "stream_options", "prompt_cache_key")
    assert {key: value for key, value in alone.items() if key not in common} == fields
    assert ("response_format" in with_tools) == (name == "openai")


def test_a_schema_that_cannot_be_enforced_is_not_sent_as_strict(client, openai_mock):
    for schema, reply in [({"type": "object"}, "{}"), ({"type": "array"}, "[]")]:
        openai_mock.say(reply)
        result = client.run(client.session(MODEL, tools=[]), "hi", output_schema=schema)
        assert result["output"] == json.loads(reply)
    loose, array = openai_mock.bodies
    assert loose["response_format"]["json_schema"]["strict"] is False
    assert "response_format" not in array


@pytest.mark.parametrize(
    ("name", "options", "field", "is_replayed"),
    [
        ("deepseek", "{}", "reasoning_content", True),
        ("llamacpp", "{}", "reasoning_content", True),
        ("ollama", "{}", "reasoning", True),
        ("vllm", "{}", "reasoning", True),
        ("groq", "{}", "reasoning", False),
        ("groq", "{ replay_reasoning = true }", "reasoning", True),
        ("vllm", "{ replay_reasoning = false }", "reasoning", False),
    ],
)
def test_reasoning_goes_back_as_it_came_to_those_that_take_it(
    house, openai_mock, service, name, options, field, is_replayed
):
    model, openai_mock.extra_fields = service(name, options), {field} if is_replayed else set()
    openai_mock.stream(chunk(**{field: "hm"}), call("list", id="a"), chunk("tool_calls"), DONE)
    openai_mock.say("done")
    assert house.connect().once(model, "hi")["text"] == "done"
    assert openai_mock.bodies[1]["messages"][2].get(field) == ("hm" if is_replayed else None)


@pytest.mark.parametrize("name", ["deepseek", "gemini"])
def test_another_models_calls_get_what_the_service_demands(house, openai_mock, service, name):
    model, client = service(name), house.connect()
    session = client.once("script:mock:default", "tool list")["session_id"]
    openai_mock.say("fine")
    assert client.run(session, "hi", model=model)["text"] == "fine"


SIGNED = {"google": {"thought_signature": "c2ln"}}


@pytest.mark.parametrize(
    "pieces",
    [
        [call("list", id="a", extra_content=SIGNED)],
        [call("list", id="a"), chunk(tool_calls=[{"extra_content": SIGNED}])],
        [call("list", id="a"), chunk(extra_content=SIGNED)],
    ],
    ids=["on the call", "in a piece of its own", "in a delta of its own"],
)
def test_a_thought_signature_outlives_the_daemon_and_goes_only_to_its_origin(
    house, openai_mock, service, pieces
):
    model = service("gemini")
    openai_mock.stream(*pieces, chunk("stop"), DONE)
    openai_mock.stream(chunk(content="done"), chunk("stop", extra_content=SIGNED), DONE)
    session = house.connect().once(model, "hi")["session_id"]
    house.kill()

    client = house.connect()
    openai_mock.say("again")
    assert client.run(session, "more")["text"] == "again"
    messages = openai_mock.bodies[-1]["messages"]
    assert messages[2]["tool_calls"][0]["extra_content"] == messages[4]["extra_content"] == SIGNED
    openai_mock.service = None
    openai_mock.say("elsewhere")
    assert client.run(session, "more", model=MODEL)["text"] == "elsewhere"
    assert b"c2ln" not in openai_mock.requests[-1]["bytes"]


def test_openrouters_reasoning_details_go_back_whole_and_only_to_their_model(
    house, openai_mock, service
):
    def detail(**fields):
        return {"type": "reasoning.text", "index": 0, "format": "f"} | fields

    sealed = {"type": "reasoning.encrypted", "index": 1, "data": "c2ln"}
    openai_mock.stream(
        chunk(reasoning="h", reasoning_details=[detail(text="h", signature="")]),
        chunk(reasoning="m", reasoning_details=[detail(text="m")]),
        chunk(reasoning_details=[detail(text=None, signature="s"), sealed]),
        call("list", id="a"),
        chunk("tool_calls"),
        DONE,
    )
    openai_mock.say("done")
    model, client = service("openrouter"), house.connect()
    session = client.once(model, "hi")["session_id"]
    sent = openai_mock.bodies[1]["messages"][2]
    assert sent["reasoning_details"] == [detail(text="hm", signature="s"), sealed]
    assert "reasoning" not in sent
    openai_mock.say("other")
    assert client.run(session, "more", model="openai:openrouter:other")["text"] == "other"
    assert b"reasoning" not in openai_mock.requests[-1]["bytes"]


def test_options_choose_a_dialect_and_change_the_body(house, openai_mock):
    extra = "{ seed = 7, reasoning = { exclude = true } }"
    options = f'{{ dialect = "openrouter", omit = ["stream_options"], extra_body = {extra} }}'
    house.configure(f"{openai_mock.config()}options = {options}")
    openai_mock.service, openai_mock.extra_fields = "openrouter", {"seed"}
    openai_mock.say("hi")
    house.connect().once(MODEL, "hi", effort="low")
    [body] = openai_mock.bodies
    assert (body["seed"], body["reasoning"]) == (7, {"effort": "low", "exclude": True})
    assert "stream_options" not in body


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("{ extra = 1 }", "unknown field `extra`, expected one of `dialect`, `replay_reasoning`"),
        ('{ dialect = "x" }', "dialect: unknown variant `x`, expected one of `openai`"),
        ('{ extra_body = { model = "x" } }', "extra_body: `model` is Turnhouse's to set"),
        ('{ omit = ["tools"] }', "omit: `tools` is Turnhouse's to set"),
    ],
)
def test_a_wrong_option_is_named_and_nothing_is_sent(house, openai_mock, options, words):
    house.configure(f"{openai_mock.config()}options = {options}")
    assert words in house.connect().once(MODEL, "hi")["error"]["detail"]
    assert openai_mock.requests == []


@pytest.mark.parametrize(
    ("status", "error", "code"),
    [
        (401, {"message": "Incorrect key sk-mine"}, "provider_error"),
        (429, {"type": "insufficient_quota", "message": "pay, sk-mine"}, "provider_error"),
        (400, {"type": "exceed_context_size_error", "message": "sk-mine"}, "context_overflow"),
        (307, "moved, sk-mine", "provider_error"),
    ],
)
def test_a_lasting_refusal_is_not_retried_or_followed_and_hides_the_key(
    house, client, openai_mock, status, error, code
):
    openai_mock.refuse(status, error, Location=f"{openai_mock.origin}/elsewhere")
    failure = client.once(MODEL, "hi", env={"LAB_KEY": "sk-mine"})["error"]
    assert failure["code"] == code
    assert failure["detail"].startswith(f"HTTP {status}")
    assert failure["detail"].endswith("[key]")
    assert [each["path"] for each in openai_mock.requests] == ["/v1/models", openai_mock.CALL_PATH]
    house.cli("stop")
    assert not any(b"sk-mine" in it.read_bytes() for it in house.home.rglob("*") if it.is_file())


def test_a_rate_limit_is_retried_when_the_server_says(client, openai_mock):
    openai_mock.refuse(429, {"message": "slow down"}, **{"Retry-After": "0.1"})
    openai_mock.say("hi")
    events = client.watched(MODEL, "hi")
    [retry] = of_type(events, "retrying")
    assert 100 <= retry["delay_ms"] <= 110
    assert events[-1]["text"] == "hi"


def test_a_page_in_place_of_a_stream_points_at_base_url(client, openai_mock):
    openai_mock.answers.append((200, {"Content-Type": "text/html"}, [b"<html>"]))
    assert "check base_url" in client.once(MODEL, "hi")["error"]["detail"]


@pytest.mark.parametrize(
    ("proxy", "key", "words"),
    [
        ("ftp://HOST", "sk", "must start with http://"),
        ("http://HOST", "sk", "the proxy wants a login"),
        ("", "sk-a b", "the key holds a space"),
    ],
)
def test_a_connection_that_cannot_work_is_explained_at_once(house, openai_mock, proxy, key, words):
    proxy = proxy.replace("HOST", openai_mock.origin.removeprefix("http://"))
    house.configure(openai_mock.config().replace("http:", "https:") + f'proxy = "{proxy}"')
    events = house.connect().watched(MODEL, "hi", env={"LAB_KEY": key})
    assert words in events[-1]["error"]["detail"]
    assert (of_type(events, "retrying"), openai_mock.requests) == ([], [])


def test_a_key_goes_only_to_its_own_plugin(house, probe, client):
    client.once("acme:lab:m1", "[{}]", env={"LAB_KEY": "sk-mine"})
    [request] = probe.received("provider.")
    assert "endpoint" not in request["params"]
