"""A client waits where it can, and what was accepted may outlive its daemon."""

import signal

import pytest

from harness import BINARY, PROBE, SCRIPT, Client, RpcError, eventually, of_type, rounds

RESUME = "[daemon]\ndrain_ms = 0\nresume_queued_turns = true\n"


def test_no_run_fails_or_runs_twice_across_restarts(house):
    house.cli("start")
    runs = []
    for _ in range(6):
        runs += [house.spawn("run", "-m", SCRIPT, f"say {len(runs) + at}") for at in range(5)]
        house.cli("restart")
    assert [(run.communicate()[0], run.returncode) for run in runs] == [
        (f"{number}\n", 0) for number in range(30)
    ]
    assert len(house.audit("provider_intent")) == 30


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=["crash", "stop"])
def test_turns_that_never_began_run_after_a_restart_if_the_config_asks(house, probe, number):
    house.configure(RESUME)
    client = house.connect()
    session, running = client.hold(PROBE, rounds({"hold": True}))
    schema = {"type": "object", "required": ["n"]}
    queued = [
        client.start(session, rounds({"say": "first"}), system="Be brief", env={"K": "s3cret"}),
        client.start(session, 'say {"n": 2}', model=SCRIPT, output_schema=schema, key="second"),
    ]
    house.kill(number)
    assert not any(b"s3cret" in path.read_bytes() for path in house.home.glob("sessions.db*"))

    client = house.connect()
    assert client.wait(running)["error"]["code"] == "interrupted"
    assert client.wait(queued[0])["text"] == "first"
    assert client.wait(queued[1])["output"] == {"n": 2}
    assert probe.requests()[-1]["system_prompt"] == "Be brief"
    assert client.start(session, "say again", key="second") == queued[1]
    events = house.events("session", "export", session)
    for kind in ("turn_queued", "turn_started", "turn_finished"):
        assert [event["turn_id"] for event in of_type(events, kind)] == [running, *queued]


def test_a_queued_turn_that_was_canceled_does_not_run_after_a_restart(house, probe):
    house.configure(RESUME)
    client = house.connect()
    session, _ = client.hold(PROBE, rounds({"hold": True}))
    queued = client.start(session, rounds({"say": "never"}))
    client.call("turn.cancel", turn_id=queued)
    assert client.wait(queued)["status"] == "canceled"
    house.kill()
    assert house.connect().wait(queued)["status"] == "canceled"
    assert len(probe.requests()) == 1


def test_a_config_that_breaks_during_a_restart_leaves_a_daemon_with_the_old_one(house, probe):
    house.configure(f'model = "{SCRIPT}"\n')
    client = house.connect()
    _, turn = client.hold(PROBE, rounds({"hold": True}))
    client.call("daemon.restart", program=str(BINARY))
    house.configure("model = ")
    client.call("turn.cancel", turn_id=turn)

    log = house.home / "logs" / "daemon.log"
    eventually(lambda: log.read_text().count("listening") == 2)
    assert "the old config stays in force" in log.read_text()
    client = Client(house.home / "run" / "daemon.sock", house.work)
    house.clients.append(client)
    assert client.once(None, "say still here")["text"] == "still here"
    house.cli("stop")
    assert "line 1" in house.cli("start", code=1).stderr


def test_stop_works_while_every_connection_is_taken(house):
    house.configure("[daemon]\nmax_connections = 1\n")
    path = house.json("start")["socket"]

    def take_the_place():
        house.clients.append(client := Client(path, house.work))
        try:
            return client.call("daemon.status")
        except (RpcError, EOFError, OSError):
            return None

    eventually(take_the_place)
    assert "too many connections" in house.cli("status", code=1).stderr
    house.cli("stop")
    assert not house.json("status")["running"]
