"""The daemon as a service: its unit, reloads, and restarts after an upgrade."""

import os
import pty
import shutil
import signal
import socket
import subprocess

import pytest

from harness import BINARY, PROBE, SCRIPT, RpcError, eventually, rounds, script


def test_the_unit_passes_systemds_own_check_and_is_removed_again(house):
    program = house.root / "100% é $x" / "turnhouse"
    program.parent.mkdir()
    program.symlink_to(BINARY)
    house.prefix = [program]
    house.move_home(house.root / 'a "home" %h')
    unit = house.root / "user/.config/systemd/user/turnhouse.service"
    assert house.json("service", "install") == {"unit": str(unit), "installed": True}

    env = house.env | {"XDG_RUNTIME_DIR": str(house.work), "SYSTEMD_LOG_LEVEL": "debug"}
    command = ["systemd-analyze", "--user", "verify", unit]
    dump = subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout
    assert "Type: notify" in dump
    assert str(BINARY) not in unit.read_text()
    assert f"Environment: TURNHOUSE_HOME={house.home}\n" in dump
    del env["SYSTEMD_LOG_LEVEL"]
    assert (
        "turnhouse" not in subprocess.run(command, env=env, capture_output=True, text=True).stderr
    )

    assert not house.json("service", "uninstall")["installed"]
    unit.write_text("[Unit]\n")
    for verb in ("install", "uninstall"):
        assert "move it away" in house.cli("service", verb, code=1).stderr
    assert unit.read_text() == "[Unit]\n"


def test_systemd_is_told_when_the_daemon_is_ready_and_when_it_stops(house):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(house.root / "notify"))
        daemon = house.spawn("daemon", env={"NOTIFY_SOCKET": str(house.root / "notify")})
        assert systemd.recv(99) == b"READY=1\n"
        assert house.pid() == daemon.pid
        assert house.json("restart")["pid"] == daemon.pid
        assert systemd.recv(99) == b"READY=1\n"
        daemon.terminate()
        assert systemd.recv(99) == b"STOPPING=1\n"
        assert daemon.wait() == 0


def test_sighup_reloads_the_config_and_a_bad_one_leaves_the_old_in_force(house):
    client, pid, log = house.connect(), house.pid(), house.home / "logs/daemon.log"
    assert "is_error" not in client.tool("list")
    house.configure('[approval]\ndeny = ["list"]')
    os.kill(pid, signal.SIGHUP)
    eventually(lambda: "reloaded the config" in log.read_text())
    assert client.tool("list")["is_error"]

    house.configure("\n[aproval]")
    os.kill(pid, signal.SIGHUP)
    eventually(lambda: "line 2" in log.read_text())
    assert client.tool("list")["is_error"]
    with pytest.raises(RpcError, match="line 2"):
        client.call("daemon.reload")
    assert "keeps its old config" in house.cli("session", "list").stderr
    assert "line 2" in house.cli("restart", code=1).stderr
    assert client.call("daemon.status")["pid"] == pid


def test_a_command_has_the_config_as_it_is_now(house, probe):
    client = house.connect()
    _, held = client.hold(PROBE, rounds({"hold": True}))
    house.configure(f'model = "{SCRIPT}"\n[extensions.acme.config]\ntools = ["new"]')
    assert house.cli("run", "tool acme_new {}", "--approval", "auto").returncode == 0
    assert len(probe.starts()) == 2
    client.call("turn.cancel", turn_id=held)
    assert client.wait(held)["status"] == "canceled"

    house.configure("[daemon]\nmax_connections = 9")
    assert "max_connections holds only after" in house.cli("session", "list").stderr
    house.cli("restart")
    assert house.cli("session", "list").stderr == ""


def asked_to_write(house, *later):
    """Gives a client, its turn, and the approval that the turn is waiting for."""
    client = house.connect()
    session = client.session(SCRIPT)
    client.subscribe(session, approver=True)
    turn = client.start(session, script(("write", {"path": "f", "content": ""}), *later))
    return client, turn, client.until("approval_requested")[-1]["approval_id"]


def test_a_restart_waits_for_turns_and_their_children_and_keeps_the_environment(house):
    house.configure("[daemon]\ndrain_ms = 0")
    pid = house.json("start", env={"MARK": "kept"})["pid"]
    client, turn, approval = asked_to_write(house, ("agent", {"prompt": "say child"}))
    restart = house.spawn("restart")
    assert "takes no new turns" in restart.stderr.readline()
    late = house.spawn("run", "-m", SCRIPT, "say late")
    assert "waiting for the daemon" in late.stderr.readline()

    waited = client.send("turn.wait", turn_id=turn)
    client.call("approval.answer", approval_id=approval, decision="allow")
    assert "child" in client.reply(waited)["text"]
    assert (restart.wait(), late.communicate()[0]) == (0, "late\n")
    assert house.pid() == pid
    with open(f"/proc/{pid}/environ") as environment:
        assert "MARK=kept" in environment.read()


def test_a_stop_cuts_a_restart_short(house):
    house.configure("[daemon]\ndrain_ms = 0")
    client, _, _ = asked_to_write(house)
    client.call("daemon.restart", program=str(BINARY))
    house.cli("stop")
    assert client.until("turn_finished")[-1]["error"]["code"] == "interrupted"
    assert not house.json("status")["running"]
    with pytest.raises(RpcError, match="executable"):
        house.connect().call("daemon.restart", program="/no/such")


def test_after_an_upgrade_a_terminal_is_offered_the_restart(house):
    program = house.root / "turnhouse"
    shutil.copy(BINARY, program)
    house.prefix = [program]
    pid = house.json("start")["pid"]
    program.unlink()
    shutil.copy(BINARY, program)
    assert "`turnhouse restart`" in house.cli("session", "list").stderr

    for answer, is_replaced in [(b"\n", False), (b"y\n", True)]:
        keys, terminal = pty.openpty()
        os.write(keys, answer)
        run = house.spawn("run", "-m", SCRIPT, "say hi", stdin=terminal, stderr=terminal)
        assert run.communicate()[0] == "hi\n"
        assert b"Restart it" in os.read(keys, 4096)
        assert os.path.samefile(f"/proc/{pid}/exe", program) == is_replaced
        os.close(keys)
        os.close(terminal)


def test_the_gateways_unit_goes_with_the_daemons(house):
    unit = house.json("service", "install", "--gateway", "4999")["gateway_unit"]
    env = house.env | {"XDG_RUNTIME_DIR": str(house.work), "SYSTEMD_LOG_LEVEL": "debug"}
    command = ["systemd-analyze", "--user", "verify", unit]
    dump = subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout
    assert "BindsTo: turnhouse.service" in dump and "gateway --port 4999" in dump
    house.cli("service", "uninstall")
    assert list((house.root / "user/.config/systemd/user").iterdir()) == []
