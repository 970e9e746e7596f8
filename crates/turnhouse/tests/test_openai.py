"""The bundled `openai` sidecar, against a strict mock."""

import socket

import pytest

from harness import chunk
from harness.house import TESTS

MODEL = "openai:lab:tiny:1b"
DONE = b"data: [DONE]\n\n"


@pytest.fixture
def client(house, openai_mock):
    house.configure(openai_mock.config())
    return house.connect()


def test_a_tool_round_as_llama_cpp_streams_it(house, client, openai_mock):
    (house.work / "notes.txt").write_text("buy 🥛")
    captured = (TESTS / "captures" / "llama-cpp-tool-call.sse").read_bytes()
    openai_mock.stream(captured.replace(b"read_file", b"read"))
    answer = chunk(reasoning_content="hm") + chunk(content="Buy 🥛.") + chunk("stop") + DONE
    openai_mock.stream(*(bytes([byte]) for byte in b": ping\n\n" + answer))
    result = client.once(
        MODEL, "Read it", system="Hi", tools=["read"], sampling={"temperature": 0, "max_tokens": 9}
    )

    assert result["text"] == "Buy 🥛."
    assert list(result["usage"].values()) == [1, 33, 274, 0]
    assert client.messages(result["session_id"])[-1]["content"][0]["thinking"] == "hm"
    body = openai_mock.requests[1]["body"]
    assert [tool["function"]["name"] for tool in body.pop("tools")] == ["read"]
    id = "yknlqXCbFYMlBZsi0ZnJqnUAecD67EV4"
    function = {"name": "read", "arguments": '{"path":"notes.txt"}'}
    call = {"id": id, "type": "function", "function": function}
    assert body == {
        "model": "tiny:1b",
        "messages": [
            {"role": "system", "content": "Hi"},
            {"role": "user", "content": "Read it"},
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": id, "content": "buy 🥛"},
        ],
        "stream": True,
        "stream_options": {"include_usage": True},
        "temperature": 0,
        "max_tokens": 9,
    }


def test_an_image_is_sent_and_an_empty_reply_is_not_sent_back(client, openai_mock):
    openai_mock.say("")
    openai_mock.say("a dot")
    source = {"type": "base64", "media_type": "image/png", "data": "AAAA"}
    session = client.once(MODEL, [{"type": "image", "source": source}], system="")["session_id"]
    assert client.run(session, "Well?")["text"] == "a dot"
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    sent = openai_mock.requests[1]["body"]["messages"]
    assert [message["content"] for message in sent] == [[image], "Well?"]


@pytest.mark.parametrize(
    ("status", "error", "code", "words"),
    [
        (401, {"message": "Incorrect key sk-mine"}, "provider_error", "rejected key"),
        (429, {"message": "slow down, sk-mine"}, "provider_error", "rate limit"),
        (
            400,
            {"type": "exceed_context_size_error", "message": "sk-mine"},
            "context_overflow",
            "long",
        ),
        (307, "moved, sk-mine", "provider_error", "refused"),
    ],
)
def test_a_refusal_is_explained_without_the_key(client, openai_mock, status, error, code, words):
    openai_mock.refuse(status, error, Location=f"{openai_mock.origin}/elsewhere")
    failure = client.once(MODEL, "hi", env={"LAB_KEY": "sk-mine"})["error"]
    assert failure["code"] == code
    assert words in failure["message"]
    assert failure["detail"].startswith(f"HTTP {status}")
    assert failure["detail"].endswith("[key]")
    assert len(openai_mock.requests) == 1


@pytest.mark.parametrize(
    ("rest", "words"), [(b"", "ended before"), (b'data: {"error": "boom"}\n\n' + DONE, "boom")]
)
def test_a_stream_that_breaks_is_a_failure(client, openai_mock, rest, words):
    openai_mock.stream(chunk(content="half"), rest)
    result = client.once(MODEL, "hi")
    assert (result["error"]["code"], result["text"]) == ("provider_error", "")
    assert words in result["error"]["detail"]


def test_a_cancel_hangs_up_on_the_server(client, openai_mock):
    openai_mock.stream(chunk(content="so"), openai_mock.UNTIL_HANG_UP)
    _, turn = client.hold(MODEL, "hi")
    client.call("turn.cancel", turn_id=turn)
    assert openai_mock.hung_up.wait(30)


def test_models_are_listed_through_the_gate_and_a_dead_endpoint_is_named(house, openai_mock):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        origin = f"http://127.0.0.1:{closed.getsockname()[1]}"
        dead = openai_mock.config("dead").replace(openai_mock.origin, origin)
        house.configure(openai_mock.config() + dead)
        listing = house.json("models")
    assert MODEL in [model["id"] for model in listing["models"]]
    [unavailable] = listing["unavailable"]
    assert unavailable["id"] == "openai:dead"
    assert unavailable["error"]["detail"].startswith(f"{origin}: Connection refused")
    assert {each["provider_id"] for each in house.audit("provider_listing")} >= {"lab", "dead"}

    house.cli("trust", "disable", "openai:dead")
    house.cli("trust", "disable", "openai:lab")
    house.cli("models")
    assert len(openai_mock.requests) == 1


def test_a_key_goes_only_to_its_own_plugin(house, probe, client):
    client.once("acme:lab:m1", "[{}]", env={"LAB_KEY": "sk-mine"})
    [request] = probe.received("provider.")
    assert "endpoint" not in request["params"]


def test_an_id_that_the_server_uses_again_is_made_unique(house, client, openai_mock):
    call = {"index": 0, "id": "call_0", "function": {"name": "list", "arguments": ""}}
    for _ in range(2):
        openai_mock.stream(chunk(tool_calls=[call]), chunk("tool_calls"), DONE)
    openai_mock.say("done")
    results = client.tool_results(client.once(MODEL, "hi")["session_id"])
    assert [result["content"] for result in results] == [
        "There are no files, unless git ignores them."
    ] * 2
    assert len({result["tool_use_id"] for result in results}) == 2
