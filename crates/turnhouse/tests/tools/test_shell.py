"""`shell`, `command` and configured workspaces."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from harness import BUILT_IN, FILE_TOOLS, PYTHON, SCRIPT, RpcError, eventually, is_alive, script

HINT = "under [shell] in config.toml"
IDENTITY = "[user]\nname = Test\nemail = test@example.com\n"


@pytest.fixture
def shell(house):
    def shell(command, input=None, **params):
        call = ("shell", {"command": command} | (input or {}))
        return house.connect().results(script(call), **params)[0]

    return shell


def test_output_keeps_its_order_and_a_failure_says_its_status(house, shell):
    assert shell("echo 1; echo 2 >&2; echo 3; pwd") == f"1\n2\n3\n{house.work}\n"
    assert shell("true") == "[no output]"
    result = house.connect().tool("shell", {"command": "printf no; exit 3"}, approval="auto")
    assert (result["content"], result["is_error"]) == ("no\n[exit status: 3]", True)


def test_it_writes_only_in_the_workspace_and_its_temporary_folder(house, shell):
    (house.root / "private").write_text("private")
    assert (
        shell('echo a > a && chmod +x a && echo b > "$TMPDIR/b" && cat a "$TMPDIR/b"') == "a\nb\n"
    )
    for command in (
        "touch ../new",
        "cat ../private",
        "chmod 777 ../private",
        f"cat {house.home}/trust.json",
    ):
        assert HINT in shell(command)
    assert not (house.root / "new").exists()
    assert "overlaps Turnhouse's own" in shell("true", cwd=str(house.root))


def test_the_hint_comes_when_it_is_due(house, shell):
    assert shell("echo Permission denied is handled") == "Permission denied is handled\n"
    assert shell("mkdir d && touch d/a && cp -a d e && tar cf t d && tar xf t") == "[no output]"
    assert f"denied writing {house.root}/new" in shell("touch ../new 2>&1 | tail")
    subprocess.run(["git", "init", "-q"], cwd=house.work, check=True)
    at_home = {"cwd": str(house.work / "d"), "env": {"HOME": str(house.work), "PATH": "/usr/bin"}}
    assert "hides this folder's repository" in shell("git status", **at_home)


def test_the_shell_settings_allow_what_the_denial_names(house, shell):
    (house.root / "in").write_text("in\n")
    (house.root / "out").mkdir()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        connect = f"echo > /dev/tcp/127.0.0.1/{listener.getsockname()[1]}"
        assert "denied a connection to 127.0.0.1" in shell(connect)
        house.cli("stop")
        house.configure(
            f'[shell]\nread = ["{house.root}/in"]\nwrite = ["{house.root}/out"]\nnetwork = true\n'
        )
        assert shell(f"cat ../in && touch ../out/a && {connect}") == "in\n"
    reach = (
        f"import socket; socket.socket(socket.AF_UNIX).connect('{house.json('status')['socket']}')"
    )
    assert "PermissionError" in shell(f'python3 -c "{reach}"')


def test_where_it_cannot_be_sandboxed_it_runs_only_if_the_user_says_so(house, shell):
    house.env["TURNHOUSE_LANDLOCK_ABI"] = "0"
    assert "`sandbox = false`" in shell("touch a")
    house.cli("stop")
    house.configure("[shell]\nsandbox = false\n")
    assert shell("ls; echo ran") == "ran\n"


def test_a_command_has_its_clients_environment_without_the_keys(house, openai_mock):
    house.configure(
        openai_mock.config().replace("LAB_KEY", "LAB") + '[shell]\nenv = ["NPM_TOKEN", "LAB"]\n'
    )
    keys = {"LAB": "sk-1", "COPY": "sk-1", "OPENAI_API_KEY": "sk-2", "GH_TOKEN": "sk-3"}
    for name in ("alice", "bob"):
        program = house.root / name / "bin" / "greet"
        program.parent.mkdir(parents=True)
        program.write_text(f"#!/bin/sh\necho I am {name}\n")
        program.chmod(0o755)
        env = keys | {
            "PATH": f"{program.parent}:/usr/bin:/bin",
            "MODE": name,
            "NPM_TOKEN": "wanted",
        }
        prompt = script(("shell", {"command": "greet; env"}))
        lines = house.cli("run", "-m", SCRIPT, "--approval", "auto", prompt, env=env).stdout
        assert {f"I am {name}", f"MODE={name}", "NPM_TOKEN=wanted"} <= set(lines.splitlines())
        assert "sk-" not in lines


def test_a_link_that_a_command_plants_on_the_path_gives_the_next_one_nothing(house, shell):
    (house.root / "private").mkdir()
    env = {"PATH": f"{house.work}/venv/bin:/usr/bin:/bin"}
    shell("mkdir -p venv/bin && ln -s ../../private venv/lib", env=env)
    assert HINT in shell("ls ../private", env=env)


@pytest.mark.parametrize("start", ["sleep 300 &", "setsid sleep 300 &"])
def test_it_ends_when_the_shell_does_and_what_is_left_is_killed(shell, start):
    assert not is_alive(int(shell(f"{start} echo $!")))


def test_nothing_waits_for_a_person(house, shell):
    (house.root / "user").mkdir()
    (house.root / "user/.gitconfig").write_text(IDENTITY + "[core]\neditor = vi\n")
    assert "empty commit message" in shell("git init -q && touch a && git add a && git commit")
    assert shell("cat") == "[no output]"
    assert "/dev/tty" in shell("read line < /dev/tty")


def test_a_timeout_gives_the_output_so_far_and_kills_the_command(shell):
    output = shell("echo $$; trap '' TERM; sleep 300", {"timeout_ms": 1500})
    assert output.endswith("[The call timed out after 1.5s, and was stopped.]")
    assert not is_alive(int(output.split()[0]))


def test_a_cancel_kills_the_command_before_the_ending_and_admits_no_later_call(house):
    client = house.connect()
    command = "trap '' TERM; setsid sleep 300 & echo $$ $! > p && mv p pids; sleep 300"
    session = client.session(SCRIPT, approval="auto")
    turn = client.start(
        session,
        script([("shell", {"command": command}), ("write", {"path": "late", "content": ""})]),
    )
    eventually((house.work / "pids").exists)
    client.call("turn.cancel", turn_id=turn)
    assert client.wait(turn)["status"] == "canceled"
    assert not any(is_alive(int(pid)) for pid in (house.work / "pids").read_text().split())
    assert [record["name"] for record in house.audit("tool")] == ["shell"]
    assert ["did not run" in result["content"] for result in client.tool_results(session)] == [
        False,
        True,
    ]


def test_long_output_keeps_its_head_and_tail_and_read_pages_the_rest(house):
    client = house.connect()
    session = client.session(SCRIPT, approval="auto", limits={"max_tool_output_bytes": 1000})
    shown = client.run(session, script(("shell", {"command": "seq -f '%g 日' 9000"})))["text"]
    assert (shown[:4], shown[-7:], len(shown.encode()) < 1300) == ("1 日\n", "9000 日\n", True)
    path = re.search(r"bytes are left out.* in (\S+)\]", shown)[1]
    page = script(("read", {"path": path, "offset": 4500, "limit": 1}))
    assert client.run(session, page)["text"].startswith("4500 日\n")
    assert "outside the workspace" in client.once(SCRIPT, page)["text"]
    client.call("session.delete", session_id=session)
    assert not Path(path).exists()


@pytest.mark.parametrize(
    "command", ["yes", "head -c 1G /dev/zero | tr '\\0' x", "head -c 50M /dev/urandom"]
)
def test_noisy_output_is_bounded_as_it_is_read(house, command):
    # A debug build on a busy machine is slow to pass megabytes on.
    house.configure("[daemon]\ngrace_ms = 30000\n")
    client = house.connect()
    session = client.session(
        SCRIPT, approval="auto", limits={"tool_timeout_ms": 1500 if command == "yes" else 100_000}
    )
    client.subscribe(session)
    client.start(session, script(("shell", {"command": command}), "say done"))
    events = client.until("tool_finished")
    assert len(events[-1]["content"].encode()) < 66_000
    assert "bytes of output in all" in events[-1]["content"]
    assert sum(event["type"] == "tool_progress" for event in events) < 100
    assert house.memory("VmHWM") < 150 << 20
    assert sum(path.stat().st_size for path in house.home.glob("spill/*/*")) < 16 << 20


@pytest.fixture
def real_toolchains(house):
    """The test's own toolchains, with a git config as people have it."""
    home = Path(os.environ["HOME"])
    (house.root / "user").mkdir()
    (house.root / "user/.gitconfig").write_text(
        "[include]\n  path = ~/.identity\n[core]\n  excludesFile = ~/.ignored\n"
    )
    (house.root / "user/.identity").write_text(IDENTITY)
    (house.root / "user/.ignored").write_text("*.log\n")
    (house.root / "user/.npmrc").write_text("fund=false\n")
    return {
        "PATH": f"{Path(sys.executable).parent}:{Path(PYTHON).parent}:{os.environ['PATH']}",
        "HOME": str(house.root / "user"),
        "CARGO_HOME": os.environ.get("CARGO_HOME", str(home / ".cargo")),
        "RUSTUP_HOME": os.environ.get("RUSTUP_HOME", str(home / ".rustup")),
    }


def test_cargo_test_works_with_a_dependency_from_the_cache(house, shell, real_toolchains):
    (house.work / "src").mkdir()
    (house.work / "Cargo.toml").write_text(
        '[package]\nname = "a"\nedition = "2021"\n[dependencies]\nhex = "0.4"\n'
    )
    (house.work / "src/lib.rs").write_text(
        '#[test]\nfn a() { assert_eq!(hex::encode("a"), "61") }\n'
    )
    output = shell("cargo test --offline", env=real_toolchains)
    assert "test result: ok. 1 passed" in output
    assert HINT not in output


def test_npm_test_works(house, shell, real_toolchains):
    (house.work / "package.json").write_text(
        '{"scripts": {"test": "node --test --test-reporter tap"}}'
    )
    (house.work / "a.test.js").write_text("require('node:test')('a', () => {});")
    output = shell("npm test", env=real_toolchains)
    assert "# pass 1" in output
    assert HINT not in output


def test_a_turn_clones_finds_a_failing_test_edits_and_reruns_it_green(house, real_toolchains):
    origin = house.root / "origin"
    origin.mkdir()
    (origin / "calc.py").write_text("def add(a, b):\n    return a - b\n")
    (origin / "test_calc.py").write_text(
        "from calc import add\n\ndef test_add():\n    assert add(2, 2) == 4\n"
    )
    subprocess.run(
        "git init -q && git add . && git commit -qm First",
        shell=True,
        cwd=origin,
        env=real_toolchains,
        check=True,
    )
    house.configure(f'[shell]\nread = ["{origin}"]\n')
    test = ("shell", {"command": "cd repo && python -B -m pytest -q"})
    prompt = script(
        ("shell", {"command": f"git clone -q {origin} repo"}),
        test,
        ("search", {"pattern": "def add", "glob": "*.py"}),
        ("edit", {"path": "repo/calc.py", "old": "a - b", "new": "a + b"}),
        test,
        (
            "shell",
            {
                "command": "cd repo && touch a.log && git commit -qam Fix && git status -s"
                " && git log --format=%an:%s"
            },
        ),
    )
    cloned, red, found, _, green, committed = house.connect().results(prompt, env=real_toolchains)
    assert (cloned, found) == ("[no output]", "repo/calc.py:1:def add(a, b):\n")
    assert "1 failed" in red
    assert "1 passed" in green
    assert committed == "Test:Fix\nTest:First\n"


@pytest.fixture
def build(house):
    (house.root / "app").mkdir()
    house.configure(f"""
        [workspaces.build]
        root = "{house.root}/app"
        operations = ["read", "write", "command"]
        env_allow = ["MODE", "LEVEL"]
        commands.show = ["sh", "-c", 'echo "$0" $MODE $LEVEL $OTHER; pwd', "a; b"]
        commands.slow = ["sleep", "300"]
        commands.loud = ["seq", "999"]
        max_file_bytes = 10
        max_output_bytes = 200
        timeout_ms = 2000
    """)
    client = house.connect()
    return lambda *step, **params: client.results(script(step), workspace="build", **params)[0]


def test_a_workspace_offers_its_operations_and_runs_its_commands(house, build):
    others = [name for name in BUILT_IN if name not in [*FILE_TOOLS, "shell", "process"]]
    offered = house.cli("run", "-m", SCRIPT, "-w", "build", "tools").stdout
    assert offered == ",".join(["read", "write", "command", *others]) + "\n"
    assert "no tool named shell" in build("shell", {"command": "true"})
    shown = build(
        "command", {"id": "show", "env": {"MODE": "$(x)"}}, env={"LEVEL": "3", "OTHER": "no"}
    )
    assert shown == f"a; b $(x) 3\n{house.root}/app\n"
    assert "env_allow" in build("command", {"id": "show", "env": {"LD_PRELOAD": "x"}})
    assert "input is invalid" in build("command", {"id": "rm"})


def test_a_workspace_has_its_byte_and_time_limits(build):
    assert "limit of 10 bytes" in build("write", {"path": "a", "content": "x" * 11})
    assert "bytes are left out" in build("command", {"id": "loud"})
    assert "timed out after 2s" in build("command", {"id": "slow"})


def test_a_workspace_that_is_unknown_or_gone_is_refused(house, build):
    client = house.connect()
    with pytest.raises(RpcError, match="the nearest is build"):
        client.session(SCRIPT, workspace="biuld")
    session = client.session(SCRIPT, workspace="build")
    house.cli("stop")
    house.configure("")
    assert house.connect().run(session, "tools")["error"]["code"] == "workspace_unavailable"
