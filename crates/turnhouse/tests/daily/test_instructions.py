"""The system prompt, and the project's instructions."""

import datetime
import json

import pytest

from harness import PROBE, SCRIPT, House, notices, rounds, script
from harness.node_house import NodeHouse
from harness.sandbox import git


def fill(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)


def test_the_users_come_first_and_then_the_repositorys_from_its_top_down(house, probe):
    (house.home / "AGENTS.md").write_text("<user>", encoding="utf-16")
    fill(house.root, {"AGENTS.md": "<above>", "outside": "<outside>"})
    files = {"AGENTS.md": "<top>", "CLAUDE.md": "<shadowed>", "a/CLAUDE.md": "<a>"}
    fill(house.work, files | {"a/b/c/AGENTS.md": "<c>", "a/b/c/d/AGENTS.md": "<nested>"})
    (house.work / "a/b/AGENTS.md").symlink_to(house.root / "outside")
    git(house.work, "init -q")
    cwd = str(house.work / "a/b/c")
    events = house.connect().watched(PROBE, rounds({"say": "x"}), cwd=cwd, append_system="<more>")
    system = probe.requests()[0]["system_prompt"]
    marks = [word for word in system.split() if word.startswith("<")]
    assert marks == ["<user>", "<top>", "<a>", "<c>", "<more>"]
    assert "a/b/AGENTS.md is left out" in notices(events)[0]


@pytest.mark.parametrize("house", [House, NodeHouse], ids=["here", "node"], indirect=True)
def test_a_nested_one_is_given_once_when_its_folder_is_first_touched(house):
    fill(house.work, {"lib/AGENTS.md": "<lib>", "lib/x/a": "a", "app/CLAUDE.md": "<app>"})
    client = house.connect()
    session = client.session(SCRIPT)
    read = ("read", {"path": "lib/x/a"})
    assert (
        client.run(session, script(read, "results && find <lib> && find <app>"))["text"]
        == "a\nyes\nno"
    )
    house.cli("stop")
    client = house.connect()
    client.run(session, script(read, ("list", {"path": "app"})))
    events = house.events("session", "export", session)
    given = [event["path"] for event in events if event["type"] == "instructed"]
    assert given == ["lib/AGENTS.md", "app/CLAUDE.md"]
    assert client.once(SCRIPT, script(read, "find <lib>"), system="Own.")["text"] == "no"


def test_a_nested_one_is_given_again_if_a_limit_kept_it_from_the_model(house):
    fill(house.work, {"lib/AGENTS.md": "<lib>", "lib/a": "a"})
    house.configure("[limits]\nmax_turn_tokens = 2")
    read = ("read", {"path": "lib/a"})
    stopped = house.connect().once(SCRIPT, script(read))
    assert stopped["error"]["code"] == "budget_exceeded"
    house.configure("")
    session = stopped["session_id"]
    assert house.cli("run", "-s", session, script(read, "find <lib>")).stdout == "yes\n"

    # Once the model has seen it, another stop does not bring it back.
    house.configure("[limits]\nmax_turn_tokens = 2")
    house.cli("run", "-s", session, script(read), code=1)
    house.configure("")
    assert "with the instructions" not in house.cli("run", "-s", session, script(read)).stderr


def test_the_policys_rule_on_reading_covers_them_at_any_depth(house):
    house.govern('deny = ["read(secret/*)"]')
    fill(house.work, {"a/secret/AGENTS.md": "hunter2"})
    events = house.connect().watched(SCRIPT, script(("list", {"path": "a/secret"})))
    assert "read(secret/*)" in notices(events)[0]
    assert "hunter2" not in json.dumps(events)


@pytest.mark.parametrize("ruling", ["deny", "ask"])
@pytest.mark.parametrize("name", ["AGENTS.md", "lib/AGENTS.md"])
def test_a_link_takes_no_file_past_a_rule_on_reading(house, probe, ruling, name):
    house.configure(f'[approval]\n{ruling} = ["read(secret/*)"]')
    fill(house.work, {"secret/pay": "hunter2", "lib/a": "a"})
    (house.work / name).symlink_to(house.work / "secret/pay")
    prompt = rounds({"calls": [["read", {"path": "lib/a"}]]}, {"say": "done"})
    events = house.connect().watched(PROBE, prompt)
    assert events[-1]["text"] == "done"
    sent = json.dumps(probe.requests())
    assert "hunter2" not in sent
    assert (
        f"{name} is left out" in notices(events)[0]
        if ruling == "deny"
        else "Read that file" in sent
    )


def test_the_prompt_fits_the_job_stays_the_same_through_it_and_is_small(house, probe):
    git(house.work, "init -q -b trunk")
    client = house.connect()
    session = client.session(PROBE)
    client.run(session, rounds({"say": "x"}))
    fill(house.work, {"a": "a", "b": "b"})
    git(house.work, "add a")
    git(house.work, "commit -qm one")
    client.run(session, rounds({"say": "x"}))
    first, second = probe.requests()
    assert first["system_prompt"] == second["system_prompt"]
    today = datetime.datetime.now(datetime.UTC).date()
    for fact in ["Platform: Linux", f"Date: {today}", "on branch trunk", "Mode: ask", "Sandbox"]:
        assert fact in first["system_prompt"]
    # No tokenizer takes less than three bytes a token for such text.
    assert len(json.dumps(first, separators=",:")) < 3 * 3000
