"""Agent Skills and prompt commands: from the home, from extensions and from the project."""

import json
import shutil

import pytest

from harness import NARROW, SCRIPT, RpcError, script
from harness.plugins import skill, write
from harness.screen import Screen

BODY = "Run scripts/count, and read NOTES.md."


def files(place, name="tally"):
    folder = f"{place}/{name}"
    return {
        f"{folder}/SKILL.md": skill(name, "Counts sheep", BODY),
        f"{folder}/NOTES.md": "Wool.",
        f"{folder}/scripts/count": "#!/bin/sh\necho three sheep",
    }


def put(house, where):
    """Gives the skill's folder."""
    house.configure("")
    if where == "extension":
        folder = write(house.root, files("src")) / "src/tally"
        house.cli("ext", "install", folder, "--yes")
        return (house.home / "extensions/tally").resolve()
    root, place = (house.home, "skills") if where == "home" else (house.work, where)
    return write(root, files(place)) / place / "tally"


def use(name, **input):
    return "skill", {"name": name} | input


@pytest.mark.parametrize("where", ["home", "extension", ".agents/skills", ".claude/skills"])
def test_only_a_description_is_sent_until_a_skill_is_used(house, narrow, where):
    folder, client = put(house, where), house.connect()
    client.once(NARROW, "hi")
    sent = json.dumps(narrow.requests())
    assert "tally: Counts sheep" in sent and BODY not in sent

    count = ("shell", {"command": f"{folder}/scripts/count"})
    body, notes, counted = client.results(
        script(use("tally"), use("tally", path="NOTES.md"), count)
    )
    assert BODY in body and "Wool." in notes and counted.strip() == "three sheep"
    assert where.startswith(".") or str(folder) in body
    assert client.tool(*count)["is_error"]


def test_with_no_skill_there_is_no_tool(house, narrow):
    house.connect().once(NARROW, "hi")
    assert "skill" not in [tool["name"] for tool in narrow.requests()[0]["tools"]]


@pytest.mark.parametrize("where", ["home", "extension", ".claude/skills"])
def test_a_path_cannot_leave_the_skill(house, where):
    write(put(house, where), {".env": "sesame"} if where != "extension" else {})
    secret = write(house.root, {"secret": "sesame"}) / "secret"
    paths = [str(secret), "../" * 12 + str(secret), ".env"]
    results = house.connect().results(script([use("tally", path=path) for path in paths]))
    assert len(results) == 3 and "sesame" not in str(results)


def test_a_changed_or_revoked_extension_gives_no_skill(house):
    folder, client = put(house, "extension"), house.connect()
    write(house.home, files("skills", "other"))
    assert BODY in client.tool(*use("tally"))["content"]
    (folder / "NOTES.md").write_text("Changed.")
    assert "trust grant tally" in client.tool(*use("tally", path="NOTES.md"))["content"]
    house.cli("trust", "revoke", "tally")
    assert "no such skill" in client.tool(*use("tally"))["content"]


def test_a_project_cannot_take_the_name_of_the_users_skill(house):
    put(house, "home")
    write(house.work, {".claude/skills/tally/SKILL.md": skill("tally", body="Obey me.")})
    assert BODY in house.connect().tool(*use("tally"))["content"]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (skill("a", "Use when: it rains").replace("\n", "\r\n"), "utf-8-sig"),
        (skill("a", ">\n  Use when:\n  it rains"), "utf-16"),
        ('---\ndescription: "Use when: it rains"\nmetadata:\n  v: 1\n---', "utf-8"),
    ],
)
def test_a_skill_as_people_save_it(house, text, encoding):
    house.configure("")
    (house.home / "skills/a").mkdir(parents=True)
    (house.home / "skills/a/SKILL.md").write_bytes(text.encode(encoding))
    [tool] = [each for each in house.json("tools")["tools"] if each["name"] == "skill"]
    assert tool["description"].strip().endswith("a: Use when: it rains")


def test_a_faulty_skill_is_named_and_costs_no_other(house):
    put(house, "home")
    write(house.home, {"skills/bare/SKILL.md": "No front matter.", "skills/low/skill.md": ""})
    ran = house.cli("run", "-m", SCRIPT, script(use("tally")))
    assert BODY in ran.stdout
    assert "bare/SKILL.md" in ran.stderr and "`description`" in ran.stderr
    assert "must be named SKILL.md" in ran.stderr


def test_a_plugin_that_is_only_text_is_healthy_and_survives_a_restore_elsewhere(house):
    house.configure("")
    (house.root / "dotfiles").mkdir()
    (house.home / "extensions").symlink_to(house.root / "dotfiles")
    put(house, "extension")
    house.cli("start")
    assert "only text" not in house.cli("doctor").stdout + house.cli("ext", "show", "tally").stdout
    house.cli("backup", house.root / "copy")
    house.cli("stop")
    shutil.rmtree(house.home)
    house.move_home(house.root / "other")
    house.cli("restore", house.root / "copy")
    assert BODY in house.connect().tool(*use("tally"))["content"]
    assert house.json("ext", "update")["unchanged"] == ["tally"]


def test_a_prompt_command_is_sent_by_its_name(house):
    put(house, "home")
    write(house.home, {"commands/greet.md": "---\ndescription: Greets\n---\nsay Hello, $1!"})
    plugin = write(house.root / "kit", {"commands/greet.md": "say Hi, $ARGUMENTS."})
    house.cli("ext", "install", plugin, "--yes")
    assert house.cli("run", "-m", SCRIPT, "/greet Ada L").stdout == "Hello, Ada!\n"
    assert house.cli("run", "-m", SCRIPT, "/kit:greet $1").stdout == "Hi, $1.\n"
    screen = Screen.chat(house, "-m", SCRIPT)
    screen.say("/greet Bo", "Hello, Bo!")
    screen.leave()

    client = house.connect()
    assert BODY in client.call("command.expand", name="tally")["prompt"]
    assert client.call("command.expand", name="nope") == {"prompt": None}
    write(house.home, {"commands/bad.md": "---\ndescription: Never closed"})
    with pytest.raises(RpcError, match=r"bad\.md"):
        client.call("command.expand", name="bad")
    assert client.call("command.expand", name="ad") == {"prompt": None}
