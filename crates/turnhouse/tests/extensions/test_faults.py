"""Each mode of the faulty sidecar. A turn on another sidecar is in flight throughout."""

import os
import signal
from pathlib import Path

import pytest

from harness import PROBE, PYTHON, SCRIPT, eventually, is_alive, rounds

MODEL = "faulty:p:m"
TEXT = "日本語 🥛"


@pytest.fixture
def start(house, probe):
    held = []

    def start(mode, config=""):
        house.configure(f"[daemon]\ngrace_ms = 300\n{config}")
        client = house.connect()
        held.append((client, client.hold(PROBE, rounds({"hold": True, "say": "unharmed"}))[1]))
        return house.connect(), house.install(
            "faulty", script="faulty.py", args=["faulty.py", mode]
        )

    yield start
    for client, turn in held:
        client.once(PROBE, rounds({"release": 1}), tools=[])
        assert client.wait(turn)["text"] == "unharmed"
        assert len(probe.starts()) == 1


def recovers(house, client, faulty):
    faulty.tell("cured")
    eventually(lambda: client.once(MODEL, "hi")["text"] == TEXT)


def test_silent(house, start):
    client, faulty = start("silent", "handshake_ms = 3000")
    error = client.once(MODEL, "hi")["error"]
    assert error["code"] == "sidecar_unavailable"
    assert "did not answer `initialize`" in error["message"]
    eventually(lambda: not is_alive(faulty.starts()[0]["pid"]))


def test_slow_to_start(house, start):
    client, faulty = start("slow_to_start")
    session = client.session(MODEL)
    client.subscribe(session)
    turn = client.start(session, "hi")
    assert client.until("notice")[-1]["message"] == "waiting for faulty to start"
    assert house.extension("faulty")["state"] == "starting"
    faulty.tell("go")
    assert client.wait(turn)["text"] == TEXT


@pytest.mark.parametrize(
    ("mode", "message", "detail"),
    [
        ("wrong_version", "speaks protocol version 9, but its manifest says 2", None),
        ("exits_early", "ended before it was ready: exit status: 7", "no licence file"),
    ],
)
def test_a_failed_start(house, start, mode, message, detail):
    client, faulty = start(mode)
    error = client.once(MODEL, "hi")["error"]
    assert (error["code"], error.get("detail")) == ("sidecar_unavailable", detail)
    assert message in error["message"]
    assert message in house.cli("doctor", code=1).stdout
    recovers(house, client, faulty)


def test_dies_in_mid_stream(house, start):
    client, faulty = start("dies_in_mid_stream")
    result = client.once(MODEL, "hi")
    assert (result["error"]["code"], result["text"]) == ("sidecar_crashed", "")
    for command in ("show", "logs"):
        shown = house.cli("ext", command, "faulty").stdout
        assert "exit status: 7" in shown
        assert "segfault in the tokenizer" in shown
    assert len(faulty.received("provider.")) == 1
    recovers(house, client, faulty)


def test_dies_in_a_tool_call(house, start):
    client, faulty = start("dies_in_a_tool_call")
    assert (
        "outcome is unknown"
        in client.tool("faulty_work", approval="auto", tools=["faulty_work"])["content"]
    )
    house.await_state("faulty", "running")
    assert (len(faulty.starts()), len(faulty.received("tool.call"))) == (2, 1)


def test_crash_loop(house, start):
    client, faulty = start("crash_loop")
    client.once(MODEL, "hi")
    eventually(lambda: len(faulty.starts()) >= 4)
    assert "exit status: 7" in house.await_state("faulty", "backoff")["error"]
    crashes = len(faulty.starts())
    faulty.tell("cured")
    # Nobody asks for it: it comes back by itself.
    eventually(lambda: len(faulty.starts()) > crashes)
    recovers(house, client, faulty)
    assert len(faulty.starts()) < 10


FLOODS = ["floods_stdout", "floods_stdout_without_a_newline", "floods_stderr", "floods_requests"]


@pytest.mark.parametrize("mode", FLOODS)
def test_a_flood(house, start, mode):
    client, faulty = start(mode)
    _, turn = client.hold(MODEL, "hi")
    before = house.memory()
    eventually(
        lambda: (faulty.data / "flooded").exists() and (faulty.data / "flooded").stat().st_size > 60
    )
    assert client.once(SCRIPT, "say meanwhile")["text"] == "meanwhile"
    faulty.tell("enough")
    assert client.wait(turn)["text"] == TEXT
    assert house.memory() - before < 8 << 20
    assert len(house.json("ext", "logs", "faulty")["log"]) <= 65536
    assert (house.home / "logs" / "daemon.log").stat().st_size < 10_000


def test_floods_requests_and_reads_nothing(house, start):
    client, _ = start("floods_requests_and_reads_nothing", "handshake_ms = 3000")
    assert client.once(MODEL, "hi")["error"]["code"] == "sidecar_crashed"
    assert "does not read the answers" in house.cli("ext", "logs", "faulty").stdout


@pytest.mark.parametrize(
    ("mode", "words"), [("oversized_frame", "limit of 33554432 bytes"), ("not_json", "not JSON")]
)
def test_a_broken_frame(house, start, mode, words):
    client, faulty = start(mode)
    error = client.once(MODEL, "hi")["error"]
    assert error["code"] == "sidecar_crashed"
    assert words in error["message"]
    recovers(house, client, faulty)


def test_stops_reading(house, start):
    client, faulty = start("stops_reading")
    house.await_state("faulty", "stopped")
    result = client.once(MODEL, "x" * 2_000_000, limits={"stream_idle_ms": 100})
    assert result["error"]["code"] == "timeout"
    faulty.tell("cured")
    eventually(lambda: not is_alive(faulty.starts()[0]["pid"]))
    assert client.once(MODEL, "hi")["text"] == TEXT


def test_ignores_cancel(house, start):
    client, faulty = start("ignores_cancel")
    _, turn = client.hold(MODEL, "hi")
    faulty.tell("cured")
    client.call("turn.cancel", turn_id=turn)
    assert client.wait(turn)["status"] == "canceled"
    eventually(lambda: not is_alive(faulty.starts()[0]["pid"]))
    assert client.once(MODEL, "hi")["text"] == TEXT


def family(faulty, start):
    """A sidecar's parent, the sidecar, and its child in a session of its own."""
    pid = faulty.starts()[start]["pid"]
    return [int(each) for each in (faulty.data / f"family-{pid}").read_text().split()]


def test_ignores_sigterm(house, start):
    client, faulty = start("ignores_sigterm")
    client.once(MODEL, "hi")
    house.cli("ext", "reload", "faulty")
    eventually(lambda: not any(map(is_alive, family(faulty, 0))))
    assert (faulty.data / "signals.jsonl").read_text() == '"TERM"\n'
    assert "SIGKILL" in eventually(lambda: house.cli("logs").stdout.partition("ended: ")[2])


@pytest.mark.parametrize("end", ["stop", "kill -9", "revoke", "idle"])
@pytest.mark.parametrize("flags", [True, ["--no-sandbox"]], ids=["sandboxed", "not sandboxed"])
def test_no_process_outlives_its_end_not_even_under_a_shell_wrapper(house, end, flags):
    idle = "idle_stop_ms = 500" if end == "idle" else ""
    house.configure(f"[daemon]\ngrace_ms = 100\n{idle}")
    wrapper = {"command": "sh", "args": ["-c", "python3 faulty.py ignores_sigterm; echo done"]}
    faulty = house.install("faulty", grant=flags, script="faulty.py", **wrapper)
    house.cli("run", "-m", MODEL, "hi")
    if end == "kill -9":
        house.kill()
    elif end != "idle":
        house.cli(*{"stop": ["stop"], "revoke": ["trust", "revoke", "faulty"]}[end])
        assert not any(map(is_alive, family(faulty, 0)))
    eventually(lambda: not any(map(is_alive, family(faulty, 0))))
    eventually(lambda: not Path(faulty.starts()[0]["env"]["TMPDIR"]).exists())


def test_a_sidecar_dies_with_its_warden(house):
    faulty = house.install(
        "faulty", script="faulty.py", args=["faulty.py", "silent"], command=PYTHON
    )
    house.cli("start")
    pid = eventually(faulty.starts)[0]["pid"]
    os.kill(int(Path(f"/proc/{pid}/stat").read_text().split()[3]), signal.SIGKILL)
    eventually(lambda: not is_alive(pid))


def test_log_lines_on_stdout_are_skipped_and_shown(house, start):
    client, faulty = start("noisy")
    assert [client.once(MODEL, "hi")["text"] for _ in range(2)] == [TEXT] * 2
    assert len(faulty.starts()) == 1
    assert "skipped on stdout: \\u{1b}[32mready" in house.cli("ext", "logs", "faulty").stdout
    assert house.json("ext", "show", "faulty")["stray_output"]


def test_a_character_split_across_writes_arrives_whole(start):
    client, _ = start("byte_by_byte")
    client.hold(MODEL, "hi")
    events = client.until("turn_finished")
    assert events[-1]["text"] == TEXT
    assert "\ufffd" not in str(events)


def test_big_tool_results_pass_or_fail_promptly_and_the_session_can_be_replayed(house, start):
    client, _ = start("none")
    session = client.session(
        SCRIPT, approval="auto", tools=["faulty_work"], limits={"max_tool_output_bytes": 30 << 20}
    )
    for size in (100_000, 20_000_000, 32 << 20):
        prompt = f'tool faulty_work {{"bytes": {size}}} ;; say next'
        assert client.run(session, prompt)["text"] == "next"
    small, large, too_large = (result["content"] for result in client.tool_results(session))
    assert (len(small), len(large)) == (100_000, 20_000_000)
    assert "larger than the limit" in too_large
    assert house.events("session", "export", session)[-1]["type"] == "turn_finished"
