"""Headers and tokens, for company gateways and for the clouds whose recipes are in the manual."""

import json
import re
import tomllib

import pytest

from harness import script
from harness.house import REPOSITORY

LAB = "openai:lab:m"
CLAUDE = "anthropic:anthropic:both"


def sent(mock, name):
    """The header's values in all of the requests, look-ups too."""
    return {request["headers"][name] for request in mock.requests}


def test_headers_are_filled_for_each_turn_and_kept_as_secret_as_keys(house, openai_mock):
    headers = (
        'headers = { X-Team = "team/${TEAM}", X-Zone = "${ZONE:-eu}", X-Pass = "written-down" }'
    )
    house.configure(openai_mock.config() + headers)
    assert (
        "needs the variable TEAM for its header X-Team"
        in house.cli("run", "-m", LAB, "hi", code=1).stderr
    )
    assert openai_mock.requests == []

    env = {"TEAM": "blue-7731"}
    openai_mock.refuse(403, {"message": "Not for blue-7731 with written-down"})
    assert "Not for [key] with [key]" in house.cli("run", "-m", LAB, "hi", env=env, code=1).stderr
    assert (sent(openai_mock, "X-Team"), sent(openai_mock, "X-Zone")) == (
        {"team/blue-7731"},
        {"eu"},
    )
    [shown] = house.connect().results(script(("shell", {"command": "env"})), env=house.env | env)
    assert ("PATH=" in shown, "blue-7731" in shown) == (True, False)
    house.cli("stop")
    files = [
        path for path in house.home.rglob("*") if path.is_file() and path.name != "config.toml"
    ]
    assert not any(re.search(b"blue-7731|written-down", path.read_bytes()) for path in files)


def test_a_header_cannot_be_made_into_two(house, openai_mock):
    house.configure(openai_mock.config() + 'headers = { X-Team = "${TEAM}" }')
    said = house.cli("run", "-m", LAB, "hi", env={"TEAM": "a\r\nX-Admin: yes"}, code=1).stderr
    assert ("X-Team has a control character" in said, openai_mock.requests) == (True, [])


@pytest.mark.parametrize(
    "setting", ['headers = { "X Team" = "a" }', 'headers.Host = "a"', 'api_key_header = "a:"']
)
def test_a_bad_name_is_refused_with_its_line(house, openai_mock, setting):
    house.configure(openai_mock.config() + setting)
    assert "line 5: a header's name" in house.cli("start", code=1).stderr


def test_the_configs_headers_never_go_to_an_address_from_a_variable(house, openai_mock):
    house.configure('[providers.openai]\nheaders = { X-Pass = "secret" }')
    env = {"OPENAI_BASE_URL": f"{openai_mock.origin}/v1"}
    said = house.cli("run", "-m", "openai:openai:m", "hi", env=env, code=1).stderr
    assert ("put base_url beside them" in said, openai_mock.requests) == (True, [])


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ('api_key_header = "X-Key"', {"X-Key": "sk", "Authorization": None}),
        ('headers.authorization = "Basic abc"', {"Authorization": "Basic abc"}),
    ],
)
def test_a_key_can_go_in_any_header_and_the_users_own_wins(house, openai_mock, setting, expected):
    house.configure(openai_mock.config() + setting)
    openai_mock.say("hi")
    house.cli("run", "-m", LAB, "hi", env={"LAB_KEY": "sk"})
    assert {name: sent(openai_mock, name).pop() for name in expected} == expected


def test_the_variables_of_anthropics_sdk_are_read_as_it_reads_them(house, anthropic_mock):
    mock = anthropic_mock
    env = {"ANTHROPIC_BASE_URL": mock.origin, "ANTHROPIC_AUTH_TOKEN": "a-token"}
    env["ANTHROPIC_CUSTOM_HEADERS"] = "X-Team: blue\r\n\nX-Route:  a:b "
    mock.say("hi")
    assert "because ANTHROPIC_AUTH_TOKEN is set" in house.cli("run", "hi", env=env).stderr
    names = ("Authorization", "x-api-key", "X-Team", "X-Route")
    assert [sent(mock, name) for name in names] == [{"Bearer a-token"}, {None}, {"blue"}, {"a:b"}]

    mock.requests.clear()
    mock.say("hi")
    house.cli("run", "-m", CLAUDE, "hi", env=env | {"ANTHROPIC_API_KEY": "sk"})
    assert (sent(mock, "Authorization"), sent(mock, "x-api-key")) == ({None}, {"sk"})
    said = house.cli(
        "run", "-m", CLAUDE, "hi", env=env | {"ANTHROPIC_CUSTOM_HEADERS": "blue"}, code=1
    ).stderr
    assert "must be `Name: value`" in said


def test_the_daemons_token_and_headers_never_go_to_a_clients_address(house, anthropic_mock):
    env = {"ANTHROPIC_AUTH_TOKEN": "a-token", "ANTHROPIC_CUSTOM_HEADERS": "X-Pass: secret"}
    house.cli("start", env=env | {"ANTHROPIC_BASE_URL": house.nowhere})
    anthropic_mock.say("hi")
    house.cli("run", "-m", CLAUDE, "hi", env={"ANTHROPIC_BASE_URL": anthropic_mock.origin})
    assert sent(anthropic_mock, "Authorization") == sent(anthropic_mock, "X-Pass") == {None}


def test_openais_organization_and_project_are_sent(house, responses_mock):
    house.configure(responses_mock.config())
    responses_mock.say("hi")
    env = {"OPENAI_API_KEY": "sk", "OPENAI_ORG_ID": "org-1", "OPENAI_PROJECT_ID": "p-1"}
    house.cli("run", "-m", "openai:openai:gpt-x", "hi", env=env)
    names = ("OpenAI-Organization", "OpenAI-Project")
    assert [sent(responses_mock, name) for name in names] == [{"org-1"}, {"p-1"}]


@pytest.fixture
def recipe(house):
    """Runs a turn by an entry of the manual, with the mock as its host. Gives its request."""
    manual = (REPOSITORY / "docs/reference/clouds.md").read_text()
    blocks = re.findall(r"```toml\n(.*?)```", manual, re.S)
    entries = {name: it for each in blocks for name, it in tomllib.loads(each)["providers"].items()}

    def run(name, mock, path, model="m", key="a-key", **changes):
        entry = entries[name] | changes
        entry["base_url"] = re.sub("https://[^/]+", mock.origin, entry["base_url"])
        if "api_key_command" in entry:
            entry["api_key_command"] = ["echo", key]
        inline = json.dumps(entry, separators=(", ", " = "))
        house.configure(f"providers.{name} = {inline}")
        mock.CALL_PATH = path
        mock.say("hi")
        env = {entry.get("api_key_env", "UNUSED"): key}
        model = f"{entry['plugin']}:{name}:{model}"
        assert house.cli("run", "-m", model, "--max-tokens", "99", "hi", env=env).stdout == "hi\n"
        return mock.requests[-1]

    return run


def test_azure(recipe, responses_mock, openai_mock):
    headers = recipe("azure", responses_mock, "/openai/v1/responses")["headers"]
    assert (headers["api-key"], headers["Authorization"]) == ("a-key", None)
    headers = recipe("azure", responses_mock, "/openai/v1/responses", key="eyJa.b.c")["headers"]
    assert (headers["api-key"], headers["Authorization"]) == (None, "Bearer eyJa.b.c")
    openai_mock.service = "azure"
    chat = recipe("azure", openai_mock, "/openai/v1/chat/completions", options={"api": "chat"})
    assert chat["body"]["max_completion_tokens"] == 99


def test_bedrock_and_foundry(recipe, responses_mock, anthropic_mock):
    assert recipe("bedrock", anthropic_mock, "/anthropic/v1/messages")["key"] == "a-key"
    assert recipe("bedrock-openai", responses_mock, "/openai/v1/responses")["key"] == "Bearer a-key"
    assert recipe("foundry", anthropic_mock, "/anthropic/v1/messages")["key"] == "a-key"


def test_vertex(recipe, openai_mock, anthropic_mock):
    location = "/v1/projects/PROJECT/locations/global"
    openai_mock.service = "gemini"
    gemini = recipe("vertex", openai_mock, f"{location}/endpoints/openapi/chat/completions")
    assert gemini["key"] == "Bearer a-key"

    def check_as_vertex(body, _):
        assert (body.pop("anthropic_version"), "model" in body) == ("vertex-2023-10-16", False)
        return check(body | {"model": "m"}, {"anthropic-version": "2023-06-01"})

    check, anthropic_mock.check = anthropic_mock.check, check_as_vertex
    path = f"{location}/publishers/anthropic/models/claude-x@1:streamRawPredict"
    request = recipe("vertex-claude", anthropic_mock, path, model="claude-x@1")
    assert (request["headers"]["Authorization"], len(anthropic_mock.requests)) == (
        "Bearer a-key",
        1,
    )
