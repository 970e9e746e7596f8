import json
import shutil
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

from harness import House, OpenAiMock  # noqa: E402


@pytest.fixture
def house():
    # Not tmp_path, which can be too long to hold a socket.
    root = Path(tempfile.mkdtemp(prefix="th-")).resolve()
    house = House(root)
    yield house
    house.close()
    shutil.rmtree(root)


@pytest.fixture
def narrow(house):
    """The provider that has a context window and follows a plan."""
    return house.install("narrow", script="narrow.py", permissions=["providers.register"])


@pytest.fixture
def probe(house):
    """The logging sidecar, installed as `acme` and granted."""
    return house.install("acme")


@pytest.fixture
def openai_mock():
    with OpenAiMock() as mock:
        yield mock


@pytest.fixture
def nesting(house):
    """Installs the probe with `tools.invoke`, and with tools that run side by side."""

    def install(settings="", id="acme", hooks=(), **config):
        config.setdefault("tools", ["a", "b", "c", "alone"])
        lines = [f"{key} = {json.dumps(value)}" for key, value in config.items()]
        lines += [f"{name} = {{ parallel = true }}" for name in config["tools"] if name != "alone"]
        house.configure(f"{settings}\n[extensions.{id}.config]\n" + "\n".join(lines))
        permissions = ["providers.register", "tools.register", "tools.invoke", "tools.intercept"]
        return house.install(id, permissions=permissions, hooks=list(hooks))

    return install
