import shutil
import tempfile
from pathlib import Path

import pytest


@pytest.fixture
def steady_workspace(house):
    """Its path is in the system prompt, and a random one would give random answers."""
    own, house.work = house.work, Path(tempfile.gettempdir()) / "turnhouse-real-model"
    house.work.mkdir(exist_ok=True)
    yield
    shutil.rmtree(house.work)
    house.work = own
