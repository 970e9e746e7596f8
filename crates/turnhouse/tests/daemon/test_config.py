import re

import pytest

from harness.house import REPOSITORY

BAD = {
    'modle = "a:b:c"': "line 1: unknown key `modle`; the nearest valid key is `model`",
    "# é\n[limits]\nmax_round = 3": "line 3: unknown key `max_round`; the nearest valid key is "
    "`max_rounds`",
    '[approval]\ndeny = ["Bash(rm *)"]': "the nearest is `shell`",
    '[approval]\ndeny = ["write(./a)"]': "relative to the workspace",
    "[provider.lab]": "the nearest valid key is `providers`",
    '\nmodel = "gpt"': "line 2: a model id is plugin:provider:model",
    '[limits]\nmax_rounds = "3"': "line 2: invalid type",
    '[providers.a]\nplugin = "openai"\nbase_url = "localhost:80"': "line 3: base_url must",
    '[providers.a]\nplugin = "openai"\napi_key_env = "sk-secret"': "line 3: api_key_env takes",
    '[providers.groq]\napi_key_env = "gsk_0123456789abcdefghijklmn"': "line 2: api_key_env takes",
    '\n[workspaces.a]\nroot = "~/a"\nvia = ["ssh", "b"]': "line 2: with `via`, root is",
    '[workspaces.a]\nroot = "/a"\nsilence_ms = 1': "for a workspace that has `via`",
    '[providers.a]\napi_key = "sk-secret"': "nearest valid key is `api_key_env`",
    '\n[providers.a]\nplugin = "openai"': "line 2: [providers.a] is not built in, so it needs",
    '[providers.groq]\napi_key_env = "K"\napi_key_file = "/k"': "may have only one of",
    "[providers.groq]\napi_key_command = []": "line 2:",
    '[models."gpt"]\ntools = false': "line 1: a model id is",
    "\n\nmodel = sk-secret": "line 3:",
}


@pytest.mark.parametrize("text", BAD)
def test_a_mistake_is_named_with_its_line(house, text):
    house.configure(text)
    error = house.cli("run", "hi", code=1).stderr
    assert "config.toml" in error
    assert BAD[text] in error
    assert "sk-secret" not in error


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_saved_on_windows_reads_the_same(house, encoding):
    house.home.mkdir()
    text = '# modèle\r\nmodel = "script:mock:naïve"\r\n'
    (house.home / "config.toml").write_bytes(text.encode(encoding))
    assert house.cli("run", "model").stdout == "script:mock:naïve\n"


@pytest.mark.parametrize("uncomment", [False, True])
def test_the_example_config_is_valid(house, uncomment):
    text = (REPOSITORY / "config" / "config.toml").read_text()
    house.configure(re.sub(r"(?m)^#(?=\S)", "", text) if uncomment else text)
    house.cli("start")
