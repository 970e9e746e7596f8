"""How the bundled `local` sidecar gets models, from a strict mock of a Hugging Face hub."""

import hashlib
import json

import pytest

from harness import eventually, of_type
from harness.hub_mock import HubMock
from harness.tiny_llama import WITH_TOOLS, TinyLlama

NAME = "acme/tiny"
MODEL = f"local:hf:{NAME}"
FILES = TinyLlama.saying("Hello").files()
WEIGHTS = FILES["model.safetensors"]
BLOB = f"models--acme--tiny/blobs/{hashlib.sha256(WEIGHTS).hexdigest()}"
TOKEN = "hf_secretsecret"


@pytest.fixture
def hub(house):
    with HubMock() as hub:
        house.env["HF_ENDPOINT"] = hub.origin
        hub.publish(NAME, FILES)
        yield hub
        # Before the mock waits for its connections to close.
        house.cli("stop")


@pytest.fixture
def client(house, hub):
    return house.connect()


@pytest.fixture
def cache(house):
    return house.home / "data" / "local" / "hub"


def await_half_of_the_weights(cache):
    partial = cache / f"{BLOB}.incomplete"
    eventually(lambda: partial.exists() and partial.stat().st_size == len(WEIGHTS) // 2)


def test_the_first_run_needs_no_settings_and_the_second_no_network(house, hub):
    default = "HuggingFaceTB/SmolLM2-135M-Instruct"
    hub.publish(default, FILES)
    first = house.cli("run", "hi")
    assert first.stdout == "Hello\n"
    assert f"Downloading {default}" in first.stderr

    house.cli("stop")
    second = house.cli("run", "hi", env={"HF_ENDPOINT": house.nowhere})
    assert second.stdout == "Hello\n"
    assert "Downloading" not in second.stderr


def test_a_download_shows_progress_and_takes_only_what_is_needed(client, hub, cache):
    files = TinyLlama.saying("Sharded").files(shards=2)
    commit = hub.publish(NAME, files | {"pytorch_model.bin": b"unused"})
    events = client.watched(MODEL, "hi")

    assert events[-1]["text"] == "Sharded"
    total = sum(len(files[name]) for name in files if name.startswith(("model-", "tokenizer.")))
    progress = [(each["done"], each["total"]) for each in of_type(events, "model_progress")]
    assert progress == sorted(progress)
    assert progress[-1] == (total, total)
    root = cache / "models--acme--tiny"
    assert (root / "refs" / "main").read_text() == commit
    snapshot = list((root / "snapshots" / commit).iterdir())
    assert {link.name: link.read_bytes() for link in snapshot} == files
    assert {link.resolve() for link in snapshot} == set((root / "blobs").iterdir())


def test_a_revision_names_a_commit(client, hub):
    old = hub.publish(NAME, FILES)
    hub.publish(NAME, TinyLlama.saying("Newer").files())
    assert client.once(f"{MODEL}@{old}", "hi")["text"] == "Hello"
    assert client.once(MODEL, "hi")["text"] == "Newer"


def test_cached_models_are_listed_with_what_they_can_do(house, client, hub):
    handy = TinyLlama.saying("Hi", template=WITH_TOOLS, max_position_embeddings=8000)
    hub.publish("acme/handy", handy.files())
    for model in (MODEL, "local:hf:acme/handy"):
        client.once(model, "hi", system="", tools=[])
    hub.requests.clear()

    listed = house.json("models", "local:hf")["models"]
    assert [(each["id"], each["context_window"], each["tool_use"]) for each in listed] == [
        ("local:hf:acme/handy", 8000, True),
        (MODEL, 4096, False),
    ]
    assert hub.requests == []


@pytest.mark.parametrize(
    ("mishaps", "offsets"),
    [
        (["cut"], [0, len(WEIGHTS) // 2]),
        (["cut", "ignore the range"], [0, len(WEIGHTS) // 2]),
        (["corrupt"], [0, 0]),
    ],
)
def test_a_download_that_goes_wrong_is_mended(client, hub, cache, mishaps, offsets):
    hub.mishaps.extend(mishaps)
    assert client.once(MODEL, "hi")["text"] == "Hello"
    assert hub.downloads == offsets
    assert (cache / BLOB).read_bytes() == WEIGHTS


def test_a_canceled_download_hangs_up_and_is_resumed(house, client, hub, cache):
    hub.mishaps.append("stall")
    turn = client.start(client.session(MODEL), "hi")
    await_half_of_the_weights(cache)
    pid = house.extension("local")["pid"]
    client.call("turn.cancel", turn_id=turn)

    assert client.wait(turn)["status"] == "canceled"
    assert hub.hung_up.wait(30)
    assert client.once(MODEL, "hi")["text"] == "Hello"
    assert hub.downloads == [0, len(WEIGHTS) // 2]
    assert house.extension("local")["pid"] == pid


def test_a_download_outlasts_a_crash(house, client, hub, cache):
    hub.mishaps.append("stall")
    client.start(client.session(MODEL), "hi")
    await_half_of_the_weights(cache)
    house.kill()

    assert house.connect().once(MODEL, "hi")["text"] == "Hello"
    assert hub.downloads == [0, len(WEIGHTS) // 2]


def test_two_turns_share_one_download(client, hub, cache):
    hub.mishaps.append("pause")
    first = client.start(client.session(MODEL), "hi")
    await_half_of_the_weights(cache)
    session = client.session(MODEL)
    client.subscribe(session)
    second = client.start(session, "hi")
    client.until("model_progress")
    hub.resume.set()

    assert [client.wait(turn)["text"] for turn in (first, second)] == ["Hello", "Hello"]
    assert hub.downloads == [0]


def test_a_gated_model_needs_the_token_which_goes_nowhere_else(house, hub):
    hub.token = TOKEN
    for env in ({}, {"HF_TOKEN": f"{TOKEN}-revoked"}):
        refused = house.cli("run", "-m", MODEL, "hi", env=env, code=1).stderr
        assert "accept the model's terms on its page, and set HF_TOKEN" in refused
        assert TOKEN not in refused

    # The mock's CDN fails the test if it is given a token.
    assert house.cli("run", "-m", MODEL, "hi", env={"HF_TOKEN": TOKEN}).stdout == "Hello\n"
    written = [path for path in house.home.rglob("*") if path.is_file()]
    assert not [path for path in written if TOKEN.encode() in path.read_bytes()]


def test_a_model_that_cannot_run_is_refused_before_its_weights_are_fetched(client, hub):
    hub.publish("acme/other", TinyLlama(model_type="gpt2").files())
    huge = json.dumps(TinyLlama().config | {"num_hidden_layers": 10**9})
    hub.publish("acme/huge", FILES | {"config.json": huge.encode()})
    hub.publish("acme/gguf", {"model.gguf": b"GGUF"})
    index = json.dumps({"weight_map": {"lm_head.weight": "../model.safetensors"}})
    hub.publish("acme/astray", FILES | {"model.safetensors.index.json": index.encode()})

    for name, words in [
        ("acme/other", 'architecture "gpt2" is not supported'),
        ("acme/huge", "MiB are available; choose a smaller one"),
        ("acme/gguf", "has no config.json"),
        ("acme/astray", "not the name of a file beside it"),
        ("acme/absent", "no model acme/absent; check the name"),
        (f"{NAME}@absent", "no model acme/tiny@absent"),
        ("acme/../tiny", "write OWNER/NAME"),
    ]:
        assert words in client.once(f"local:hf:{name}", "hi")["error"]["detail"]
    assert hub.downloads == []


def test_a_busy_hub_is_asked_again_when_it_says(client, hub):
    # One answer for the description of the model, and one for the call.
    hub.answers.extend([(429, b"", {"Retry-After": "0"})] * 2)
    events = client.watched(MODEL, "hi")
    assert [each["delay_ms"] for each in of_type(events, "retrying")] == [0]
    assert events[-1]["text"] == "Hello"


def test_a_server_that_is_no_hub_is_named_as_the_cause(client, hub):
    hub.answers.extend([(200, b"<html>")] * 2)
    assert "check HF_ENDPOINT" in client.once(MODEL, "hi")["error"]["detail"]


def test_hf_home_and_offline_mode(house, hub):
    env = {"HF_HOME": str(house.root / "hf")}
    offline = env | {"HF_HUB_OFFLINE": "1"}
    assert "offline mode is on" in house.cli("run", "-m", MODEL, "hi", env=offline, code=1).stderr
    assert hub.requests == []

    house.cli("run", "-m", MODEL, "hi", env=env)
    assert (house.root / "hf" / "hub" / BLOB).is_file()
    assert house.cli("run", "-m", MODEL, "hi", env=offline).stdout == "Hello\n"
    [snapshot] = (house.root / "hf").glob("hub/*/snapshots/*")
    assert house.cli("run", "-m", f"local:dir:{snapshot}", "hi").stdout == "Hello\n"


def test_a_second_hub_has_its_own_token(house, hub):
    hub.token = TOKEN
    house.configure(
        f'[providers.lab]\nplugin = "local"\nbase_url = "{hub.origin}"\napi_key_env = "LAB_TOKEN"'
    )
    house.cli("run", "-m", f"local:lab:{NAME}", "hi", env={"HF_TOKEN": TOKEN}, code=1)
    ran = house.cli("run", "-m", f"local:lab:{NAME}", "hi", env={"LAB_TOKEN": TOKEN})
    assert ran.stdout == "Hello\n"


def test_a_list_of_files_is_read_to_its_last_page(client, hub):
    hub.page_size = 1
    assert client.once(MODEL, "hi")["text"] == "Hello"


@pytest.mark.parametrize(("limit", "least"), [('"api";r=0;t=1', 1000), ('"api";r=5;t=300', 0)])
def test_the_hubs_rate_limit_is_waited_out_only_when_it_is_spent(client, hub, limit, least):
    hub.answers.extend([(429, b"", {"RateLimit": limit, "Retry-After": "0"})] * 2)
    events = client.watched(MODEL, "hi")
    assert least <= of_type(events, "retrying")[0]["delay_ms"] <= least * 1.1
    assert events[-1]["text"] == "Hello"
