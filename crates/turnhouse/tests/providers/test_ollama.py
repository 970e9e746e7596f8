"""The `openai` sidecar with Ollama's own API. `real_model` has the tests against a real one."""

import pytest

from harness import of_type
from harness.attachments import block, encoded, picture
from harness.ollama_mock import OllamaMock, line

MODEL = "openai:ollama:qwen"


@pytest.fixture
def mock(house):
    with OllamaMock() as mock:
        house.env["OLLAMA_HOST"] = mock.origin
        house.configure("")
        mock.pull("qwen")
        yield mock


def test_a_tool_round_with_thinking_and_an_image(house, mock):
    (house.work / "a").write_text("milk")
    call = {"function": {"name": "read", "arguments": {"path": "a"}}}
    mock.stream(line(thinking="hm"), line(tool_calls=[call]), line("stop"))
    mock.say("Milk.")
    prompt = [block(picture(1, 1)), {"type": "text", "text": "Read it"}]
    settings = {"system": "Hi", "effort": "none", "sampling": {"temperature": 0, "max_tokens": 9}}
    events = house.connect().watched(MODEL, prompt, env=house.env, **settings)
    assert (events[-1]["text"], list(events[-1]["usage"].values())) == ("Milk.", [18, 4, 0, 0])
    assert of_type(events, "thinking_delta")[0]["text"] == "hm"

    body = mock.bodies[1]
    id = body["messages"][2]["tool_calls"][0]["id"]
    assert body["messages"] == [
        {"role": "system", "content": "Hi"},
        {"role": "user", "content": "Read it", "images": [encoded(picture(1, 1))]},
        {"role": "assistant", "content": "", "thinking": "hm", "tool_calls": [call | {"id": id}]},
        {"role": "tool", "content": "milk", "tool_name": "read", "tool_call_id": id},
    ]
    assert body["options"] == {"num_ctx": 32_768, "num_predict": 9, "temperature": 0}
    assert body["think"] is False


@pytest.mark.parametrize(
    ("model", "loaded", "config", "window"),
    [
        ({}, 4096, "", 32_768),
        ({"window": 8192}, None, "", 8192),
        ({}, 65_536, "", 65_536),
        ({"parameters": "stop  a\nnum_ctx    16000"}, 65_536, "", 16_000),
        ({}, None, "[providers.ollama]\noptions.extra_body.options.num_ctx = 9000", 9000),
        ({"parameters": "num_ctx 16000"}, None, f'[models."{MODEL}"]\ncontext_window = 5000', 5000),
    ],
    ids=["usual", "maximum", "loaded", "modelfile", "options", "config"],
)
def test_the_window_that_is_kept_to_is_the_one_that_is_set(
    house, mock, model, loaded, config, window
):
    house.configure(config)
    mock.pull("qwen", **model)
    mock.loaded = [{"name": "qwen:latest", "context_length": loaded}] * bool(loaded)
    mock.say("hi")
    house.cli("run", "-m", MODEL, "hi")
    assert mock.bodies[0]["options"]["num_ctx"] == window
    assert house.json("models", MODEL)["models"][0]["context_window"] == window


def test_a_schema_binds_the_reply_only_without_tools(house, mock):
    client, schema = house.connect(), {"type": "object", "properties": {"n": {"type": "integer"}}}
    for tools in ([], ["read"]):
        mock.say("{}")
        client.run(client.session(MODEL, tools=tools, env=house.env), "hi", output_schema=schema)
    assert [body.get("format") for body in mock.bodies] == [schema, None]


def test_what_ollama_would_lose_of_a_schema_is_written_out(house, mock, with_tools):
    shape = {"oneOf": [{"$ref": "#/$defs/circle"}, {"const": "dot"}]}
    circle = {"type": "object", "properties": {"r": {"type": "number", "minimum": 0}}}
    with_tools({"draw": {"properties": {"shape": shape}, "$defs": {"circle": circle}}})
    mock.say("hi")
    house.cli("run", "-m", MODEL, "--tools", "acme_draw", "hi")
    radius = {"type": "number", "description": "(minimum: 0)"}
    assert mock.bodies[0]["tools"][0]["function"]["parameters"]["properties"]["shape"] == {
        "anyOf": [{"type": "object", "properties": {"r": radius}}, {"enum": ["dot"]}]
    }


def test_a_cloud_model_is_marked_and_never_picked(house, mock):
    mock.models.clear()
    mock.pull("big:cloud")
    mock.pull("renamed", remote_host="https://ollama.com:443")
    house.cli("trust", "disable", "local")
    assert "export a provider's key" in house.cli("run", "hi", code=1).stderr
    assert house.cli("models", "openai:ollama").stdout.count("runs elsewhere") == 2
    mock.pull("small", can=())
    mock.say("hi")
    assert "using openai:ollama:small" in house.cli("run", "hi").stderr


def test_errors_are_read_and_only_a_broken_stream_is_retried(house, mock):
    mock.stream(line(content="half"))
    mock.stream(line(content="half"), b'{"error": "the runner stopped"}\n')
    assert "the runner stopped" in house.cli("run", "-m", MODEL, "hi", code=1).stderr
    mock.refuse(500, "model requires more system memory (9 GiB) than is available (4 GiB)")
    assert "set a smaller context_window" in house.cli("run", "-m", MODEL, "hi", code=1).stderr
    mock.refuse(404, "model 'qwen' not found")
    assert "'qwen' not found" in house.cli("run", "-m", MODEL, "hi", code=1).stderr
    assert [each["path"] for each in mock.requests if "chat" in each["path"]] == ["/api/chat"] * 4


def test_the_window_is_set_whatever_else_is_said_or_fails(house, mock):
    options = "[providers.ollama]\noptions.extra_body.options.num_ctx = 9000\n"
    house.configure(f'{options}[models."{MODEL}"]\ncontext_window = 5000')
    mock.always = lambda _: mock.say("hi")
    house.cli("run", "-m", MODEL, "hi")
    house.configure("")
    mock.pages["/api/tags"] = 500
    house.cli("run", "-m", "openai:ollama:deepseek-r1:8b", "hi")
    assert [body["options"]["num_ctx"] for body in mock.bodies] == [5000, 32_768]
