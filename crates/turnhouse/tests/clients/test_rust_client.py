"""The examples of the crate `turnhouse-client`."""

import subprocess

from harness import NARROW, TARGET
from harness.relay import Relay


def test_an_agent_with_one_tool_starts_the_daemon(house, narrow):
    narrow.tell("plan", [{"calls": [["weather", {"city": "Lima"}]]}, {"say": "No."}])
    house.configure(f'model = "{NARROW}"')
    house.cli("stop")
    env = house.env | {"PATH": f"{TARGET}:{house.env['PATH']}"}
    printed = subprocess.check_output([TARGET / "examples/weather"], env=env, cwd=house.work)
    assert printed == b"No.\n"
    assert "It is sunny in Lima." in str(narrow.requests()[1]["messages"])


def test_a_function_runs_once_across_a_lost_connection(house, narrow):
    stay = {"nights": 2}
    plan = [{"calls": [["book", stay]]}, {"say": "Booked."}, {"say": '{"nights": 2}'}]
    narrow.tell("plan", plan)
    house.configure(f'model = "{NARROW}"')
    house.connect().call("daemon.reload")
    relay = Relay(house.root / "relay", house.json("status")["socket"])
    command = [TARGET / "examples/booking", relay.path, "A room, please"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=house.env, cwd=house.work, **pipes) as program:
        assert program.stdout.readline() == "[which room, for 2 nights?]\n"
        relay.cut()
        relay.wait_for("tool_requested")
        with relay.outage():
            program.stdin.write("Room 7\n")
            program.stdin.flush()
        rest, _ = program.communicate()
    relay.close()
    assert rest == "Booked.\n[again: Booked.]\n[2 nights]\n"
    assert "Room 7" in str(narrow.requests()[1]["messages"])
    assert house.audit("tool")[0]["decided_by"].startswith("client:")
