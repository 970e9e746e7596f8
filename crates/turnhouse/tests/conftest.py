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
