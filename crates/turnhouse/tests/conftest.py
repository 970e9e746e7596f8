import json
import shutil
import tempfile
from pathlib import Path

import pytest

from teams.cable import Cable
from teams.postgres import Postgres

pytest.register_assert_rewrite("harness")

from harness import House, OpenAiMock  # noqa: E402
from harness.anthropic_mock import AnthropicMock  # noqa: E402
from harness.browser import Console, chromium  # noqa: E402
from harness.crew import TRUSTING, Crew, JobHouse  # noqa: E402
from harness.node_house import NodeHouse  # noqa: E402
from harness.packages import Packages  # noqa: E402
from harness.responses_mock import ResponsesMock  # noqa: E402
from harness.sandbox import Site  # noqa: E402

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
def root():
    # Not tmp_path, which can be too long to hold a socket.
    root = Path(tempfile.mkdtemp(prefix="th-")).resolve()
    yield root
    shutil.rmtree(root)


@pytest.fixture
def house(request, root):
    house = getattr(request, "param", House)(root)
    yield house
    house.close()


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    postgres = Postgres(tmp_path_factory.mktemp("postgres"))
    yield postgres
    postgres.close()


@pytest.fixture
def crew(postgres, root):
    crew = Crew(postgres, root)
    yield crew
    crew.close()


@pytest.fixture
def cable(postgres):
    cable = Cable(postgres.port)
    yield cable
    cable.close()


@pytest.fixture
def alone(root):
    """A machine with no team."""
    house = JobHouse(root)
    yield house
    house.close()


@pytest.fixture(params=["alone", "team"])
def desk(request):
    """Where jobs are submitted. Its `runner` runs them, after `staff` has configured that."""
    if request.param == "alone":
        desk = desk_runner = request.getfixturevalue("alone")
    else:
        crew = request.getfixturevalue("crew")
        desk, desk_runner = crew.admin, crew.add("runner")

    def staff(config="", jobs="", explicit=False):
        desk_runner.configure(config, TRUSTING + jobs)
        return desk_runner.start_worker() if explicit or desk_runner is not desk else None

    desk.runner, desk.staff = desk_runner, staff
    return desk


@pytest.fixture(scope="session")
def packages(tmp_path_factory, worker_id):
    base = tmp_path_factory.getbasetemp()
    return Packages((base if worker_id == "master" else base.parent) / "packages")


@pytest.fixture(scope="module")
def browser():
    # Not for the whole run: Playwright's event loop would be in the way of other tests' loops.
    with chromium() as browser:
        yield browser


@pytest.fixture
def console(house, browser):
    with Console(house, browser) as console:
        yield console


@pytest.fixture
def narrow(house):
    """The provider that has a context window and follows a plan."""
    return house.install("narrow", script="narrow.py", permissions=["providers.register"])


@pytest.fixture
def probe(house):
    """The logging sidecar, installed as `acme` and granted."""
    return house.install("acme")


@pytest.fixture
def site(house):
    with Site(house.root / "site") as site:
        yield site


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


@pytest.fixture
def anthropic_mock():
    with AnthropicMock() as mock:
        yield mock


@pytest.fixture
def responses_mock():
    with ResponsesMock() as mock:
        yield mock


@pytest.fixture
def service(house, openai_mock):
    """Points a built-in endpoint at the mock, which takes on its rules. Gives the model."""

    def become(name, options="{}", model="tiny:1b", config=""):
        openai_mock.service = name
        entry = f'[providers.{name}]\nbase_url = "{openai_mock.origin}/v1"\noptions = {options}\n'
        house.configure(config + entry + openai_mock.config())
        return f"openai:{name}:{model}"

    return become


@pytest.fixture
def with_tools(house):
    """Installs the probe as `acme` with tools that have these schemas, beside the config so far."""

    def install(schemas):
        config = (house.home / "config.toml").read_text()
        config += f"[extensions.acme.config]\ntools = {list(schemas)}\n"
        for name, schema in schemas.items():
            inline = json.dumps(schema, separators=(", ", " = "))
            config += f'"{name}" = {{ input_schema = {inline} }}\n'
        house.configure(config)
        return house.install("acme")

    return install
