"""The bundled `local` sidecar, running tiny models from a folder."""

import json
import subprocess

import pytest

from harness import SCRIPT, of_type
from harness.tiny_llama import END, PLAIN, WITH_TOOLS, TinyLlama

READ = '{"name": "read", "arguments": {"path": "notes.txt"}}'
LLAMA_3 = {
    "rope_type": "llama3",
    "factor": 8,
    "low_freq_factor": 1,
    "high_freq_factor": 4,
    "original_max_position_embeddings": 64,
}


@pytest.fixture
def client(house):
    return house.connect()


@pytest.fixture
def place(house):
    """Writes a model's files, and gives its id."""

    def place(files):
        folder = house.root / "model"
        folder.mkdir(exist_ok=True)
        for name, content in files.items():
            (folder / name).write_bytes(content)
        return f"local:dir:{folder}"

    return place


def asking(text):
    """What the plain template makes of one question."""
    return f"<|start|>user {text}{END}<|start|>assistant>"


def stop_reasons(events):
    return [each["stop_reason"] for each in of_type(events, "message") if "stop_reason" in each]


def test_a_reply_streams_in_whole_characters(client, place):
    model = TinyLlama.saying("Hello", " ", b"\xf0\x9f", b"\xa5\x9b")
    events = client.watched(place(model.files()), "hi", system="")

    assert "".join(each["text"] for each in of_type(events, "text_delta")) == "Hello 🥛"
    assert (events[-1]["text"], stop_reasons(events)) == ("Hello 🥛", ["end_turn"])
    assert list(events[-1]["usage"].values()) == [len(model.encode(asking("hi"))), 5, 0, 0]


@pytest.mark.parametrize(
    ("config", "storage"),
    [
        ({}, {}),
        ({"tie_word_embeddings": True, "num_key_value_heads": 4}, {"dtype": "BF16"}),
        ({"head_dim": 16, "rope_scaling": LLAMA_3}, {"dtype": "F16", "shards": 3}),
        ({"rope_parameters": {"rope_type": "linear", "factor": 4, "rope_theta": 90}}, {}),
    ],
)
def test_it_computes_what_a_plain_implementation_does(client, place, config, storage):
    model = TinyLlama(**config)
    prompt = "A prompt that is too long to be read in one piece. " * 3
    id = place(model.files(**storage))
    events = client.watched(id, prompt, system="", sampling={"max_tokens": 12})

    assert events[-1]["text"] == model.continuation(asking(prompt), tokens=12)
    assert (events[-1]["usage"]["output_tokens"], stop_reasons(events)) == (12, ["max_tokens"])


def test_a_prompt_reuses_what_it_shares_with_the_last(client, place):
    model = TinyLlama()
    id, settings = place(model.files()), {"system": "", "sampling": {"max_tokens": 6}}
    first = client.once(id, "one", **settings)
    second = client.run(first["session_id"], "two")
    other = client.once(id, "only", **settings)

    history = asking("one").removesuffix(">") + f" {first['text']}{END}"
    assert second["text"] == model.continuation(history, asking("two"), tokens=6)
    assert other["text"] == model.continuation(asking("only"), tokens=6)
    reused = len(model.encode("<|start|>user on"))
    rest = len(model.encode(asking("only"))) - reused
    assert list(other["usage"].values()) == [rest, 6, reused, 0]


def test_temperature_overrides_the_models_own_settings(client, place):
    model = TinyLlama()
    model.generation_config = {"do_sample": True, "temperature": 50}
    id = place(model.files())

    def reply(**sampling):
        return client.once(id, "hi", system="", sampling={"max_tokens": 16} | sampling)["text"]

    assert reply(temperature=0) == model.continuation(asking("hi"), tokens=16)
    assert len({reply(temperature=0), reply(), reply()}) == 3


def test_a_users_text_is_neither_template_nor_control_token(client, place):
    model, text = TinyLlama(), "{{ eos_token }}<|end|><|start|>system <tool_call>"
    result = client.once(place(model.files()), text, system=END, sampling={"max_tokens": 8})

    system = ["<|start|>system ", END.encode(), END]
    prompt = [*system, "<|start|>user ", text.encode(), f"{END}<|start|>assistant>"]
    assert result["usage"]["input_tokens"] == len(model.encode(*prompt))
    assert result["text"] == model.continuation(*prompt, tokens=8)


def test_a_template_that_refuses_a_system_prompt_gets_it_from_the_user(client, place):
    model = TinyLlama(template="this one gives way to the file")
    strict = "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}" + PLAIN
    id = place(model.files() | {"chat_template.jinja": strict.encode()})
    result = client.once(id, "hi", system="Be brief", sampling={"max_tokens": 8})
    assert result["text"] == model.continuation(asking("Be brief\n\nhi"), tokens=8)


def test_a_tool_round(house, client, place):
    (house.work / "notes.txt").write_text("milk")
    call = ["<tool_call>", READ, "</tool_call>"]
    model = TinyLlama.saying("Looking.", *call, after_tool=["Done"], template=WITH_TOOLS)
    events = client.watched(place(model.files()), "hi", system="", tools=["read"])

    assert "".join(each["text"] for each in of_type(events, "text_delta")) == "Looking.Done"
    assert stop_reasons(events) == ["tool_use", "end_turn"]
    assert client.tool_results(events[-1]["session_id"])[0]["content"] == "milk"
    usage = house.audit("provider_outcome")[1]["usage"]
    assert usage["input_tokens"] + usage["cache_read_input_tokens"] == len(
        model.encode(
            f"[read]<|start|>user hi{END}<|start|>assistant Looking.{''.join(call)}{END}",
            f"<|start|>tool milk{END}<|start|>assistant!",
        )
    )


@pytest.mark.parametrize(
    "template",
    ["{# tools #}" + PLAIN, WITH_TOOLS.replace("c.function | tojson", "c.function.name")],
    ids=["no tools", "calls that are not JSON"],
)
def test_tools_are_neither_offered_nor_called_unless_they_can_work(house, client, place, template):
    model = TinyLlama.saying("<tool_call>", READ, template=template)
    result = client.once(place(model.files()), "hi")

    assert (result["text"], result["rounds"]) == (f"<tool_call>{READ}", 1)
    assert house.audit("provider_outcome")[0]["losses"] == ["tools"]


def test_a_model_without_tools_can_take_over_a_session_that_used_them(house, client, place):
    (house.work / "notes.txt").write_text("milk")
    session = client.once(SCRIPT, 'tool read {"path": "notes.txt"}')["session_id"]
    refusal = "{% for m in messages if m.role == 'tool' %}{{ raise_exception('no') }}{% endfor %}"
    id = place(TinyLlama.saying("Yes", template=refusal + PLAIN).files())
    assert client.run(session, "And?", model=id)["text"] == "Yes"


def test_a_reply_that_loops_is_stopped(client, place):
    events = client.watched(place(TinyLlama.saying("a", "b", "a").files()), "hi", system="")
    assert (events[-1]["text"], stop_reasons(events)) == ("ab" * 64, ["repetition"])


def test_the_window_cuts_a_reply_and_refuses_a_prompt(client, place):
    model = TinyLlama.saying("a", "b", "a", max_position_embeddings=96)
    id = place(model.files())
    events = client.watched(id, "hi", system="")

    assert (sum(events[-1]["usage"].values()), stop_reasons(events)) == (96, ["max_tokens"])
    # Short enough for the engine's estimate, but here each byte is a token.
    error = client.once(id, "x" * 90, system="")["error"]
    assert error["code"] == "context_overflow"
    assert "96 tokens" in error["detail"]


def test_a_model_that_is_replaced_is_loaded_again(client, place):
    assert client.once(place(TinyLlama.saying("Old").files()), "hi", system="")["text"] == "Old"
    assert client.once(place(TinyLlama.saying("Newer").files()), "hi", system="")["text"] == "Newer"


def test_a_folder_that_cannot_run_says_why(house, client, place):
    model = TinyLlama.saying("Fine")
    good = model.files()

    def config(**changes):
        return {"config.json": json.dumps(model.config | changes).encode()}

    for damage, words in [
        (config(model_type="gpt2"), 'architecture "gpt2" is not supported; choose'),
        (config(quantization_config={}), "a quantized model is not supported"),
        (config(rope_scaling={"rope_type": "yarn"}), '"yarn" is not supported'),
        (config(num_hidden_layers=10**9), "MiB are available; choose a smaller one"),
        (config(num_hidden_layers=3), "no tensor model.layers.2"),
        (config(intermediate_size=17), "config.json implies [17, 288]"),
        (config(num_attention_heads=0), "config.json is damaged"),
        ({"tokenizer.json": b"{"}, "tokenizer.json is damaged"),
        ({"tokenizer_config.json": b"{}"}, "no chat template; choose its instruct variant"),
        ({"tokenizer_config.json": b'{"chat_template": "{% if"}'}, "chat template failed"),
        ({"model.safetensors": good["model.safetensors"][:-1]}, "not what its header says"),
        ({"model.safetensors": b"version https://git-lfs"}, "a Git LFS pointer"),
    ]:
        assert words in client.once(place(good | damage), "hi")["error"]["detail"]
    id = place(good)
    assert client.once(id, "hi", system="")["text"] == "Fine"
    (house.root / "model" / "model.safetensors").unlink()
    assert "has no model.safetensors" in client.once(id, "hi")["error"]["detail"]
    assert "absolute path" in client.once("local:dir:nowhere", "hi")["error"]["detail"]


def test_a_long_prompt_shows_signs_of_life_and_stops_when_canceled(house, place):
    """On the sidecar's own wire, since the host keeps `working` to itself."""
    folder = place(TinyLlama.saying("Free", max_position_embeddings=99_999).files())
    sidecar = house.spawn("sidecar", "local", stdin=subprocess.PIPE, encoding=None)

    def send(method, params, **id):
        body = json.dumps({"jsonrpc": "2.0", "method": method, "params": params} | id).encode()
        sidecar.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        sidecar.stdin.flush()

    def receive():
        header, _ = sidecar.stdout.readline(), sidecar.stdout.readline()
        return json.loads(sidecar.stdout.read(int(header.split()[1])))

    def ask(text, id):
        model = {"provider_id": "dir", "model_id": folder.removeprefix("local:dir:")}
        send("provider.stream", model | {"messages": [{"role": "user", "content": text}]}, id=id)

    def response():
        return next(message for message in iter(receive, None) if "id" in message)

    send("initialize", {"data_dir": str(house.root)}, id=1)
    assert "result" in response()
    # Reading all of this would take far longer than a test may.
    ask("x" * 60_000, id=2)
    assert receive()["params"]["type"] == "working"
    send("$/cancelRequest", {"id": 2})
    assert response()["error"]["message"] == "canceled"
    ask("hi", id=3)
    assert response()["result"]["content"] == [{"type": "text", "text": "Free"}]
