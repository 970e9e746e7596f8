"""The README's first command, as on a fresh machine: no key, no Ollama, and no model in a cache."""

import os
import re
import subprocess

import pytest

from harness.house import REPOSITORY


@pytest.mark.timeout(1200)
def test_the_first_command_picks_the_built_in_model_and_answers(house):
    command = re.search(r"```sh\n(.*)\n", (REPOSITORY / "README.md").read_text())[1]
    unwanted = re.compile(r".*_API_KEY|ANTHROPIC_.*|HF_HOME|HF_HUB_CACHE")
    env = {name: value for name, value in os.environ.items() if not unwanted.fullmatch(name)}
    env |= {name: house.env[name] for name in ("TURNHOUSE_HOME", "OLLAMA_HOST")}
    house.prefix = [REPOSITORY / "target/release/turnhouse"]
    options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
    ran = subprocess.run(["bash", "-c", command], cwd=REPOSITORY, env=env, **options)
    print(f"\n$ {command}\n{ran.stderr}{ran.stdout}")
    assert re.search("using local:hf:.*only proves", ran.stderr)
    assert "Paris" in ran.stdout
