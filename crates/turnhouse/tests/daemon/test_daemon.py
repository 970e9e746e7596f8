"""One daemon for each home: starting, finding, upgrading and stopping it."""

import os
import re
import shutil
import stat
from pathlib import Path

import pytest

from harness import BINARY, PROBE, SCRIPT, eventually, is_alive, rounds, script


def test_status_starts_nothing_and_start_and_stop_can_be_repeated(house):
    status = house.json("status")
    assert (set(status), status["running"]) == ({"running", "socket", "version"}, False)
    house.cli("stop")
    assert not house.home.exists()

    pid = house.json("start")["pid"]
    assert house.json("start") == status | {"running": True, "pid": pid}
    assert "already running" in house.cli("daemon", code=1).stderr
    house.cli("stop")
    assert not is_alive(pid)


def test_everything_in_the_home_is_private(house):
    house.cli("run", "-m", SCRIPT, "say hi", umask=0)
    for path in [house.home, *house.home.rglob("*")]:
        assert stat.S_IMODE(path.stat().st_mode) == (0o700 if path.is_dir() else 0o600), path


def test_ten_clients_after_a_crash_start_one_daemon(house):
    house.cli("start")
    house.kill()
    assert (house.home / "run" / "daemon.sock").exists()
    assert not house.json("status")["running"]

    runs = [house.spawn("run", "-m", SCRIPT, f"say {n}") for n in range(10)]
    assert [run.communicate()[0] for run in runs] == [f"{n}\n" for n in range(10)]
    assert (house.home / "logs" / "daemon.log").read_text().count("listening") == 2


@pytest.mark.parametrize("lost", ["daemon.lock", "daemon.sock"])
def test_a_live_daemon_that_lost_a_file_is_still_the_only_one_and_can_be_stopped(house, lost):
    pid = house.json("start")["pid"]
    (house.home / "run" / lost).unlink()
    assert "already running" in house.cli("daemon", code=1).stderr
    assert house.json("start")["pid"] == pid
    house.cli("stop")
    assert not is_alive(pid)


def test_a_deep_home_gets_a_short_private_socket(house):
    house.move_home(house.root / ("deep" * 40))
    assert house.cli("run", "-m", SCRIPT, "say hi").stdout == "hi\n"
    path = Path(house.json("status")["socket"])
    assert len(bytes(path)) < 104
    assert stat.S_IMODE(path.parent.stat().st_mode) == 0o700
    house.cli("stop")

    path.parent.chmod(0o777)
    assert str(path.parent) in house.cli("start", code=1).stderr
    path.parent.rmdir()


def test_the_socket_can_be_put_elsewhere(house):
    chosen = str(house.root / "my.sock")
    assert house.json("start", env={"TURNHOUSE_SOCKET": chosen})["socket"] == chosen
    assert house.json("status")["socket"] == chosen
    too_long = str(house.root / ("s" * 150))
    assert too_long in house.cli("start", env={"TURNHOUSE_SOCKET": too_long}, code=1).stderr


def test_without_a_home_the_platforms_folders_are_used_by_every_login(house):
    del house.env["TURNHOUSE_HOME"]
    (house.root / "runtime").mkdir(mode=0o700)
    status = house.json("start", env={"XDG_RUNTIME_DIR": str(house.root / "runtime")})
    assert status["socket"] == str(house.root / "runtime/turnhouse/daemon.sock")
    assert house.json("start") == status
    assert (house.root / "user/.config/turnhouse/trust.json").exists()
    assert (house.root / "user/.local/share/turnhouse/sessions.db").exists()


def test_a_relative_home_means_the_same_to_the_daemon(house):
    house.cli("run", "-m", SCRIPT, "say hi", env={"TURNHOUSE_HOME": "../home"})
    assert len(house.audit("provider_intent")) == 1


def test_after_an_upgrade_the_old_daemon_is_noticed_works_on_and_can_be_replaced(house):
    version = house.json("status")["version"]
    older = "0" * (len(version) - 4) + ".0.0"
    installed = house.root / "turnhouse"
    installed.write_bytes(BINARY.read_bytes().replace(version.encode(), older.encode()))
    installed.chmod(0o700)
    house.prefix = [installed]
    old_pid = house.json("start")["pid"]
    installed.unlink()
    shutil.copy(BINARY, installed)

    run = house.cli("run", "-m", SCRIPT, "say hi")
    assert run.stdout == "hi\n"
    assert f"the daemon is version {older} and this is {version}" in run.stderr
    sidecar = house.extension("script")["pid"]
    assert os.path.samefile(f"/proc/{sidecar}/exe", f"/proc/{old_pid}/exe")
    house.cli("stop")
    assert house.json("start")["version"] == version


def test_two_clients_each_have_their_own_folder_key_and_proxy(house, probe, openai_mock):
    house.configure(openai_mock.config())
    alice = {"LAB_KEY": "key-alice", "HTTP_PROXY": openai_mock.origin}
    bob = {"LAB_KEY": "key-bob", "PATH": "/nowhere"}
    exempt = alice | {"no_proxy": "127.0.0.1"}
    for number, env in enumerate([alice, bob, {}, exempt]):
        folder = house.root / str(number)
        folder.mkdir()
        (folder / "AGENTS.md").write_text(f"folder {number}")
        openai_mock.say("hi")
        house.cli("run", "-m", "openai:lab:m", "hello", env=env, cwd=folder)
        system = openai_mock.requests[-1]["body"]["messages"][0]["content"]
        assert system.endswith(f"folder {number}")

    calls = [each for each in openai_mock.requests if each["body"]]
    sent = [(each["key"], each["path"].startswith("http://")) for each in calls]
    assert sent == [
        ("Bearer key-alice", True),
        ("Bearer key-bob", False),
        (None, False),
        ("Bearer key-alice", False),
    ]
    assert "from this shell" in house.cli("models", env=bob).stderr
    assert "LAB_KEY, which is not set" in house.cli("models").stderr
    house.cli("run", "-m", PROBE, rounds({"calls": [["acme_peek", {}]]}, {}), env=bob)
    house.cli("stop")
    for path in house.home.rglob("*"):
        assert path.is_dir() or not any(
            key in path.read_bytes() for key in (b"key-alice", b"key-bob")
        )


def test_a_daemon_started_on_purpose_lends_its_key_to_a_client_with_none(house, openai_mock):
    house.configure(openai_mock.config())
    house.cli("start", env={"LAB_KEY": "daemon"})
    client = house.connect()
    with_key = client.session("openai:lab:m", env={"LAB_KEY": "session"})
    for session, env in [
        (client.session("openai:lab:m"), {}),
        (with_key, {"LAB_KEY": "turn"}),
        (with_key, {"OTHER": "x"}),
    ]:
        openai_mock.say("hi")
        client.run(session, "hello", env=env)
    keys = [each["key"] for each in openai_mock.requests if each["body"]]
    assert keys == ["Bearer daemon", "Bearer turn", "Bearer session"]
    assert house.json("models")["endpoints"][0]["key_source"] == "daemon"


def test_the_log_rotates(house):
    house.configure("[daemon]\nlog_rotate_bytes = 500\n")
    client = house.connect()
    for _ in range(20):
        client.once(SCRIPT, "say hi")
    sizes = {path.name: path.stat().st_size for path in (house.home / "logs").iterdir()}
    assert sorted(sizes) == ["daemon.log", "daemon.log.1", "daemon.log.2", "daemon.log.3"]
    assert max(sizes.values()) <= 500


def test_at_the_debug_level_the_log_times_each_step_and_quotes_nothing(house):
    def steps(turn):
        house.cli("stop")
        log = house.cli("logs", "-n", "1000").stdout
        assert "PRIVATE" not in log
        assert re.search(rf'turn="{turn}" status=Completed rounds=3 took_ms=\d+', log)
        ended = [line for line in log.splitlines() if turn in line and "time.busy=" in line]
        names = (re.sub(r"{.*?}", "", line).split()[2].strip(":") for line in ended)
        return set(names)

    child = ("agent", {"prompt": "say hi", "model": "script:mock:a PRIVATE name"})
    prompt = script(("write", {"path": "PRIVATE", "content": "PRIVATE"}), child, "say PRIVATE")
    assert steps(house.connect().once(SCRIPT, prompt, approval="auto")["turn_id"]) == set()

    client = house.connect()
    house.configure('[daemon]\nlog_level = "debug"\n')
    client.call("daemon.reload")
    assert steps(client.once(SCRIPT, prompt, approval="auto")["turn_id"]) >= {
        "turn",
        "turn:commit",
        "turn:round",
        "turn:round:provider_call",
        "turn:round:provider_call:audit",
        "turn:round:tool_call",
        "turn:round:tool_call:run",
    }


def test_connections_leave_no_descriptor_behind(house):
    def open_files():
        return len(os.listdir(f"/proc/{pid}/fd"))

    client = house.connect()
    session, pid = client.once(SCRIPT, "say hi")["session_id"], client.call("daemon.status")["pid"]
    before = open_files()
    for _ in range(20):
        brief = house.connect()
        brief.subscribe(session)
        brief.close()
    eventually(lambda: open_files() <= before)
