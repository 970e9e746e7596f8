"""Built-in endpoints, where keys come from and go to, private CAs, proxies and timers."""

import json
import ssl

import pytest
import trustme

from harness import NARROW, OpenAiMock, script
from harness.house import PYTHON

LAB = "openai:lab:m"
HOSTED = ["openai", "gemini", "deepseek", "groq", "openrouter", "mistral", "xai"]


def entry(mock, more="", name="lab"):
    return f'[providers.{name}]\nplugin = "openai"\nbase_url = "{mock.origin}/v1"\n{more}\n'


def key_sent(house, mock, model=LAB, **options):
    mock.say("hi")
    assert house.cli("run", "-m", model, "hello", **options).stdout == "hi\n"
    return mock.requests[-1]["key"]


def assert_nowhere_on_disk(house, key):
    house.cli("stop")
    files = [path for path in house.home.rglob("*") if path.is_file()]
    assert [path for path in files if key.encode() in path.read_bytes()] == []


@pytest.fixture
def vault(house, openai_mock):
    """A key command that notes each run, and prints the file `secret` or fails."""
    program = "open('runs', 'a').write('x'); print(open('secret').read())"
    words = [PYTHON, "-c", f"import os, sys; os.chdir(sys.argv[1]); {program}", str(house.work)]
    house.configure(entry(openai_mock, f"api_key_command = {json.dumps(words)}"))
    (house.work / "secret").write_text("sk-first\nlogin: me")
    return house.work


def test_each_built_in_endpoint_gets_its_own_key_and_no_other(house, openai_mock):
    keyless = ["ollama", "llamacpp", "vllm", "lmstudio"]
    moved = f'base_url = "{openai_mock.origin}/v1"\n'
    house.configure("".join(f"[providers.{name}]\n{moved}" for name in HOSTED + keyless))
    env = {f"{name.upper()}_API_KEY": f"sk-{name}" for name in HOSTED}
    for name in HOSTED + keyless:
        openai_mock.requests.clear()
        key_sent(house, openai_mock, f"openai:{name}:m", env=env)
        own = f"Bearer sk-{name}" if name in HOSTED else None
        assert {request["key"] for request in openai_mock.requests} == {own}


def test_an_entry_that_stands_alone_is_not_sent_the_built_in_key(house, openai_mock):
    house.configure(entry(openai_mock, name="openai"))
    assert key_sent(house, openai_mock, "openai:openai:m", env={"OPENAI_API_KEY": "sk"}) is None


def test_a_missing_key_is_named_and_works_once_it_is_exported(house, openai_mock):
    assert "export OPENAI_API_KEY" in house.cli("run", "-m", "openai:openai:m", "hi", code=1).stderr
    pid = house.pid()
    env = {"OPENAI_API_KEY": " sk-late\r\n", "OPENAI_BASE_URL": f"{openai_mock.origin}/v1"}
    assert key_sent(house, openai_mock, "openai:openai:m", env=env) == "Bearer sk-late"
    assert house.pid() == pid


def test_a_clients_url_is_never_sent_the_daemons_key(house, openai_mock):
    house.cli("start", env={"OPENAI_API_KEY": "sk-daemon", "OPENAI_BASE_URL": house.nowhere})
    env = {"OPENAI_BASE_URL": f"{openai_mock.origin}/v1"}
    key_sent(house, openai_mock, "openai:openai:m", env=env)
    assert {request["key"] for request in openai_mock.requests} == {None}


def test_a_turns_url_is_never_sent_its_sessions_key(house, openai_mock):
    client = house.connect()
    env = {"OPENAI_API_KEY": "sk-session", "OPENAI_BASE_URL": house.nowhere}
    openai_mock.say("hi")
    turn_env = {"OPENAI_BASE_URL": f"{openai_mock.origin}/v1"}
    client.run(client.session("openai:openai:m", env=env), "hello", env=turn_env)
    assert {request["key"] for request in openai_mock.requests} == {None}


def test_a_key_file_in_the_workspace_is_kept_from_the_file_tools(house, openai_mock):
    (house.work / "lab").write_text("sk-lab")
    house.configure(entry(openai_mock, f'api_key_file = "{house.work}/lab"'))
    read, found = house.connect().results(
        script(("read", {"path": "lab"}), ("search", {"pattern": "sk"}))
    )
    assert ("may hold secrets" in read, "sk-lab" in found) == (True, False)


def test_an_endpoint_in_place_of_a_plugin_is_corrected(house):
    assert (
        "try openai:ollama:llama3:8b"
        in house.cli("run", "-m", "ollama:llama3:8b", "hi", code=1).stderr
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_key_file_is_read_at_each_call(house, openai_mock, encoding):
    path = house.root / "clé"
    house.configure(entry(openai_mock, f'api_key_file = "{path}"'))
    assert f"api_key_file {path}" in house.cli("run", "-m", LAB, "hi", code=1).stderr
    for key in ("sk-one", "sk-two"):
        path.write_bytes(f"{key}\r\n".encode(encoding))
        assert key_sent(house, openai_mock) == f"Bearer {key}"
    assert house.json("models", "openai:lab")["endpoints"][0]["key_source"] == "file"
    assert_nowhere_on_disk(house, "sk-two")


def test_a_key_command_runs_once_and_again_when_its_key_is_rejected(house, openai_mock, vault):
    assert [key_sent(house, openai_mock) for _ in range(2)] == ["Bearer sk-first"] * 2
    assert (vault / "runs").read_text() == "x"
    (vault / "secret").write_text("sk-second")
    openai_mock.refuse(401, {"message": "sk-first has expired"})
    assert "sk-first" not in house.cli("run", "-m", LAB, "hi", code=1).stderr
    assert key_sent(house, openai_mock) == "Bearer sk-second"
    assert_nowhere_on_disk(house, "sk-first")


def test_a_key_command_does_not_run_for_a_provider_that_is_refused(house, openai_mock, vault):
    house.cli("trust", "disable", "openai:lab")
    house.cli("run", "-m", LAB, "hi", code=3)
    house.cli("models", "openai:lab", code=None)
    assert (openai_mock.requests, (vault / "runs").exists()) == ([], False)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["sh", "-c", "echo sk-half; echo sk-half >&2; exit 4"], "exit status: 4"),
        (["true"], "it gave nothing"),
        (["no-such-program"], "exit status: 127"),
    ],
)
def test_a_key_command_that_fails_is_explained_without_its_output(house, openai_mock, words, cause):
    house.configure(entry(openai_mock, f"api_key_command = {json.dumps(words)}"))
    error = house.cli("run", "-m", LAB, "hi", code=1).stderr
    assert f"got no key from its api_key_command: {cause}" in error
    assert ("sk-half" in error, openai_mock.requests) == (False, [])


def test_the_words_of_a_key_command_are_not_read_by_a_shell(house, openai_mock):
    house.configure(entry(openai_mock, 'api_key_command = ["echo", "$HOME;`id`"]'))
    assert key_sent(house, openai_mock) == "Bearer $HOME;`id`"


@pytest.mark.parametrize("source", ["ca_file", "SSL_CERT_FILE"])
def test_a_private_ca_is_trusted_only_when_it_is_named(house, source):
    authority, pem = trustme.CA(), house.root / "ca.pem"
    authority.cert_pem.write_to_path(pem)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    with OpenAiMock() as mock:
        mock.socket = context.wrap_socket(mock.socket, server_side=True)
        mock.origin = mock.origin.replace("http", "https")
        named = f'ca_file = "{pem}"' if source == "ca_file" else ""
        house.configure(entry(mock, named) + entry(mock, name="bare") + "[limits]\nmax_retries = 0")
        assert "certificate" in house.cli("run", "-m", "openai:bare:m", "hi", code=1).stderr
        assert mock.requests == []
        key_sent(house, mock, env={} if named else {source: str(pem)})


def test_the_configs_proxy_wins_over_the_environment(house, openai_mock):
    through = entry(openai_mock, f'proxy = "{openai_mock.origin}"')
    house.configure(through + entry(openai_mock, 'proxy = ""', name="direct"))
    for name, is_proxied in [("lab", True), ("direct", False)]:
        key_sent(house, openai_mock, f"openai:{name}:m", env={"http_proxy": house.nowhere})
        assert openai_mock.requests[-1]["path"].startswith("http://") == is_proxied


def test_a_built_in_server_on_loopback_is_not_reached_through_a_proxy(house, openai_mock):
    env = {"OLLAMA_HOST": openai_mock.origin, "http_proxy": house.nowhere}
    key_sent(house, openai_mock, "openai:ollama:m", env=env)


def test_any_plugin_can_be_given_an_endpoint(house, narrow):
    house.configure(
        '[providers.lab]\nplugin = "narrow"\nbase_url = "http://lab"\napi_key_env = "LAB_KEY"\n'
        "connect_ms = 70\noptions = { region = 'eu' }"
    )
    for model in (NARROW, "narrow:other:m"):
        house.cli("run", "-m", model, "hi", env={"LAB_KEY": "k"})
    lab, other = narrow.requests()
    assert "endpoint" not in other
    assert lab["endpoint"] == {
        "base_url": "http://lab",
        "api_key": "k",
        "connect_timeout_ms": 70,
        "options": {"region": "eu"},
    }
