"""Workspaces on another machine. The tools' own tests run against a node too; see conftest.py."""

import json
import subprocess

import pytest

from harness import BINARY, PYTHON, SCRIPT, eventually, is_alive, notices, of_type, script
from harness.house import TESTS, read_lines
from harness.sandbox import git
from harness.ssh import BuildMachine

READ = ("read", {"path": "notes"})
WRITE = ("write", {"path": "new", "content": "x"})
SHOW = 'commands.show = ["sh", "-c", "echo $MODE $LEVEL $OTHER"]\nenv_allow = ["MODE", "LEVEL"]\n'
# It and its background job outlast any test, unless they are killed.
LINGER = ("shell", {"command": "setsid sleep 300 & echo $$ $! > p && mv p pids; sleep 300"})


class Far:
    """The workspace `far`, behind a tap, on a node with a home of its own."""

    def __init__(self, house):
        self.house, self.root, self.home = house, house.root / "app", house.root / "node"
        self.root.mkdir()
        self.home.mkdir()
        (self.root / "notes").write_text("far notes")
        house.env["PATH"] = f"{BINARY.parent}:{house.env['PATH']}"
        self.configure()

    def configure(self, workspace="", rest="", node=""):
        tap = [PYTHON, str(TESTS / "sidecars" / "tap.py"), str(self.house.root)]
        via = json.dumps([*tap, "env", f"TURNHOUSE_HOME={self.home}"])
        self.house.configure(
            f'{rest}\n[workspaces.far]\nroot = "{self.root}"\nvia = {via}\n{workspace}'
        )
        (self.home / "config.toml").write_text(f"[node]\n{node}")

    def results(self, *steps, **params):
        return self.house.connect().results(script(*steps), workspace="far", **params)

    def once(self, *steps, **params):
        return self.house.connect().once(SCRIPT, script(*steps), workspace="far", **params)

    def wire(self, method):
        return [
            each for each in read_lines(self.house.root / "wire.jsonl") if each["method"] == method
        ]

    def counts(self):
        return tuple(
            len(self.wire(method)) for method in ("start", "node.open", "node.call", "end")
        )

    def change(self, key, source):
        (self.house.root / f"{key}.py").write_text(source)


@pytest.fixture
def far(house):
    return Far(house)


@pytest.fixture
def builder(house):
    machine = BuildMachine(house.root / "builder")
    yield machine
    machine.close()


def over_ssh(house, builder, more="", key="user"):
    via = json.dumps(builder.via(key))
    house.configure(f'[workspaces.build]\nroot = "{builder.root}"\nvia = {via}\n{more}')


def pids(folder):
    eventually((folder / "pids").exists)
    return [int(pid) for pid in (folder / "pids").read_text().split()]


REFUSALS = {
    "no call": ("say hi", {}, "hi"),
    "invalid input": (("read", {"file": "notes"}), {}, "input is invalid"),
    "not an operation": (("delete", {"path": "notes"}), {}, "no tool named delete"),
    "not on offer": (READ, {"tools": ["write"]}, "no tool named read"),
    "unknown command": (("command", {"id": "rm"}), {}, "input is invalid"),
    "variable": (("command", {"id": "show", "env": {"OTHER": "x"}}), {}, "env_allow"),
    "too large": (("write", {"path": "new", "content": "x" * 11}), {}, "limit of 10 bytes"),
    "rule": (("read", {"path": "a/../private"}), {}, "forbids"),
    "outside": (("read", {"path": "../notes"}), {}, "outside the workspace"),
    "secret": (("read", {"path": ".env"}), {}, "may hold secrets"),
    "hook": (("list", {}), {}, "blocked by extension"),
    "no approver": (WRITE, {"approval": "ask"}, "nobody to ask"),
    "read-only": (WRITE, {"approval": "read_only"}, "not read-only"),
    "over budget": (READ, {"limits": {"max_tool_calls": 0}}, "max_tool_calls"),
    "late": (
        f"sleep 500 && {script(READ)}",
        {"limits": {"turn_timeout_ms": 100}},
        "turn_timeout_ms",
    ),
}


def test_a_call_that_is_refused_opens_nothing_and_sends_nothing(house, far):
    operations = 'operations = ["read", "list", "write", "command"]\nmax_file_bytes = 10\n'
    far.configure(operations + SHOW, '[approval]\ndeny = ["read(private)"]')
    hooks = [{"hook": "before_tool_call", "tool": "list"}]
    guard = house.install(
        "guard",
        permissions=["providers.register", "tools.register", "tools.intercept"],
        hooks=hooks,
    )
    guard.tell("before_tool_call", {"action": "block", "reason": "no"})
    seen = {}
    for case, (step, params, words) in REFUSALS.items():
        seen[case] = (
            words in json.dumps(far.once(step, **{"approval": "auto"} | params)),
            far.counts(),
        )
    assert seen == dict.fromkeys(REFUSALS, (True, (0, 0, 0, 0)))

    refused = [step for step, params, _ in REFUSALS.values() if type(step) is tuple and not params]
    assert far.results(READ, *refused)[0] == "far notes"
    assert far.counts() == (1, 1, 1, 1)


def test_it_opens_once_a_turn_for_every_agent_and_is_closed_before_the_ending(far):
    child = ("agent", {"prompt": script(READ)})
    far.results([READ, READ], [child, child], ("code", {"source": "await tools.list()"}))
    assert far.counts() == (1, 1, 5, 1)
    far.results(READ)
    assert far.counts() == (2, 2, 6, 2)
    assert [each["status"] for each in far.wire("end")] == [0, 0]


def test_requests_carry_ids_and_settings_and_no_key_leaves(house, far):
    far.configure(SHOW.replace('"LEVEL"', '"LEVEL", "OPENAI_API_KEY"'))
    env = house.env | {
        "LEVEL": "3",
        "OTHER": "mine",
        "OPENAI_API_KEY": "sk-1",
        "SSH_AUTH_SOCK": "/a",
    }
    result = far.once(
        ("command", {"id": "show", "env": {"MODE": "$(x)"}}), approval="auto", env=env
    )
    assert result["text"] == "$(x) 3\n"
    [start], [opened], [call] = (far.wire(method) for method in ("start", "node.open", "node.call"))
    ids = {
        "session_id": result["session_id"],
        "turn_id": result["turn_id"],
        "stage": None,
        "call_id": house.audit("tool")[0]["call_id"],
    }
    assert opened["params"]["ids"] == call["params"]["ids"] == ids
    assert opened["params"]["workspace"]["env"] == {"LEVEL": "3"}
    assert (start["argv"][2:], start["env"]["SSH_AUTH_SOCK"]) == (["turnhouse", "node"], "/a")
    assert "sk-1" not in (house.root / "wire.jsonl").read_text()


def test_a_rule_holds_for_where_a_link_on_the_node_leads(far):
    far.configure(rest='[approval]\ndeny = ["write(notes)"]')
    (far.root / "alias").symlink_to("notes")
    denied, read = far.results(
        ("write", {"path": "alias", "content": ""}), ("read", {"path": "alias"})
    )
    assert ("forbids" in denied, read) == (True, "far notes")


@pytest.mark.parametrize(
    ("change", "step", "words"),
    [
        ('params["tool"] = "delete"', READ, "does not allow that tool"),
        (
            'params["input"]["id"] = params["approved"]["subject"] = "rm"',
            ("command", {"id": "show"}),
            "no such command",
        ),
        ('params["input"]["env"] = {"LD_PRELOAD": "x"}', ("command", {"id": "show"}), "env_allow"),
        ('params["input"]["content"] = "x" * 11', WRITE, "limit of 10 bytes"),
    ],
)
def test_the_node_enforces_the_workspace_for_itself(far, change, step, words):
    far.configure('operations = ["read", "write", "command"]\nmax_file_bytes = 10\n' + SHOW)
    far.change("params", f'if method == "node.call": {change}')
    assert words in far.results(step)[0]
    assert [path.name for path in far.root.iterdir()] == ["notes"]


@pytest.mark.parametrize(
    ("node", "step", "words"),
    [
        ('operations = ["read"]', WRITE, "does not allow that tool"),
        ('commands.show = ["true"]', ("command", {"id": "show"}), "no such command"),
        ('env_allow = ["LEVEL"]', ("command", {"id": "show", "env": {"MODE": "x"}}), "env_allow"),
        ("write = []", ("command", {"id": "show", "env": {"MODE": "x"}}), "env_allow"),
        ("max_file_bytes = 3", ("write", {"path": "new", "content": "four"}), "limit of 3 bytes"),
        ("max_output_bytes = 100", ("shell", {"command": "seq 999"}), "left out by the node"),
        ("timeout_ms = 200", ("shell", {"command": "sleep 300"}), "timed out after 200ms"),
        ('secret_files = ["notes"]', READ, "may hold secrets"),
        ("sandbox = true", ("shell", {"command": "touch ../out"}), "Permission denied"),
        ("read = []", ("shell", {"command": "cat ../wire.jsonl"}), "Permission denied"),
        ('roots = ["ROOT"]', ("shell", {"command": "cat ../wire.jsonl"}), "Permission denied"),
        ('roots = ["/usr"]', READ, "not within `roots`"),
        ("operation = []", READ, "line 2: unknown key `operation`"),
    ],
)
def test_the_nodes_config_narrows_it(house, far, node, step, words):
    shell = f'[shell]\nsandbox = false\nread = ["{house.root}/wire.jsonl"]'
    far.configure(SHOW, shell, node.replace("ROOT", str(far.root)))
    assert words in json.dumps(far.once(step, approval="auto"))


def test_a_reply_that_names_another_call_is_refused(far):
    far.change("result", 'if "far notes" in str(result): result["ids"]["call_id"] = "other"')
    refused, listed = far.results(READ, ("list", {}))
    assert (
        refused == "The call's outcome is unknown: the node sent a reply that names another call."
    )
    assert (listed, far.counts()) == ("notes\n", (2, 2, 2, 2))


def test_a_version_mismatch_names_both_versions(house, far):
    far.change("result", 'result.update(protocol=99, version="9.9.9")')
    error, own = far.once(READ)["error"], house.json("status")["version"]
    assert error["code"] == "workspace_unavailable"
    assert (
        f"9.9.9 (node protocol 99), and this is version {own} (node protocol 2)" in error["message"]
    )
    assert far.counts() == (1, 1, 0, 1)


def test_a_cancel_names_its_call_and_kills_its_processes(house, far):
    client = house.connect()
    turn = client.start(client.session(SCRIPT, workspace="far", approval="auto"), script(LINGER))
    started = pids(far.root)
    client.call("turn.cancel", turn_id=turn)
    assert client.wait(turn)["status"] == "canceled"
    assert not any(map(is_alive, started))
    [call], [cancel] = far.wire("node.call"), far.wire("node.cancel")
    assert cancel["params"] == call["params"]["ids"]


def test_nothing_is_left_on_the_node_when_the_daemon_is_killed(house, builder):
    over_ssh(house, builder)
    client = house.connect()
    client.start(client.session(SCRIPT, workspace="build", approval="auto"), script(LINGER))
    started = pids(builder.disk)
    house.kill()
    eventually(lambda: not any(map(is_alive, started)))


def test_it_shares_nothing_with_the_same_path_on_this_machine(house, far):
    sandbox = {"workspace": "read"}
    house.install("acme", sandbox=sandbox)
    peek = ("acme_peek", {"python": f"open('{far.root}/notes').read()"})
    _, denied = far.results(("remember", {"text": "far away"}), peek)
    assert "Permission denied" in denied
    here = house.connect().results(script(("recall", {"query": "far"})), cwd=str(far.root))
    assert (here, "far away" in far.results(("recall", {"query": "far"}))[0]) == (
        ["Nothing matches."],
        True,
    )


def test_a_staged_task_runs_through_a_real_sshd(house, builder, narrow):
    over_ssh(house, builder, 'commands.test = ["sh", "check"]')
    (builder.disk / "check").write_text("grep -q 42 answer && echo passed")
    (builder.disk / "answer").write_text("41")
    test = {"calls": [["command", {"id": "test"}]]}
    edit = {"calls": [["edit", {"path": "answer", "old": "41", "new": "42"}]]}
    verdict = {"say": '{"approved": true, "notes": ""}'}
    narrow.tell("plan", [test, {"say": "Make it 42."}, edit, {"say": "It is 42."}, test, verdict])
    task = ["task", "-m", "narrow:lab:m", "-w", "build", "--approval", "auto", "Fix the test"]
    assert house.cli(*task).stdout == "It is 42.\n"

    results = [narrow.requests()[at]["messages"][-1]["content"][0]["content"] for at in (1, 5)]
    assert results == ["[exit status: 1]", "passed\n"]
    assert ((builder.disk / "answer").read_text(), list(builder.root.iterdir())) == ("42", [])
    assert len(builder.links) == 1


@pytest.mark.parametrize("fault", ["cut", "mute"])
def test_a_link_lost_in_mid_command_ends_it_and_comes_back(house, builder, fault):
    over_ssh(house, builder, "silence_ms = 2000" if fault == "mute" else "")
    client = house.connect()
    session = client.session(SCRIPT, workspace="build", approval="auto")
    client.subscribe(session)
    client.start(session, script(LINGER, ("list", {})))
    started = pids(builder.disk)
    getattr(builder, fault)()
    lost, listed = of_type(client.until("turn_finished"), "tool_finished")
    assert lost["content"].startswith("The call's outcome is unknown: the link was lost")
    assert (listed["content"], len(builder.links)) == ("pids\n", 2)
    eventually(lambda: not any(map(is_alive, started)))


def test_opening_uses_none_of_a_calls_time(house, far):
    via = json.dumps(["sh", "-c", 'sleep 1.6; exec "$@"', "sh"])
    house.configure(f'[workspaces.far]\nroot = "{far.root}"\nvia = {via}\ntimeout_ms = 1500')
    assert far.results(READ) == ["far notes"]


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("echo This account is closed.", "This account is closed."),
        ("while echo Wait; do sleep 0.1; done", "no node answered within 500ms"),
    ],
)
def test_a_via_that_starts_no_node_is_tried_once_and_quoted(house, far, command, words):
    via = json.dumps(["sh", "-c", f"echo >> {house.root}/tries; {command}"])
    house.configure(f'[workspaces.far]\nroot = "{far.root}"\nvia = {via}\nsilence_ms = 500')
    assert words in json.dumps(far.once([READ, READ])["error"])
    assert (house.root / "tries").read_text() == "\n"


def test_a_daemon_that_starts_on_the_node_leaves_its_commands_alone(house, far):
    wait = "touch began; until [ -e go ]; do sleep 0.01; done"
    command = f'echo kept > "$TMPDIR/f"; {wait}; cat "$TMPDIR/f"'
    client = house.connect()
    session = client.session(SCRIPT, workspace="far", approval="auto")
    turn = client.start(session, script(("shell", {"command": command})))
    eventually((far.root / "began").exists)
    for word in ("start", "stop"):
        house.cli(word, env={"TURNHOUSE_HOME": str(far.home)})
    far.results(READ)
    (far.root / "go").touch()
    assert client.wait(turn)["text"] == "kept\n"


def test_a_quiet_command_keeps_its_link(far):
    far.configure("silence_ms = 1000")
    assert far.results(("shell", {"command": "sleep 1.5; echo still"})) == ["still\n"]


def test_a_machine_that_refuses_the_key_fails_the_turn_with_what_ssh_said(house, builder):
    over_ssh(house, builder, key="host")
    error = house.cli("run", "-m", SCRIPT, "-w", "build", script(READ), code=1).stderr
    assert "workspace_unavailable: the workspace build cannot be opened" in error
    assert "Permission denied (publickey)" in error
    assert "failed: The call did not run" in error


def test_a_node_with_no_daemon_ends_with_its_input(house):
    assert house.cli("node", stdin=subprocess.DEVNULL).stdout == ""


def test_a_command_that_the_node_stops_still_has_its_git_hook_reported(house, far):
    git(far.root, "init -q")
    far.configure(node="timeout_ms = 3000")
    command = ("shell", {"command": "echo x > .git/hooks/pre-commit; sleep 300"})
    events = house.connect().watched(SCRIPT, script(command), workspace="far", approval="auto")
    assert "timed out" in events[-1]["text"]
    assert any("hooks/pre-commit" in notice for notice in notices(events))
