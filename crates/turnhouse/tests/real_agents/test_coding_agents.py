"""Codex and opencode as they are published, given only the gateway's address and key."""

import json
import subprocess

import pytest

from harness.gateway import start_gateway
from harness.house import REPOSITORY
from harness.upstreams import KINDS, upstream

pytestmark = pytest.mark.timeout(300)

MODULES = REPOSITORY / "target/agents/node_modules"
ALIASES = '[aliases]\n"*" = "{model}"'
CODEX = """
model_provider = "turnhouse"
check_for_update_on_startup = false
analytics.enabled = false

[model_providers.turnhouse]
name = "Turnhouse"
base_url = "%s"
env_key = "GATEWAY_KEY"
"""


@pytest.fixture(params=KINDS)
def provider(house, request):
    with upstream(house, request.param, ALIASES) as provider:
        if request.param in ("responses", "messages"):
            # These clients are ahead of the SDKs' types, and their own requests are relayed.
            provider.mock.check = lambda *_: None
        yield provider


@pytest.fixture
def api(house):
    with start_gateway(house, OPENAI_API_KEY="sk-real", ANTHROPIC_API_KEY="sk-real") as api:
        yield api


def run(house, provider, command, **env):
    (house.work / "notes.txt").write_text("the door code is 4817\n")
    subprocess.run(["git", "init", "--quiet"], cwd=house.work, check=True)
    provider.say("It is in the notes.")
    env |= {"PATH": house.env["PATH"], "HOME": str(house.root / "own"), "PWD": str(house.work)}
    options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
    done = subprocess.run(command, cwd=house.work, env=env, check=False, **options)
    assert "It is in the notes." in done.stdout, done.stderr
    assert "the door code is 4817" in json.dumps(provider.bodies[-1])
    assert provider.has_thought_back()
    assert {it["outcome"] for it in house.audit("provider_outcome")} == {"ok"}


def test_codex(house, provider, api):
    (house.root / "own/.codex").mkdir(parents=True)
    (house.root / "own/.codex/config.toml").write_text(CODEX % api.base_url)
    provider.use("exec_command", cmd="cat notes.txt")
    run(house, provider, [MODULES / ".bin/codex", "exec", "The code?"], GATEWAY_KEY=api.api_key)


@pytest.mark.parametrize("maker", ["openai", "anthropic"])
def test_opencode(house, provider, api, maker):
    options = {"baseURL": str(api.base_url).rstrip("/"), "apiKey": api.api_key}
    config = {"provider": {maker: {"options": options}}, "autoupdate": False, "share": "disabled"}
    (house.work / "opencode.json").write_text(json.dumps(config))
    provider.use("read", filePath=str(house.work / "notes.txt"))
    [program] = MODULES.glob("opencode-linux-*[0-9]/bin/opencode")
    # With a title, it makes no call for one, which would take a reply from the mock's queue.
    command = [program, "run", "--title", "t", "The code?"]
    run(house, provider, command, OPENCODE_DISABLE_MODELS_FETCH="1")
