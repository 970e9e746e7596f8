import json
import shutil
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

from harness import House, OpenAiMock  # noqa: E402
from harness.node_house import NodeHouse  # noqa: E402

ON_A_NODE_TOO = ("test_files", "test_read", "test_shell")
# One is about a folder that is no configured workspace, and the other makes no call.
ONLY_HERE = (
    "test_a_command_has_its_clients_environment_without_the_keys",
    "test_a_workspace_that_is_unknown_or_gone_is_refused",
)


def pytest_generate_tests(metafunc):
    if metafunc.module.__name__ in ON_A_NODE_TOO and metafunc.function.__name__ not in ONLY_HERE:
        metafunc.parametrize("house", [House, NodeHouse], ids=["here", "node"], indirect=True)


@pytest.fixture
def house(request):
    # Not tmp_path, which can be too long to hold a socket.
    root = Path(tempfile.mkdtemp(prefix="th-")).resolve()
    house = getattr(request, "param", House)(root)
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
