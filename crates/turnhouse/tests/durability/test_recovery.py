"""A crash, a stop and a full disk lose nothing that was acknowledged."""

import os
import signal
import sqlite3
import subprocess
from pathlib import Path
from unittest.mock import ANY

import pytest

from harness import BINARY, PROBE, SCRIPT, RpcError, eventually, is_alive, rounds


def test_after_kill_9_in_mid_call_the_session_goes_on(house, probe):
    (house.work / "a.txt").write_text("first round")
    client = house.connect()
    prompt = rounds({"calls": [["read", {"path": "a.txt"}]]}, {"hold": True})
    session, turn = client.hold(PROBE, prompt)
    queued = client.start(session, "never started")
    house.kill()

    client = house.connect()
    for each in (turn, queued):
        assert client.wait(each)["error"]["code"] == "interrupted"
    assert client.wait(turn)["rounds"] == 1
    history = client.messages(session)
    assert history == probe.received("provider.")[-1]["params"]["messages"]
    assert (history[0]["content"], history[2]["content"][0]["content"]) == (prompt, "first round")

    assert client.run(session, rounds({"say": "back"}))["text"] == "back"
    assert probe.received("provider.")[-1]["params"]["messages"][:3] == history
    house.kill()
    events = house.events("session", "export", session)
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert sum(event["type"] == "turn_finished" for event in events) == 3
    outcomes = house.audit("provider_outcome")
    assert [each["outcome"] for each in outcomes] == ["ok", "interrupted", "ok"]
    intents = house.audit("provider_intent")
    assert [each["call_id"] for each in outcomes] == [each["call_id"] for each in intents]
    house.cli("audit", "verify")


@pytest.mark.parametrize("stop", ["kill", "cancel"])
def test_each_call_has_one_result_when_a_turn_stops_among_its_tools(house, probe, stop):
    client = house.connect()
    session = client.session(PROBE)
    client.subscribe(session)
    calls = [["acme_peek", {}], ["acme_peek", {"hold": True}], ["acme_peek", {}]]
    turn = client.start(session, rounds({"calls": calls}))
    client.until("tool_progress")
    if stop == "kill":
        house.kill()
        client = house.connect()
    client.call("turn.cancel", turn_id=turn)
    client.wait(turn)

    done, running, waiting = (result["content"] for result in client.tool_results(session))
    assert done == "done"
    assert "outcome is unknown" in running
    assert "did not run" in waiting
    assert client.run(session, rounds({"say": "back"}))["text"] == "back"
    assert len(probe.received("tool.call")) == 2


def test_sigterm_lets_a_turn_finish_and_refuses_new_ones(house, probe):
    house.configure("[daemon]\ndrain_ms = 60000\n")
    client = house.connect()
    _, blocker = client.hold(PROBE, rounds({"hold": True}))
    session, first = client.hold(PROBE, rounds({"hold": True}))
    second = client.start(session, rounds({"release": 1, "say": "drained"}))
    waits = [client.send("turn.wait", turn_id=turn) for turn in (second, blocker)]
    pid = house.pid()
    os.kill(pid, signal.SIGTERM)
    eventually(lambda: "draining" in house.cli("logs").stdout)
    with pytest.raises(RpcError, match="stopping"):
        client.start(session, "too late")
    late = house.spawn("run", "-m", SCRIPT, "say next daemon")
    assert "waiting for the daemon to stop" in late.stderr.readline()
    house.connect().call("turn.cancel", turn_id=first)

    assert [client.reply(wait)["status"] for wait in waits] == ["completed"] * 2
    assert late.communicate()[0] == "next daemon\n"
    assert not is_alive(pid)


def test_sigterm_ends_what_is_left_as_interrupted(house, probe):
    house.configure("[daemon]\ndrain_ms = 50\n")
    daemon = house.spawn("daemon")
    assert "listening" in daemon.stderr.readline()
    client = house.connect()
    client.hold(PROBE, rounds({"hold": True}))
    daemon.terminate()

    ending = client.until("turn_finished")[-1]
    assert (ending["error"]["code"], ending["seq"]) == ("interrupted", 4)
    assert daemon.wait() == 0
    assert [record["outcome"] for record in house.audit("provider_outcome")] == ["interrupted"]
    assert not is_alive(probe.starts()[0]["pid"])
    assert not (house.home / "run" / "daemon.sock").exists()


def test_a_store_of_the_first_format_opens_whole(house):
    session = house.connect().once(SCRIPT, "say apple")["session_id"]
    house.cli("stop")
    database = sqlite3.connect(house.home / "sessions.db")
    database.executescript(
        "DROP INDEX children; ALTER TABLE sessions DROP COLUMN parent_id; PRAGMA user_version = 1"
    )
    database.close()
    prompt = 'tool agent {"prompt": "say hi"} ;; results && find apple'
    assert house.connect().run(session, prompt)["text"].split("\n")[::2] == ["hi", "yes"]


def test_a_broken_store_is_named_and_does_not_keep_the_user_from_disabling(house):
    house.cli("trust", "list")
    for path in house.home.glob("sessions.db*"):
        path.write_text("not a database " * 99)
    assert "sessions.db" in house.cli("start", code=1).stderr
    house.cli("trust", "disable", "script")


class SmallDisk:
    """The home on a real file system of 6 MiB, mounted in a namespace of the test's own."""

    def __init__(self, house):
        house.home.mkdir()
        mount = 'mount -t tmpfs -o size=6m,mode=700 small "$0" && echo mounted && exec cat'
        command = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", mount, house.home]
        self.holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        house.processes.append(self.holder)
        assert self.holder.stdout.readline() == b"mounted\n", "this needs user namespaces"
        enter = ["nsenter", f"--target={self.holder.pid}", "--user", "--mount"]
        house.prefix = [*enter, "--preserve-credentials", BINARY]
        house.env["TURNHOUSE_SOCKET"] = str(house.root / "daemon.sock")
        house.home = Path(f"/proc/{self.holder.pid}/root{house.home}")
        self.filler = house.home / "filler"
        self.filler.write_bytes(bytes(2 << 20))

    def fill(self):
        with pytest.raises(OSError, match="No space left"), self.filler.open("ab") as filler:
            filler.write(bytes(8 << 20))


def test_a_full_disk_fails_the_turn_and_loses_nothing(house):
    disk = SmallDisk(house)
    house.install("acme")
    client = house.connect()
    earlier = client.once(SCRIPT, "say kept")
    session = client.session(PROBE)
    client.subscribe(session)
    disk_sized = "x" * (7 << 20)
    with pytest.raises(RpcError) as refused:
        client.start(session, disk_sized)
    assert refused.value.data == {"code": "storage"}
    assert client.once(SCRIPT, "flood 7 1048576")["error"]["code"] == "storage"

    disk.fill()
    acknowledged = []
    for _ in range(1000):
        try:
            acknowledged.append(client.run(earlier["session_id"], "say " + "y" * 2000))
        except RpcError as error:
            assert error.data == {"code": "storage"}
            break
    assert len(acknowledged) < 1000
    failures = {result["error"]["code"] for result in acknowledged if "error" in result}
    assert failures <= {"storage", "audit_unavailable"}

    disk.filler.unlink()
    assert client.run(earlier["session_id"], "find kept")["text"] == "yes"
    house.kill()
    client = house.connect()
    for result in [earlier, *acknowledged]:
        assert client.wait(result["turn_id"]) == result
    house.cli("audit", "verify")


def test_an_ending_that_cannot_be_stored_is_sent_without_seq_and_written_later(house):
    disk = SmallDisk(house)
    house.install("acme")
    client = house.connect()
    # With this in the write-ahead log, SQLite cannot make room by moving it to the database.
    session, turn = client.hold(PROBE, rounds({"hold": True, "padding": "x" * 100_000}))
    queued = client.start(session, "say never", model=SCRIPT)
    disk.fill()
    client.call("turn.cancel", turn_id=turn)

    unstored = client.until("turn_finished")[-1]
    assert "seq" not in unstored
    assert client.wait(turn)["status"] == "canceled"
    failed = client.until("turn_finished")[-1]
    assert (failed["turn_id"], failed["error"]["code"]) == (queued, "storage")
    house.cli("trust", "disable", "openai")
    assert list(house.json("trust", "list")["disabled"]) == ["openai"]
    disk.filler.unlink()
    assert client.until("turn_finished") == [unstored | {"seq": 5, "at_ms": ANY}]
    assert client.until("turn_finished") == [failed | {"seq": 6, "at_ms": ANY}]
    assert client.run(session, "say back", model=SCRIPT)["text"] == "back"
