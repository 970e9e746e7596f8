"""The two packages as a user installs them: the guide's examples, their types, and the kits."""

import json
import re
import shutil
import sys
import tomllib
from pathlib import Path

import pytest

from harness import PYTHON, SCRIPT
from harness.house import REPOSITORY
from harness.packages import run

KITS = REPOSITORY / "extensions/kits"
GUIDE = (REPOSITORY / "docs/guide/applications.md").read_text()


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```$", GUIDE, re.DOTALL | re.MULTILINE)


def python_programs(packages, folder):
    paths = [folder / f"example_{number}.py" for number, _ in enumerate(blocks("python"))]
    for path, source in zip(paths, blocks("python"), strict=True):
        path.write_text(source)
    return [[sys.executable, "-W", "error", path] for path in paths]


def typescript_programs(packages, folder):
    return [["node", path] for path in packages.compile("guide", blocks("ts"))]


@pytest.mark.parametrize("programs", [python_programs, typescript_programs])
def test_the_guides_examples_print_what_it_shows(house, packages, openai_mock, programs):
    house.configure('model = "openai:lab:tiny:1b"\n' + openai_mock.config())
    openai_mock.use("weather", city="Lima")
    openai_mock.say("No. It is sunny in Lima.")
    openai_mock.say("Lima is grey and dry.")
    openai_mock.say('{"name": "Lima", "millions": 10.4}')
    openai_mock.use("write", path="packing.md", content="- hat")
    openai_mock.say("The list is in packing.md.")
    openai_mock.say("In May.")
    env = packages.environment(house) | {"LAB_KEY": "the-programs"}
    for program, shown in zip(programs(packages, house.root), blocks("text"), strict=True):
        ran = run(*program, env=env, cwd=house.work)
        assert (ran.stdout.strip(), ran.stderr) == (shown.strip(), "")

    asked, answered, *_, resumed = openai_mock.bodies
    [offered] = (each["function"] for each in asked["tools"])
    assert offered["description"] == "Gives the weather in a city."
    assert offered["parameters"]["required"] == ["city"]
    assert answered["messages"][-1]["content"] == "It is sunny in Lima."
    assert "I fly to Lima in May." in json.dumps(resumed)
    assert (house.work / "packing.md").read_text() == "- hat"
    assert house.connect().call("session.list")["sessions"][0]["metadata"] == {"customer": 7}
    # The daemon that the first program started used its key, and lends it to nobody else.
    assert {it["key"] for it in openai_mock.requests if it["body"]} == {"Bearer the-programs"}
    endpoints = house.connect().call("model.list")["endpoints"]
    assert [it.get("key_source") for it in endpoints if it["id"] == "openai:lab"] == [None]


@pytest.mark.parametrize("language", ["python", "ts"])
def test_an_agent_with_one_tool_takes_ten_lines(language):
    assert len([line for line in blocks(language)[0].splitlines() if line]) <= 10


def test_the_wheels_types_accept_the_guide_and_catch_mistakes(house, packages):
    # --strict reports an `ignore` that hides nothing.
    (house.root / "mistakes.py").write_text(
        "import turnhouse\n"
        "client = turnhouse.Client()\n"
        "client.call('session.get')  # type: ignore[call-overload]\n"
        "client.call('daemon.status')['pids']  # type: ignore[typeddict-item]\n"
        "client.session(titel='')  # type: ignore[call-arg]\n"
        "client.session().run('', output=int).output.upper()  # type: ignore[attr-defined]\n"
    )
    python_programs(packages, house.root)
    mypy = [sys.executable, "-m", "mypy", "--strict", "--cache-dir=/dev/null"]
    run(*mypy, *house.root.glob("*.py"), cwd=house.work, env=packages.environment(house))


def test_the_typescript_library(house, packages, probe):
    [cases] = packages.compile("cases", [Path(__file__).with_name("library.mts").read_text()])
    ran = run("node", "--test-reporter=tap", cases, env=packages.environment(house), cwd=house.work)
    assert re.search(r"^# pass [1-9]", ran.stdout, re.MULTILINE), ran.stdout


def test_an_extension_runs_on_a_package_in_place_of_the_single_file(house, packages):
    python = shutil.copytree(KITS / "python/examples/hello", house.root / "python")
    shutil.copytree(packages.python / "turnhouse", python / "turnhouse")
    manifest = json.loads((python / "extension.json").read_text())
    # With -S there are no site packages, and so no pydantic.
    manifest |= {"command": PYTHON, "args": ["-S", "main.py"]}
    (python / "extension.json").write_text(json.dumps(manifest))

    node = shutil.copytree(KITS / "node/examples/hello", house.root / "node")
    shutil.copytree(packages.node / "node_modules/turnhouse", node / "node_modules/turnhouse")
    main = node / "main.mjs"
    main.write_text(main.read_text().replace('"./turnhouse.mjs"', '"turnhouse"'))

    for folder in (python, node):
        house.cli("ext", "install", folder, "--yes")
        call = f'tool {folder.name}_greet {{"name": "Ada"}}'
        assert house.cli("run", "-m", SCRIPT, call).stdout == "Hello, Ada!\n"


def test_the_packages_have_the_daemons_version():
    cargo = tomllib.loads((REPOSITORY / "Cargo.toml").read_text())["workspace"]["package"]
    python = tomllib.loads((KITS / "python/pyproject.toml").read_text())["project"]
    node = json.loads((KITS / "node/package.json").read_text())
    assert python["version"] == node["version"] == cargo["version"]


def test_the_generated_types_are_those_of_the_schema():
    run(REPOSITORY / "scripts/generate-types", "--check")
