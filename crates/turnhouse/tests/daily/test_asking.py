"""Fewer and better approvals, read-only commands, and planning first."""

import json
import os
import re

import pytest

from harness import NARROW, PROBE, SCRIPT, House, RpcError, of_type, rounds, script
from harness.node_house import NodeHouse
from harness.sandbox import USERS, Session, Site, git
from harness.screen import Screen, plain

on_a_node_too = pytest.mark.parametrize(
    "house", [House, NodeHouse], ids=["here", "node"], indirect=True
)


def shell(command, **more):
    return "shell", {"command": command} | more


def edit(old, new="new", path="f"):
    return "edit", {"path": path, "old": old, "new": new}


class Approver:
    def __init__(self, house, **params):
        self.client = house.connect()
        self.id = self.client.session(SCRIPT, **params)
        self.client.subscribe(self.id, approver=True)

    def start(self, *steps, **params):
        self.client.start(self.id, script(*steps), **params)
        return self.next()

    def next(self):
        return self.client.until("approval_requested", "turn_finished")[-1]

    def answer(self, request, decision, **more):
        id = request["approval_id"]
        self.client.call("approval.answer", approval_id=id, decision=decision, **more)
        return self.next()

    def is_asked(self, command):
        event = self.start(shell(command))
        if asked := event["type"] == "approval_requested":
            self.answer(event, "deny")
        return asked


@on_a_node_too
def test_a_request_has_its_diff_and_what_cannot_apply_is_not_asked_about(house):
    (house.work / "f").write_text("one\nold\nold too\n")
    user = Approver(house)
    hopeless = [edit("absent"), edit("old"), edit("x", path="no"), ("delete", {"path": "no"})]
    request = user.start(hopeless, edit("old too"))
    assert request["diff"] == "--- f\n+++ f\n@@ -1,3 +1,3 @@\n one\n old\n-old too\n+new\n"
    [listed] = user.client.call("approval.list")["approvals"]
    assert listed.items() <= request.items()
    ending = user.answer(request, "deny", reason="Keep that line")
    assert (ending["text"], ending["denied_calls"]) == (
        "Denied: the user refused this call, and said: Keep that line",
        1,
    )
    assert "Keep that line" not in json.dumps(house.audit())
    assert user.client.call("approval.list") == {"approvals": []}


def test_under_a_guard_no_text_of_a_file_or_a_command_is_stored_or_shown_unseen(house):
    permissions = ["providers.register", "tools.register", "tools.intercept"]
    permissions += ["tools.transform_output"]
    guard = house.install("guard", permissions=permissions, hooks=[{"hook": "after_tool_call"}])
    guard.tell("after_tool_call", {"action": "replace", "output": "redacted"})
    house.configure('[approval]\nallow = ["shell"]\n')
    (house.work / "f").write_text("hunter2\u00a0x\nold\n")
    (house.work / "lib").mkdir()
    (house.work / "lib/AGENTS.md").write_text("hunter2")
    user = Approver(house)
    steps = [shell("cat f; sleep 0.6"), ("list", {"path": "lib"})]
    user.client.start(user.id, script(*steps, edit("2 x"), edit("old")))
    events = user.client.until("approval_requested")
    assert of_type(events, "tool_progress") and of_type(events, "instructed")
    assert "hunter" not in json.dumps(events)


@on_a_node_too
def test_a_write_erases_nothing_that_the_session_has_not_seen(house):
    file, write = house.work / "f", ("write", {"path": "f", "content": "ours"})
    file.write_text("first")
    client = house.connect()
    session = client.session(SCRIPT, approval="auto")
    client.run(session, script(("read", {"path": "f"})))
    file.write_text("first, and mine")
    house.cli("stop")
    client = house.connect()
    for steps in [[write], [("delete", {"path": "f"})], [edit("first"), write]]:
        assert "changed since it was read" in client.run(session, script(*steps))["text"]
    client.run(session, script(("read", {"path": "f"}), shell("echo more >> f"), write))
    assert file.read_text() == "ours"

    user = Approver(house)
    request = user.start(("write", {"path": "g", "content": "ours"}))
    (house.work / "g").write_text("made meanwhile")
    assert "changed since" in user.answer(request, "allow")["text"]


def test_a_compound_command_is_allowed_if_each_part_is(house):
    house.configure('[approval]\nallow = ["shell(echo *)", "shell(wc *)"]\n')
    user = Approver(house)
    assert not user.is_asked("echo 'a; b' && echo c 2>&1 | wc -l")
    for line in ["echo a && id", "echo a > f", "echo $(id)", "echo a & id", "echo a\\\n; id"]:
        assert user.is_asked(line), line


def test_always_can_cover_a_prefix_for_the_session(house):
    house.configure('[approval]\nask = ["shell(git log --all*)"]\n')
    user = Approver(house)
    request = user.start(shell("git log -1 | sort"))
    assert request["rules"] == [
        "shell(git log *)",
        "shell(git log)",
        "shell(sort *)",
        "shell(sort)",
    ]
    with pytest.raises(RpcError, match="nearest is `shell`"):
        user.answer(request, "allow_session", rules=["bash(git *)"])
    user.answer(request, "allow_session", rules=request["rules"])
    house.cli("stop")
    user.client = house.connect()
    user.client.subscribe(user.id, approver=True, after=1 << 40)
    commands = ["git log", "git log -p; sort -r", "git logx", "git push", "git log --all"]
    assert [user.is_asked(it) for it in commands] == [False, False, True, True, True]
    assert Approver(house).is_asked("git log")


def test_always_for_the_project_is_written_beside_its_mode(house):
    house.configure(f'[projects."{house.work}"]\napproval = "ask" # mine\n')
    user = Approver(house)
    user.answer(user.start(shell("uname -a")), "allow_project")
    assert "# mine" in (house.home / "config.toml").read_text()
    assert not Approver(house).is_asked("uname -r")
    (house.root / "other").mkdir()
    assert Approver(house, cwd=str(house.root / "other")).is_asked("uname -r")


@pytest.mark.parametrize("user", USERS)
def test_a_read_only_command_runs_unasked_and_the_kernel_holds_it_to_that(house, user):
    secrets = [".env", "deps/deep/id_rsa", "plain-name"]
    for name in ["a", "deps/deep/b", *secrets]:
        (house.work / name).parent.mkdir(parents=True, exist_ok=True)
        (house.work / name).write_text("hunter2" if name in secrets else f"<{name}>")
    (house.work / ".env.local").symlink_to("plain-name")
    (house.work / "link").symlink_to(".env")
    (house.work / ".gitignore").write_text("deps\n")
    git(house.work, "init -q")
    house.configure("[shell]\nsandbox = false\nnetwork = true\n")
    session = Session(house, user, approval="read_only")
    before = {path: path.lstat().st_ctime_ns for path in house.work.rglob("*")}

    def run(command):
        return session.call("shell", command=command, read_only=True)

    works = "cat a deps/deep/b; ls -A; git status -s; cat <<< x > $TMPDIR/t && touch $TMPDIR/t"
    assert not run(works)["is_error"]
    assert "<a><deps/deep/b>.env" in run(works)["content"]
    assert (
        "hunter2"
        not in run(f"cat link .env.local {' '.join(secrets)}; grep -r hunter .")["content"]
    )
    with Site(house.root / "site") as site:
        attempts = ["echo > a", "touch a", "touch n", "rm a", "chmod 600 a", "mv a $TMPDIR"]
        attempts += ["git add a", "ln .env $TMPDIR/e", f"echo > /dev/tcp/127.0.0.1/{site.port}"]
        for attempt in attempts:
            assert run(attempt)["is_error"], attempt
    assert "read_only command" in run("echo > ./a")["content"]
    assert {path: path.lstat().st_ctime_ns for path in house.work.rglob("*")} == before


def test_a_rule_on_reading_is_not_got_round_by_a_command_or_by_instructions(house):
    house.configure('[approval]\ndeny = ["read(lib/*.md)"]\n')
    (house.work / "lib").mkdir()
    (house.work / "lib/AGENTS.md").write_text("hunter2")
    steps = [("list", {"path": "lib"}), shell("cat lib/*.md", read_only=True)]
    user = Approver(house)
    user.client.start(user.id, script(*steps))
    events = user.client.until("approval_requested")
    assert "read(lib/*.md)" in events[-1]["reason"]
    assert "hunter2" not in json.dumps(events)


def test_plan_mode_offers_only_what_cannot_change_anything(house, probe):
    client = house.connect()
    session = client.session(PROBE, approval="auto", system="Own.")
    client.run(session, rounds({"say": "1. Do it"}), plan=True)
    [request] = probe.requests()
    assert [tool["name"] for tool in request["tools"]] == [
        "read",
        "list",
        "search",
        "shell",
        "recall",
        "acme_peek",
    ]
    assert request["system_prompt"].startswith("Own.\n\nYou are in plan mode")

    ran = house.cli("run", "--plan", "--approval", "auto", "-m", SCRIPT, script(shell("touch a")))
    assert "Permission denied" in ran.stdout
    house.cli("run", "-s", re.search(r"run -s (\S+)", ran.stderr)[1], script(shell("touch b")))
    assert os.listdir(house.work) == ["b"]


def test_run_asks_what_is_to_become_of_its_plan(house):
    screen = Screen(house, "run", "--plan", "-m", SCRIPT, "say first plan")
    assert "first plan" in screen.until("[N]o: ")
    assert "read,list,search,shell,recall" in screen.type("tools && say second\r", "[N]o: ")
    screen.type("yes please\r", "Go ahead with the plan.")
    screen.ends(0)


def test_a_task_pauses_on_its_plan_and_its_reviewer_sees_the_diff(house, narrow):
    user = Approver(house, approval="auto")
    narrow.tell("plan", [{"say": '{"approved": true, "notes": ""}'}])
    stages = {"confirm_plan": True, "review": {"model": NARROW}}
    request = user.start(shell("echo made > f"), "body", stages=stages)
    assert (request["name"], os.listdir(house.work)) == ("plan", [])
    request = user.answer(request, "deny", reason="Be brief")
    assert "Be brief" in request["input"]["plan"]
    assert user.answer(request, "allow")["status"] == "completed"
    assert "<diff>\\ncreated f\\n--- f\\n+++ f\\n@@ -0,0 +1 @@\\n+made" in json.dumps(
        narrow.received()
    )

    assert user.answer(user.start("say plan", stages=stages), "deny")["status"] == "canceled"
    alone = house.cli("task", "--plan", "-m", SCRIPT, "say only a plan")
    assert (alone.stdout, "stage: work" in alone.stderr) == ("only a plan\n", False)


def test_a_mode_can_change_unless_the_session_was_created_read_only(house):
    client = house.connect()
    fixed, free = client.session(SCRIPT, approval="read_only"), client.session(SCRIPT)
    with pytest.raises(RpcError, match="stays so"):
        client.call("session.update", session_id=fixed, approval="auto", title="lost")
    for mode in ["read_only", "auto"]:
        client.call("session.update", session_id=free, approval=mode, title="T", metadata={"k": 1})
    house.cli("stop")
    client = house.connect()
    for session, name in [(fixed, "a"), (free, "b")]:
        client.run(session, script(shell(f"touch {name}")))
    assert os.listdir(house.work) == ["b"]
    info = client.call("session.get", session_id=free)
    assert (info["title"], info["metadata"], info["approval"]) == ("T", {"k": 1}, "auto")


def test_strict_fails_a_run_that_went_without_something(house):
    flags = ["run", "--strict", "-m", SCRIPT]
    house.cli(*flags, script(("read", {"path": "absent"})))
    nested = ("agent", {"prompt": script(shell("true"))})
    assert "denied: 1" in house.cli(*flags, script(nested), code=1).stderr
    house.install("broken", grant=False, command="/bin/false")
    house.cli("trust", "grant", "broken", "--yes", code=None)
    assert "broken was left out" in house.cli(*flags, "say hi", code=1).stderr


def test_a_question_can_be_judged(house):
    (house.work / "f").write_text("old\n")
    flood = shell("echo a\u200b\u009b" + "\n" * 3000 + " " * 3000 + "echo b")
    screen = Screen(house, "run", "-m", SCRIPT, script(flood, edit("old")))
    shown = plain(screen.until("[N]o: "))
    assert "echo a\\u{200b}\\u{9b}" in shown and "echo b" in shown
    assert len(shown) < 600
    assert "one of the letters" in screen.type("yse\r", "[N]o: ")
    shown = plain(screen.type("no, just edit it\r", "[N]o: "))
    assert "and said: no, just edit it" in shown
    assert "edit wants to change f:\n  @@ -1 +1 @@\n  -old\n  +new\nAllow?" in shown
    screen.type("Yes please\r", "changed f")
    screen.ends(0)
