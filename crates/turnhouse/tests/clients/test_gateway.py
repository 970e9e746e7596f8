"""`turnhouse gateway`, with OpenAI's own client, and `model.stream` beneath it."""

import json
import socket
from urllib.parse import urlsplit

import openai
import pydantic
import pytest

from harness import NARROW, PROBE, SCRIPT, RpcError, eventually, rounds
from harness.gateway import start_gateway, user

WEATHER = {"name": "weather", "description": "Looks", "parameters": {"type": "object"}}
TOOLS = [{"type": "function", "function": WEATHER}]


@pytest.fixture
def api(house):
    with start_gateway(house) as api:
        yield api


def complete(api, streamed, **request):
    if not streamed:
        return api.chat.completions.create(**request)
    with api.chat.completions.stream(stream_options={"include_usage": True}, **request) as stream:
        return stream.get_final_completion()


@pytest.mark.parametrize("streamed", [False, True])
def test_the_callers_tools_go_round(house, narrow, api, streamed):
    usage = {"input_tokens": 5, "cache_read_input_tokens": 7, "output_tokens": 2}
    calls = [["weather", {"city": city}] for city in ("Tromsø", "Lima")]
    thought = {"type": "thinking", "thinking": "hm", "signature": ""}
    first = {"events": [{"type": "text", "delta": "Look"}], "content": [thought], "say": "Looking."}
    narrow.tell("plan", [first | {"calls": calls, "usage": usage}, {"say": "Cold."}])
    messages = [{"role": "developer", "content": "Be brief."}, *user("Weather?")]
    reply = complete(api, streamed, model=NARROW, messages=messages, tools=TOOLS, temperature=0.5)

    [choice] = reply.choices
    message = choice.message
    assert (choice.finish_reason, message.content, message.reasoning_content) == (
        "tool_calls",
        "Looking.",
        "hm",
    )
    assert [
        [call.function.name, json.loads(call.function.arguments)] for call in message.tool_calls
    ] == calls
    assert (
        reply.usage.prompt_tokens,
        reply.usage.total_tokens,
        reply.usage.prompt_tokens_details.cached_tokens,
    ) == (12, 14, 7)
    results = [
        {"role": "tool", "tool_call_id": call.id, "content": "2°"} for call in message.tool_calls
    ]
    [last] = complete(
        api, streamed, model=NARROW, messages=[*messages, message, *results], tools=TOOLS
    ).choices
    assert (last.finish_reason, last.message.content, last.message.tool_calls) == (
        "stop",
        "Cold.",
        None,
    )

    sent = narrow.requests()[0]
    assert (sent["system_prompt"], sent["temperature"], sent["tools"][0]["name"]) == (
        "Be brief.",
        0.5,
        "weather",
    )
    intents = house.audit("provider_intent")
    assert [("session_id" in each, each["tools_exposed"]) for each in intents] == [
        (False, True)
    ] * 2
    assert (house.audit("tool"), house.json("session", "list")["sessions"]) == ([], [])


def test_images_schemas_and_limits_reach_the_provider(narrow, api):
    class Answer(pydantic.BaseModel):
        legs: int

    narrow.tell("plan", [{"say": '{"legs": 4}'}])
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA"}}
    reply = api.chat.completions.parse(
        model=NARROW,
        messages=user([image]),
        response_format=Answer,
        max_completion_tokens=9,
        reasoning_effort="low",
    )
    [sent] = narrow.requests()
    assert reply.choices[0].message.parsed == Answer(legs=4)
    assert sent["messages"][0]["content"][0]["source"] == {
        "type": "base64",
        "media_type": "image/png",
        "data": "AA",
    }
    assert (sent["max_tokens"], sent["effort"], sent["output_schema"]["required"]) == (
        9,
        "low",
        ["legs"],
    )
    assert '"legs"' in sent["system_prompt"]


@pytest.mark.parametrize(
    ("choice", "offered"),
    [
        ("none", []),
        ("required", ["weather", "b"]),
        ({"type": "function", "function": {"name": "b"}}, ["b"]),
    ],
)
def test_tool_choice_narrows_the_tools(narrow, api, choice, offered):
    tools = [*TOOLS, {"type": "function", "function": {"name": "b"}}]
    system = [{"role": "system", "content": "Hi."}]
    api.chat.completions.create(
        model=NARROW, messages=system + user("x"), tools=tools, tool_choice=choice
    )
    [sent] = narrow.requests()
    assert [tool["name"] for tool in sent["tools"]] == offered
    assert ("must answer by calling" in sent["system_prompt"]) == bool(offered)


def test_it_lists_only_trusted_models(house, probe, api):
    assert {PROBE, SCRIPT} <= {model.id for model in api.models.list()}
    assert api.models.retrieve(PROBE).owned_by == "acme"
    house.cli("trust", "disable", "acme")
    assert PROBE not in {model.id for model in api.models.list()}
    with pytest.raises(openai.NotFoundError):
        api.models.retrieve(PROBE)
    with pytest.raises(openai.PermissionDeniedError) as refused:
        api.chat.completions.create(model=PROBE, messages=user("[{}]"), stream=True)
    assert (refused.value.code, probe.requests()) == ("trust_disabled", [])
    assert house.audit("provider_outcome")[0]["outcome"] == "blocked"


def test_it_needs_its_token_which_lasts_and_is_private(house, api):
    for wrong in (
        api.with_options(api_key="guess"),
        api.with_options(default_headers={"Authorization": "Basic x"}),
    ):
        with pytest.raises(openai.AuthenticationError):
            wrong.chat.completions.create(model=SCRIPT, messages=user("say hi"))
    assert house.audit("provider_intent") == []
    assert (house.home / "gateway.token").stat().st_mode & 0o777 == 0o600
    with (
        start_gateway(house) as second,
        start_gateway(house, TURNHOUSE_GATEWAY_TOKEN="mine") as third,
    ):
        assert (second.api_key, third.models.retrieve(SCRIPT).id) == (api.api_key, SCRIPT)
        with pytest.raises(openai.AuthenticationError):
            third.with_options(api_key=api.api_key).models.list()


def test_errors_have_openais_shape_and_statuses(narrow, api):
    kinds = ["rate_limited", "overloaded", "context_overflow", "auth"]
    narrow.tell("plan", [{"fail": {"kind": kind, "retry_after_ms": 1500}} for kind in kinds])
    remote = {"type": "image_url", "image_url": {"url": "https://example.invalid/a.png"}}
    cases = [
        ({}, 429, "rate_limit_exceeded"),
        ({"stream": True}, 503, "provider_error"),
        ({}, 400, "context_length_exceeded"),
        ({}, 502, "provider_error"),
        ({"model": "gpt-4o"}, 404, "model_not_found"),
        ({"model": "nobody:a:b"}, 404, "model_not_found"),
        ({"n": 2}, 400, "n"),
        ({"logprobs": True}, 400, "logprobs"),
        ({"extra_body": {"models": ["other"]}}, 400, "models"),
        ({"temperature": "hot"}, 400, "temperature"),
        ({"tool_choice": "required"}, 400, "tool_choice"),
        ({"messages": user([remote])}, 400, "messages"),
        ({"messages": [{"role": "robot"}]}, 400, "messages[0].role"),
        ({"messages": []}, 400, None),
    ]
    for request, status, word in cases:
        with pytest.raises(openai.APIStatusError) as raised:
            api.chat.completions.create(**{"model": NARROW, "messages": user("x")} | request)
        error = raised.value
        assert (error.status_code, error.code or error.param) == (status, word)
        assert set(error.body) == {"message", "type", "param", "code"}
        assert status != 429 or error.response.headers["retry-after"] == "2"
    assert len(narrow.requests()) == len(kinds)


def test_a_failure_in_mid_stream_is_raised(narrow, api):
    narrow.tell(
        "plan", [{"events": [{"type": "text", "delta": "ha"}], "fail": {"kind": "overloaded"}}]
    )
    stream = api.chat.completions.create(model=NARROW, messages=user("x"), stream=True)
    with pytest.raises(openai.APIError, match="overloaded"):
        list(stream)


@pytest.mark.parametrize("streamed", [False, True])
def test_a_client_that_hangs_up_cancels_the_call(house, probe, api, streamed):
    body = json.dumps(
        {"model": PROBE, "messages": user(rounds({"hold": True})), "stream": streamed}
    )
    head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {api.api_key}"
    with socket.create_connection(("127.0.0.1", urlsplit(str(api.base_url)).port)) as link:
        link.sendall(f"{head}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
        eventually(probe.requests)
        assert not streamed or link.recv(12) == b"HTTP/1.1 200"
    eventually(lambda: probe.received("$/cancelRequest"))
    assert eventually(lambda: house.audit("provider_outcome"))[0]["outcome"] == "canceled"


def test_all_of_a_flood_arrives_and_a_stopped_daemon_is_started_again(house, api):
    house.configure("[daemon]\nrelay_bytes = 1000")
    house.cli("stop")
    reply = complete(api, True, model=SCRIPT, messages=user("flood 50 2000"))
    assert reply.choices[0].message.content == "x" * 100_000


def test_it_uses_its_own_environments_keys(house, openai_mock):
    house.configure(openai_mock.config())
    openai_mock.say("hi")
    with start_gateway(house, LAB_KEY="sk-lab") as api:
        assert (
            complete(api, True, model="openai:lab:m", messages=user("x")).choices[0].message.content
            == "hi"
        )
    assert openai_mock.requests[-1]["key"] == "Bearer sk-lab"


def test_it_does_not_call_itself(house):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    env = {"OPENAI_BASE_URL": f"http://127.0.0.1:{port}/v1", "OPENAI_API_KEY": "own"}
    with start_gateway(house, port, TURNHOUSE_GATEWAY_TOKEN="own", **env) as api:
        api.models.list()
    assert "openai" not in {record["provider_id"] for record in house.audit("provider_listing")}


def test_a_port_that_is_taken_is_named(house, api):
    port = str(urlsplit(str(api.base_url)).port)
    assert "choose another with --port" in house.cli("gateway", "--port", port, code=1).stderr


@pytest.mark.parametrize("ending", ["unsubscribe", "stop"])
def test_model_stream_is_a_subscription_that_ends_once(house, probe, ending):
    client = house.connect()
    with pytest.raises(RpcError, match="messages is empty"):
        client.call("model.stream", model=PROBE, messages=[])
    subscription = client.call("model.stream", model=PROBE, messages=user(rounds({"hold": True})))
    notice = client.read()
    assert notice["method"] == "model.event"
    assert notice["params"] == {
        "subscription": subscription,
        "result": {"type": "text_delta", "text": "OLD"},
    }
    if ending == "stop":
        house.cli("stop")
        assert client.read()["params"]["result"]["error"]["code"] == "interrupted"
    else:
        assert client.call("model.unsubscribe", subscription=subscription) is True
    eventually(lambda: house.audit("provider_outcome"))
    assert len(house.audit("provider_outcome")) == 1
