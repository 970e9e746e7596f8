"""Commands that outlast their calls, and the limits on every process tree."""

import signal
from urllib.request import urlopen

import pytest

from harness import SCRIPT, House, eventually, is_alive, script
from harness.node_house import NodeHouse
from harness.sandbox import USERS, Session

here_and_on_a_node = pytest.mark.parametrize("house", [House, NodeHouse], indirect=True)
SERVER = "python3 -u -m http.server 0 > log 2>&1"
GREEDY = "python3 -c 'import time; a = b\"x\" * (300 << 20); time.sleep(300)'"


def sleeper(session):
    """The pid of one that has left its process group."""
    session.start("setsid sleep 300 & echo $! > pid; wait")
    return int(session.run("until test -s pid; do sleep 0.01; done; cat pid; rm pid"))


@pytest.mark.parametrize(
    ("house", "user"),
    [*((House, user) for user in USERS), (NodeHouse, "as_is")],
    indirect=["house"],
)
def test_a_dev_server_answers_the_next_turn_and_the_browser_but_no_other_session(house, user):
    (house.work / "page").write_text("served")
    session = Session(house, user)
    process = session.start(SERVER)
    port = session.run("until grep -oP 'port \\K\\d+' log; do sleep 0.01; done").split()[-1]
    get = f"node -e 'fetch(\"http://localhost:{port}/page\").then(r => r.text()).then(console.log)'"
    assert session.run(get) == "served\n"
    with urlopen(f"http://127.0.0.1:{port}/page") as page:
        assert page.read() == b"served"
    assert "denied a connection" in Session(house).run(get)

    [listed] = house.json("session", "ps", session.id)["processes"]
    assert (listed["process_id"], listed["command"]) == (process, SERVER)
    house.cli("session", "kill", session.id, process)
    assert not is_alive(listed["pid"])
    assert "has ended" in session.call("process", id=process, action="output")["content"]
    assert "session ps" in house.cli("session", "kill", session.id, process, code=1).stderr


@here_and_on_a_node
def test_a_terminal_is_typed_to_and_interrupted(house):
    session = Session(house)
    process = session.start("test -t 0 && python3 -qi", tty=True)

    def type(text, until):
        if until not in session.call("process", id=process, action="input", text=text)["content"]:
            session.read_until(process, until)

    type("import time; print(6 * 7); time.sleep(300)\n", "42")
    type("\x03", "KeyboardInterrupt")
    assert "has ended" in session.call("process", id=process, action="stop")["content"]
    assert session.processes() == []


def test_typing_to_a_process_that_does_not_read_says_so(house):
    session = Session(house)
    typed = {"id": session.start("echo; sleep 300"), "action": "input", "text": "x" * 200_000}
    assert "not reading its input" in session.call("process", **typed)["content"]


def test_typing_needs_approval_but_reading_and_stopping_do_not(house):
    house.configure('[approval]\nallow = ["shell(cat)"]\n')
    session = Session(house, approval="ask")
    process = session.start("cat")
    assert (
        "needs approval" in session.call("process", id=process, action="input", text="a")["content"]
    )
    for action in ("output", "stop"):
        assert not session.call("process", id=process, action=action, wait_ms=0)["is_error"]


@here_and_on_a_node
@pytest.mark.parametrize("end", ["delete", "idle", "stop", "kill"])
def test_they_end_with_the_session_a_long_idle_time_or_the_daemon(house, end):
    house.configure("[shell]\nidle_ms = 3000\n" * (end == "idle"))
    session = Session(house)
    pid = sleeper(session)
    assert is_alive(pid)
    match end:
        case "delete":
            house.cli("session", "delete", session.id)
        case "stop":
            house.cli("stop")
        case "kill":
            house.kill(signal.SIGKILL)
    eventually(lambda: not is_alive(pid))


def test_they_are_bounded_in_number_and_output(house):
    session = Session(house)
    loud = session.start("head -c 200M /dev/zero | tr '\\0' x; touch done; sleep 300")
    eventually((house.work / "done").exists)
    assert len(session.call("process", id=loud, action="output")["content"]) < 66_000
    assert house.memory("VmHWM") < 150 << 20
    for _ in range(15):
        session.start("echo; sleep 300")
    assert "16" in session.run("sleep 300", background=True)
    assert len(session.processes()) == 16


@here_and_on_a_node
def test_a_canceled_command_gives_its_output_so_far(house):
    client = house.connect()
    session = client.session(SCRIPT, approval="auto")
    turn = client.start(session, script(("shell", {"command": "echo begun; touch a; sleep 300"})))
    eventually((house.work / "a").exists)
    client.call("turn.cancel", turn_id=turn)
    assert client.wait(turn)["status"] == "canceled"
    assert client.tool_results(session)[0]["content"].startswith("begun\n")


def test_a_timeout_that_the_user_has_set_cannot_be_raised(house):
    session = Session(house, limits={"tool_timeout_ms": 300})
    assert "timed out after 300ms" in session.run("sleep 300", timeout_ms=600_000)


@here_and_on_a_node
@pytest.mark.parametrize(
    ("setting", "command"),
    [
        ("memory_bytes = 200000000", f"setsid {GREEDY} & wait"),
        ("max_processes = 20", "for _ in $(seq 40); do setsid sleep 300 & done; wait"),
    ],
    ids=["memory", "processes"],
)
def test_passing_a_limit_ends_only_that_command(house, setting, command):
    house.configure(f"[shell]\n{setting}\n")
    session = Session(house)
    neighbour = sleeper(session)
    assert setting in session.run(command)
    assert is_alive(neighbour)


@pytest.mark.parametrize("user", ["as_is", "no_namespaces"])
def test_passing_a_limit_ends_only_that_sidecar(house, user):
    house.configure("[extensions.web]\nmax_processes = 5\n")
    house.install("web", script="fetcher.py")
    session = Session(house, user)
    forks = "for _ in 1 2 3 4 5 6 7 8; do sleep 300 & done; wait"
    error = session.call("web_fetch", url=house.nowhere, run=forks)["content"]
    assert "max_processes = 5, which can be raised under [extensions.web]" in error
    assert "watches its processes" in house.cli("doctor", code=None).stdout
