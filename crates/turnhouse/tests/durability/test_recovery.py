"""A crash and a stop lose nothing that was acknowledged."""

import os
import signal
import sqlite3

import pytest

from harness import PROBE, SCRIPT, RpcError, eventually, is_alive, rounds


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
