"""What a release stored opens in every later one, and what a later one stored is left alone."""

import fcntl
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from harness import SCRIPT
from harness.house import TESTS

HOMES = sorted(path for path in (TESTS / "homes").iterdir() if path.is_dir())


def move_in(house, folder):
    recorded = json.loads((folder / "recorded.json").read_text())
    shutil.copytree(folder / "home", house.home)
    house.home.chmod(0o700)
    config = (house.home / "config.toml").read_text()
    house.configure(config.replace(recorded["workspace"], str(house.work)))
    return recorded


def known(found, recorded):
    """Later releases may add fields to a result."""
    return {key: found.get(key) for key in recorded}


def leave_in_the_write_ahead_log(house):
    """As a daemon that was killed before its first checkpoint does."""
    store, scratch = house.home / "sessions.db", house.root / "scratch.db"
    with closing(sqlite3.connect(store)) as stored, closing(sqlite3.connect(scratch)) as live:
        live.execute("PRAGMA journal_mode = WAL")
        stored.backup(live)
        files = {suffix: Path(f"{scratch}{suffix}").read_bytes() for suffix in ("", "-wal")}
    assert b"CREATE TABLE" not in files[""]
    for suffix, content in files.items():
        Path(f"{store}{suffix}").write_bytes(content)


@pytest.mark.parametrize("after", ["a stop", "a crash"])
@pytest.mark.parametrize("folder", HOMES, ids=lambda folder: folder.name)
def test_the_home_of_each_release_opens_whole(house, folder, after):
    recorded = move_in(house, folder)
    if after == "a crash":
        leave_in_the_write_ahead_log(house)
    house.cli("audit", "verify")
    assert len(house.events("audit", "list")) == recorded["audit_records"]
    assert known(house.json("trust", "list"), recorded["trust"]) == recorded["trust"]

    client = house.connect()
    listed = client.call("session.list")["sessions"]
    assert [session["session_id"] for session in listed] == list(recorded["sessions"])
    for id, session in recorded["sessions"].items():
        assert house.events("session", "export", id) == session["events"]
        assert known(client.call("session.get", session_id=id), session["page"]) == session["page"]
    memories = zip(client.call("memory.list")["memories"], recorded["memories"], strict=True)
    assert [known(*pair) for pair in memories] == recorded["memories"]

    # 0.1.0 had neither.
    for token, name in recorded.get("keys", {}).items():
        assert client.call("key.check", token=token) == {"name": name}
    for job in recorded.get("jobs", []):
        assert known(house.json("job", "wait", job["job_id"])["results"][0], job) == job

    for session, sequels in recorded["sequels"].items():
        assert {prompt: client.run(session, prompt)["text"] for prompt in sequels} == sequels
    for prompt, text in recorded["trials"].items():
        assert client.once(SCRIPT, prompt, approval="auto")["text"] == text
    for target, entry in recorded["trust"]["disabled"].items():
        assert entry["reason"] in client.once(f"{target}:any", "hi")["error"]["message"]
    house.cli("audit", "verify")


def test_no_command_migrates_the_store_beneath_an_earlier_daemon(house):
    move_in(house, HOMES[0])
    (house.home / "run").mkdir(exist_ok=True)
    with (house.home / "run/daemon.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        house.cli("trust", "list")
        assert "turnhouse restart" in house.cli("backup", "copy.tar.gz", code=1).stderr
    with closing(sqlite3.connect(house.home / "sessions.db")) as store:
        assert store.execute("PRAGMA user_version").fetchone() == (2,)


def test_this_version_has_left_a_home(house):
    assert house.cli("--version").stdout.split()[1] in [folder.name for folder in HOMES]


@pytest.mark.parametrize("version_in", ["database", "write-ahead log"])
def test_a_store_from_a_later_release_is_refused_untouched(house, version_in):
    move_in(house, HOMES[0])
    later = shutil.copy(house.home / "sessions.db", house.root)
    with closing(sqlite3.connect(later)) as database:
        database.execute("PRAGMA user_version = 99")
        if version_in == "write-ahead log":
            shutil.copy(f"{later}-wal", house.home)
    if version_in == "database":
        shutil.copy(later, house.home)

    def stored():
        # The shared memory file is only an index, which any reader may rebuild.
        files = set(house.home.glob("sessions.db*")) - {house.home / "sessions.db-shm"}
        return {path.name: path.read_bytes() for path in files}

    before = stored()
    assert "format version 99" in house.cli("start", code=1).stderr
    for command in (["audit", "verify"], ["trust", "disable", "script"], ["doctor"]):
        house.cli(*command, code=None)
    assert stored() == before


@pytest.mark.parametrize("later", [{}, {"policies": []}], ids=["same keys", "new keys"])
def test_a_trust_file_from_a_later_release_is_refused_untouched(house, later):
    move_in(house, HOMES[0])
    path = house.home / "trust.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 2} | later))
    before = path.read_bytes()
    for command in (
        ["trust", "grant", "stamp", "--yes"],
        ["trust", "revoke", "stamp"],
        ["trust", "disable", "script"],
        ["trust", "enable", "openai:lab"],
        ["run", "say hi"],
    ):
        assert "format version 2" in house.cli(*command, code=3).stderr
    assert path.read_bytes() == before
