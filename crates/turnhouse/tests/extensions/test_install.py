"""`ext install`, `ext remove`, `logs` and `doctor`."""

import shutil
import subprocess

import pytest

from harness import PROBE, SCRIPT, is_alive, rounds

HI = rounds({"say": "hi"})


@pytest.fixture
def source(house):
    house.write_extension(house.root / "src é" / "acme")
    return house.root / "src é" / "acme"


def installed(house):
    return sorted(path.name for path in (house.home / "extensions").iterdir())


def test_install_shows_what_is_asked_and_changes_nothing_without_consent(house, source):
    assert "offer tools" in house.cli("ext", "install", source, code=2).stderr
    assert (installed(house), house.json("trust", "list")["grants"]) == ([], {})
    assert house.cli("ext", "install", source, "--yes").stdout == "installed acme\n"
    shutil.rmtree(source)
    assert house.cli("run", "-m", PROBE, HI).stdout == "hi\n"


def test_an_update_shows_what_changed_and_takes_over_in_the_running_daemon(house, source):
    (source / "old.txt").write_text("")
    house.write_extension(source, sandbox={"read": [str(house.work)]})
    house.cli("ext", "install", source, "--yes")
    old = house.await_state("acme", "running")["pid"]
    (source / "old.txt").rename(source / "new.txt")
    house.write_extension(source, sandbox={"network": True}, args=["-u", "probe.py"])

    shown = [
        " ".join(line.split())
        for line in house.cli("ext", "install", source, code=2).stderr.splitlines()
    ]
    for line in (
        "NEW: may use the network",
        f"no longer read {house.work}",
        "update changes extension.json",
        "update adds new.txt",
        "update removes old.txt",
    ):
        assert line in shown
    assert any("changes the command" in line for line in shown)
    assert house.extension("acme")["pid"] == old

    assert house.cli("ext", "install", source, "--yes").stdout == "updated acme\n"
    assert house.extension("acme")["pid"] != old
    assert installed(house) == ["acme"]


def test_an_update_that_cannot_be_granted_leaves_the_old_one(house, source):
    house.cli("ext", "install", source, "--yes")
    (source / "new.txt").write_text("")
    log = house.home / "audit.jsonl"
    log.rename(house.root / "kept")
    log.mkdir()
    house.cli("ext", "install", source, "--yes", code=3)
    log.rmdir()
    (house.root / "kept").rename(log)
    house.cli("run", "-m", PROBE, HI)


def test_an_update_that_does_not_start_is_a_failure(house, source):
    house.cli("ext", "install", source, "--yes")
    house.await_state("acme", "running")
    (source / "probe.py").write_text("raise SystemExit('broken')")
    assert "broken" in house.cli("ext", "install", source, "--yes", code=1).stderr


def test_install_from_git(house, source):
    (source / "__pycache__").mkdir()
    (source / "__pycache__/unpinned.py").write_text("")
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for command in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "First"]):
        subprocess.run(["git", *command], cwd=source, check=True)
    (source / "uncommitted").write_text("")
    house.cli("ext", "install", source.as_uri() + "/", "--yes")
    copied = {path.name for path in (house.home / "extensions/acme").iterdir()}
    assert copied == {"extension.json", "probe.py", "wire.py"}
    house.cli("run", "-m", PROBE, HI)
    assert (
        "could not clone"
        in house.cli("ext", "install", (house.root / "no").as_uri(), code=1).stderr
    )
    assert installed(house) == ["acme"]


@pytest.mark.parametrize(
    ("args", "code", "words"),
    [
        (["missing"], 2, "neither a folder nor a git URL"),
        (["."], 1, "neither extension.json nor"),
        (["../src é/acme", "--id", "openai"], 1, "bundled"),
        (["../src é/acme", "--id", "../up"], 1, "its name must"),
        (["../src é/acme", "--read", "missing"], 2, "that exists"),
    ],
)
def test_a_bad_install_says_why(house, source, args, code, words):
    assert words in house.cli("ext", "install", "--yes", *args, code=code).stderr


@pytest.mark.parametrize("purge", [True, False])
def test_remove_revokes_stops_and_deletes(house, probe, purge):
    pid = house.await_state("acme", "running")["pid"]
    house.cli("ext", "remove", "acme", *(["--purge"] if purge else []))
    assert (is_alive(pid), installed(house), probe.data.exists()) == (False, [], not purge)
    assert house.json("trust", "list")["grants"] == {}
    assert "no extension named acme" in house.cli("ext", "remove", "acme", code=1).stderr


def test_reload_finds_a_new_folder_and_an_unknown_id_is_named(house):
    house.cli("start")
    house.install("acme")
    assert house.json("ext", "reload")["extensions"][-1]["state"] == "running"
    for command in (["show"], ["logs"], ["reload"]):
        assert "no extension named nope" in house.cli("ext", *command, "nope", code=1).stderr


def test_logs_prints_and_follows_across_rotation(house):
    house.configure("[daemon]\nlog_rotate_bytes = 600\n")
    client = house.connect()
    logs = house.spawn("logs", "-n", "1", "--follow")
    assert "listening" in logs.stdout.readline()
    for _ in range(8):
        turn = client.once(SCRIPT, "say hi")["turn_id"]
        assert any(turn in line for line in logs.stdout)


def guard_without_folder(house):
    guard = house.install(
        "guard", permissions=["tools.intercept"], hooks=[{"hook": "before_tool_call"}]
    )
    shutil.rmtree(guard.folder)


AILMENTS = {
    "config": (lambda house: house.configure("modle = 1"), "nearest valid key is `model`"),
    "trust": (lambda house: (house.home / "trust.json").write_text("{"), "turnhouse trust reset"),
    "audit": (lambda house: (house.home / "audit.jsonl").mkdir(), "mend the file"),
    "changed": (lambda house: (house.install("a").folder / "x").touch(), "turnhouse trust grant a"),
    "no program": (lambda house: house.install("a", command="nope"), "not on the daemon's PATH"),
    "no folder": (guard_without_folder, "turnhouse trust revoke guard"),
}


@pytest.mark.parametrize("ailment", AILMENTS)
def test_doctor_names_each_problem_with_its_fix(house, ailment):
    house.cli("trust", "list")
    cause, fix = AILMENTS[ailment]
    cause(house)
    report = house.json("doctor", code=1)
    [problem] = [finding for finding in report["findings"] if finding["level"] == "problem"]
    assert fix in problem["message"]


def test_doctor_passes_a_healthy_home(house, probe, openai_mock):
    house.configure(openai_mock.config())
    findings = house.json("doctor", env={"LAB_KEY": "k"})["findings"]
    assert {finding["level"] for finding in findings} == {"ok"}
    assert {"sandbox", "acme", "openai:lab"} <= {finding["subject"] for finding in findings}
