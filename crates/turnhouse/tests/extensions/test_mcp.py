"""MCP servers: the reference ones, the official SDK over HTTP, and one with bad habits."""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from harness import PROBE, PYTHON, SCRIPT, eventually, is_alive, of_type, rounds, script
from harness.house import TESTS, Installed
from harness.mcp import NODE_BIN, VENV_BIN, entry
from harness.screen import Screen

AWKWARD = TESTS / "sidecars/mcp_awkward.py"


def awkward(*args, name="odd", sandbox=None, **keys):
    sandbox = {"read": [AWKWARD]} | (sandbox or {})
    return entry(name, command=PYTHON, args=[AWKWARD, *args], sandbox=sandbox, **keys)


def grant(house, name, config=None, **options):
    """Gives what the user was shown."""
    if config:
        house.configure(config)
    shown = house.cli("trust", "grant", name, "--yes", **options).stderr
    assert "warning" not in shown
    return shown


def tools_of(house, name):
    return [tool["name"] for tool in house.json("tools")["tools"] if tool.get("extension") == name]


def test_the_filesystem_server_has_only_what_its_sandbox_gives(house):
    secret = house.root / "elsewhere/secret"
    secret.parent.mkdir()
    secret.write_text("hidden")
    command, args = NODE_BIN / "mcp-server-filesystem", ["${workspace}", secret.parent]
    house.configure(entry("fs", command=command, args=args, sandbox={"workspace": "write"}))
    assert house.extension("fs")["state"] == "untrusted"
    assert house.audit("spawn") == []
    assert "write each session's folder" in grant(house, "fs")

    client, note = house.connect(), str(house.work / "é.txt")
    write = ("fs_write_file", {"path": note, "content": "日本"})
    assert client.tool(*write)["is_error"]
    assert not os.path.exists(note)
    reads = [("fs_read_text_file", {"path": str(path)}) for path in (note, secret)]
    _, read, refused = client.results(script(write, *reads), tools=[write[0], reads[0][0]])
    assert read == "日本"
    assert "EACCES" in refused
    decisions = [(each["name"], each["decision"]) for each in house.audit("tool")]
    assert decisions[:2] == [("fs_write_file", "deny"), ("fs_write_file", "allow")]


def test_the_git_server_works_in_the_sessions_repository(house):
    subprocess.run(["git", "init", "-q", house.work], check=True)
    (house.work / "new.txt").write_text("")
    command, sandbox = VENV_BIN / "mcp-server-git", {"workspace": "read"}
    grant(house, "git", entry("git", command=command, sandbox=sandbox))
    call = ("git_git_status", {"repo_path": str(house.work)})
    assert "new.txt" in house.connect().results(script(call), tools=[call[0]], approval="ask")[0]


def test_the_everything_server_gives_images_progress_and_structured_results(house):
    grant(house, "all", entry("all", command=NODE_BIN / "mcp-server-everything", args=["stdio"]))
    client = house.connect()
    image = client.tool("all_get-tiny-image")["content"]
    assert of_type(image, "image")[0]["source"]["media_type"] == "image/png"
    weather = client.tool("all_get-structured-content", {"location": "Chicago"})["content"]
    assert "temperature" in json.loads(weather)
    assert "[resource_link: demo://" in client.tool("all_get-resource-links")["content"]
    assert client.tool("all_get-sum", {"a": "one"})["is_error"]

    slow = ("all_trigger-long-running-operation", {"duration": 0.1, "steps": 2})
    events = client.watched(SCRIPT, script(slow))
    assert [event["message"] for event in of_type(events, "tool_progress")] == ["1/2", "2/2"]


@pytest.fixture(scope="module")
def official():
    command = [sys.executable, TESTS / "sidecars/mcp_http.py"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        server.origin = f"http://127.0.0.1:{int(server.stdout.readline())}"
        yield server
        server.kill()


@pytest.mark.parametrize(("path", "revision"), [("mcp", "2025-11-25"), ("new", "2026-07-28")])
def test_a_server_over_http_in_either_revision(house, official, path, revision):
    headers = {"Authorization": "Bearer ${WEB_TOKEN}"}
    config = entry("web", url=f"{official.origin}/{path}", headers=headers)
    house.cli("start")
    shown = grant(house, "web", config, env={"WEB_TOKEN": "open-sesame"})
    assert "$WEB_TOKEN" in shown and "sesame" not in shown

    client = house.connect()
    assert client.results(script(("web_grow", {"name": path}))) == [revision]
    if path == "new":
        eventually(lambda: "web_new" in tools_of(house, "web"))
    session = client.session(SCRIPT, approval="auto")
    client.subscribe(session)
    turn = client.start(session, script(("web_hold", {})))
    assert client.until("tool_progress")[-1]["message"] == "1/2 halfway"
    client.call("turn.cancel", turn_id=turn)
    assert official.stdout.readline() == "stopped\n"
    assert client.wait(turn)["status"] == "canceled"


@pytest.fixture(params=["mcp", "new"])
def web(house, official, request):
    headers = {"Authorization": "Bearer open-sesame"}
    grant(house, "web", entry("web", url=f"{official.origin}/{request.param}", headers=headers))


def test_resources_are_tools_and_prompts_are_commands(house, web):
    calls = ("web_list_resources", {}), ("web_read_resource", {"uri": "menu://friday"})
    listed, read = house.connect().results(script(*calls))
    assert "menu://{day}" in listed and "soup on friday" in read
    assert house.cli("run", "-m", SCRIPT, "/order pea soup").stdout == "One pea soup, please.\n"
    assert "DISH" in house.cli("run", "-m", SCRIPT, "/web:order", code=2).stderr


def test_a_servers_question_goes_to_the_user_even_in_auto_mode(house, web):
    book, client = script(("web_book", {})), house.connect()
    assert "booked" not in client.results(book)[0]
    session = client.session(SCRIPT, approval="auto")
    client.subscribe(session, approver=True)
    turn = client.start(session, book)
    request = client.until("approval_requested")[-1]
    assert request["question"]["message"] == "How many?"
    answer = {"approval_id": request["approval_id"], "decision": "allow", "content": {"size": 4}}
    client.call("approval.answer", **answer)
    assert client.wait(turn)["text"] == "booked for 4"

    screen = Screen.chat(house, "-m", SCRIPT, "--approval", "auto")
    assert "web_book asks" in screen.type(book + "\r", "Answer it?")
    screen.type("y\r", "Size")
    screen.type("many\r", "does not fit")
    screen.say("2", "booked for 2")
    screen.leave()


def test_an_http_server_that_cannot_be_used_says_why_and_quotes_no_key(house, official):
    good = {"Authorization": "Bearer open-sesame"}
    for keys, why in [
        ({"url": f"{official.origin}/mcp"}, "give it a token in `headers`"),
        ({"url": f"{official.origin}/moved", "headers": good}, "307"),
        ({"url": f"{house.nowhere}/?key=open-sesame"}, "Connection refused"),
        ({"url": house.nowhere, "headers": {"X": "open-sesame\r\nY: 1"}}, "the header X"),
        ({"url": house.nowhere, "headers": {"X": "${UNSET}"}}, "needs the variable UNSET"),
    ]:
        house.configure(entry("web", **keys))
        warning = house.cli("trust", "grant", "web", "--yes").stderr.partition("warning")[2]
        assert why in warning
        assert "sesame" not in warning + house.cli("ext", "logs", "web").stdout


def test_every_page_is_read_once_and_one_odd_tool_costs_no_other(house):
    grant(house, "odd", awkward())
    names = "echo grow hold die refuse mixed env a_name__with_more either untyped bare tree"
    assert tools_of(house, "odd") == [f"odd_{name}" for name in [*names.split(), "bad_output"]]
    assert "it needs a name" in house.cli("ext", "logs", "odd").stdout

    calls = [("odd_either", {}), ("odd_either", {"b": 1}), ("odd_a_name__with_more", {})]
    results = house.connect().results(script(*calls, ("odd_refuse", {}), ("odd_mixed", {})))
    assert "input is invalid" in results[0]
    assert results[1:4] == ["either", "a name: with more", "The tool failed: not today"]
    assert results[4].splitlines()[:2] == ["inside", "[audio: audio/wav, which cannot be shown]"]


def test_a_reply_after_stray_text_or_with_half_a_character_still_arrives(house):
    grant(house, "odd", awkward())
    assert house.connect().results(script(("odd_bare", {}))) == ["\\ud83d 😀 \ufffd"]
    assert "on stdout: working..." in house.cli("ext", "logs", "odd").stdout


def test_each_command_supplies_its_own_variable(house):
    house.cli("start")
    grant(house, "odd", awkward(env={"TOKEN": "${GIVEN}"}), env={"GIVEN": "first"})
    house.cli("restart")
    assert "needs the variable GIVEN" in house.extension("odd")["error"]
    for value in ("second", "third"):
        call = ("run", "-m", SCRIPT, "--approval", "auto", "tool odd_env {}")
        assert json.loads(house.cli(*call, env={"GIVEN": value}).stdout)["env"]["TOKEN"] == value


def test_a_reload_gives_a_variable_to_clients_that_bring_none(house):
    def token():
        return json.loads(house.connect().results("tool odd_env {}")[0])["env"]["TOKEN"]

    grant(house, "odd", awkward(env={"TOKEN": "${GIVEN}"}), env={"GIVEN": "first"})
    house.cli("stop")
    house.connect().call("daemon.reload", env={"GIVEN": "supplied"})
    assert token() == "supplied"
    house.cli("restart", env={"GIVEN": "the daemon's"})
    house.cli("ext", "reload", "odd", env={"GIVEN": "rotated"})
    assert token() == "rotated"


def test_a_tool_that_a_call_adds_is_there_in_the_next_round(house):
    grant(house, "odd", awkward())
    before = tools_of(house, "odd")
    results = house.connect().results(script(("odd_grow", {}), ("odd_grown", {})))
    assert results == ["grow", "grown"]
    assert tools_of(house, "odd") == [*before, "odd_grown"]


@pytest.mark.parametrize("habit", ["exits", "ignores"])
def test_an_older_server_is_never_sent_the_probe_that_it_cannot_take(house, habit):
    grant(house, "odd", awkward(habit))
    methods = [message["method"] for message in Installed(house, "odd").received()]
    assert methods == ["initialize", "notifications/initialized", *["tools/list"] * 3]


def test_instructions_are_sent_with_the_servers_tools_and_a_call_is_taken_up_again(house, probe):
    grant(house, "odd", awkward())
    client = house.connect()
    for tools in (["odd_echo", "odd_tree"], ["read"]):
        client.once(PROBE, rounds({}), tools=tools)
    prompts = [call["params"]["system_prompt"] for call in probe.received("provider.")]
    assert [prompt.count("Count in dozens.") for prompt in prompts] == [1, 0]
    assert client.results(script(("odd_tree", {}))) == ["tree"]


def test_only_the_chosen_tools_can_be_called_even_after_the_list_changes(house):
    grant(house, "odd", awkward(tools=["grow", "grown", "die", "typo"], exclude_tools=["die"]))
    assert tools_of(house, "odd") == ["odd_grow"]
    house.connect().results(script(("odd_grow", {}), ("odd_die", {}), ("odd:echo", {})))
    assert tools_of(house, "odd") == ["odd_grow", "odd_grown"]
    assert len(Installed(house, "odd").received("tools/call")) == 1
    assert '"typo", which the server does not have' in house.cli("ext", "logs", "odd").stdout


def test_a_cancel_reaches_the_server_and_a_crash_is_an_unknown_outcome(house):
    grant(house, "odd", awkward())
    client, server = house.connect(), Installed(house, "odd")
    session = client.session(SCRIPT, approval="auto")
    client.subscribe(session)
    turn = client.start(session, script(("odd_hold", {})))
    client.until("tool_progress")
    client.call("turn.cancel", turn_id=turn)
    [notice] = eventually(lambda: server.received("notifications/cancelled"))
    assert notice["params"]["requestId"] == server.received("tools/call")[0]["id"]

    died, after = client.results(script(("odd_die", {}), ("odd_echo", {})))
    assert "outcome is unknown" in died
    assert after == "echo"
    assert [call["params"]["name"] for call in server.received("tools/call")].count("die") == 1
    assert "exit status: 7" in house.cli("ext", "logs", "odd").stdout


def test_a_server_that_does_not_start_says_why_and_blocks_no_other(house):
    env = {"TOKEN": "hunter-two", "DB": "postgres://me:hunter-three@host/db"}
    broken = awkward(
        "crash", "--api-key", "hunter-one", "http://a?token=hunter-four", name="bad", env=env
    )
    silent = awkward("silent", name="mute", start_timeout_ms=300)
    house.configure(broken + silent + entry("gone", command="no-such-program") + awkward())
    for name, why in [("bad", "no good: [key]"), ("mute", "within 300ms"), ("gone", "PATH")]:
        shown = house.cli("trust", "grant", name, "--yes").stderr
        assert why in shown and "hunter" not in shown
    grant(house, "odd")
    assert house.connect().results(script(("odd_echo", {}))) == ["echo"]


def test_a_server_has_only_the_variables_that_its_entry_names(house):
    env = {"TOKEN": "${GIVEN}", "MODE": "${UNSET:-plain}"}
    config = awkward("$(id) ~ ${workspace}", "~/x", env=env, sandbox={"workspace": "read"})
    grant(house, "odd", config, env={"GIVEN": "${MODE}", "OTHER_KEY": "kept back"})
    facts = json.loads(house.connect().results(script(("odd_env", {})))[0])
    assert facts["args"] == [f"$(id) ~ {house.work}", f"{house.root}/user/x"]
    assert facts["cwd"] == str(house.work)
    assert (facts["env"]["TOKEN"], facts["env"]["MODE"]) == ("${MODE}", "plain")
    assert not {"GIVEN", "OTHER_KEY", "TURNHOUSE_HOME"} & set(facts["env"])


def test_the_grant_pins_the_entry_but_not_the_order_of_the_config(house):
    other = entry("other", command="true", env={"A": "1", "B": "2"})
    grant(house, "odd", awkward(env={"A": "1", "B": "2"}) + other)
    pid = house.extension("odd")["pid"]
    house.configure(other + awkward(env={"B": "2", "A": "1"}))
    assert house.extension("odd")["pid"] == pid

    house.configure(awkward(env={"A": "1", "B": "3"}))
    assert "[mcp.odd] changed after its grant" in house.extension("odd")["error"]
    assert tools_of(house, "odd") == []
    assert house.audit("spawn")[-1]["decision"] == "deny"
    eventually(lambda: not is_alive(pid))
    assert "--unpinned" in house.cli("trust", "grant", "odd", "-y", "--unpinned", code=2).stderr

    house.configure(other)
    # Stored grants hold this, so it must never change.
    digest = house.json("trust", "grant", "other", "--yes")["grant"]["digest"]
    assert digest == "sha256:f8bd6799f83fb0252c20a6e64e9a869a458d8d5f72b748fa47967ed99bee8018"


def test_a_name_that_is_taken_is_invalid(house, probe):
    house.configure(awkward(name="acme") + awkward(name="script") + awkward())
    servers = [each for each in house.json("ext", "list")["extensions"] if each.get("mcp")]
    assert [each["state"] for each in servers] == ["invalid", "untrusted", "invalid"]
    assert "acme_peek" in tools_of(house, "acme")
    house.write_extension(house.root / "odd")
    assert "same name" in house.cli("ext", "install", house.root / "odd", "-y", code=1).stderr


@pytest.mark.parametrize(
    ("keys", "why"),
    [
        ({}, "either `command` or `url`"),
        ({"command": "npx -y thing"}, "its arguments go in `args`"),
        ({"url": "localhost:1"}, "must start with http"),
        ({"command": "x", "headers": {"A": "b"}}, "`headers` is only for"),
        ({"command": "x", "args": ["${workspace}"]}, "needs `sandbox.workspace`"),
        ({"url": "http://a", "headers": "Key: sk-secret"}, "invalid type: a string, expected"),
        ({"comand": "x"}, "`command`"),
    ],
)
def test_a_bad_entry_is_refused_with_its_line(house, keys, why):
    house.configure("\n" + entry("bad", **keys))
    error = house.cli("trust", "grant", "bad", "--yes", code=1).stderr
    assert why in error and re.search("line [234]:", error)


def npx(folder):
    package = folder / "package"
    package.mkdir()
    (package / "server").write_text(f"#!{PYTHON}\n{AWKWARD.read_text()}")
    (package / "package.json").write_text('{"name": "odd", "version": "1.0.0", "bin": "server"}')
    with tarfile.open(folder / "odd.tgz", "w:gz") as archive:
        archive.add(package, "package")
    return {"command": "npx", "args": ["-y", "--offline", f"file:{folder}/odd.tgz"]}


def uvx(folder):
    with zipfile.ZipFile(folder / "odd-1-py3-none-any.whl", "w") as wheel:
        wheel.write(AWKWARD, "odd.py")
        for name, text in {
            "METADATA": "Metadata-Version: 2.1\nName: odd\nVersion: 1\n",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "entry_points.txt": "[console_scripts]\nodd = odd:main\n",
            "RECORD": "",
        }.items():
            wheel.writestr(f"odd-1.dist-info/{name}", text)
    return {"command": VENV_BIN / "uvx", "args": ["--offline", "--find-links", folder, "odd"]}


@pytest.mark.parametrize("launcher", [npx, uvx])
def test_a_launcher_installs_and_runs_in_the_sandbox_and_the_grant_says_so(house, launcher):
    packages = house.root / "packages"
    packages.mkdir()
    sandbox = {"read": [packages]} | ({"network": False} if launcher is uvx else {})
    shown = grant(house, "odd", entry("odd", sandbox=sandbox, **launcher(packages)))
    assert f"NOT PINNED: `{launcher.__name__}` fetches code" in shown
    assert ("use the network" in shown) == (launcher is npx)
    shutil.rmtree(packages)
    assert house.connect().results(script(("odd_echo", {}))) == ["echo"]
    assert house.extension("odd")["sandboxed"]
    assert not (house.root / "user").exists()


def test_sessions_and_their_children_share_one_server_which_stops_when_idle(house):
    grant(house, "odd", awkward())
    client = house.connect()
    child = ("agent", {"prompt": script(("odd_echo", {}))})
    prompt = script([child, ("odd_echo", {})])

    def run(count):
        for _ in range(count):
            session = client.session(SCRIPT, approval="auto", tools=["agent", "odd_echo"])
            assert client.run(session, prompt)["text"].count("echo") == 2
            client.call("session.delete", session_id=session)

    def descriptors():
        return len(os.listdir(f"/proc/{daemon}/fd"))

    daemon = house.pid()
    run(20)
    memory, open_files, pid = house.memory("RssAnon"), descriptors(), house.extension("odd")["pid"]
    run(180)
    assert len(Installed(house, "odd").received("initialize")) == 1
    eventually(lambda: descriptors() <= open_files)
    assert house.memory("RssAnon") < memory + (12 << 20)

    tasks = Path(f"/proc/{pid}/task").glob("*/children")
    [server] = [int(each) for task in tasks for each in task.read_text().split()]
    house.configure("[daemon]\nidle_stop_ms = 100\n" + awkward())
    house.cli("ext", "reload", "odd")
    house.await_state("odd", "stopped")
    eventually(lambda: not is_alive(pid) and not is_alive(server))
    assert "odd_echo" in tools_of(house, "odd")
