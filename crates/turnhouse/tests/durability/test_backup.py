"""`backup` puts a whole home in one file, also while it is in use, and `restore` brings it back."""

import io
import json
import os
import tarfile
import tempfile
import threading
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from harness import PROBE, SCRIPT, House, rounds, script


@pytest.fixture
def backup(house):
    return house.root / "home.tar.gz"


@contextmanager
def elsewhere(house):
    with closing(House(Path(tempfile.mkdtemp(dir=house.root)))) as other:
        yield other


def files_in(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path for path in files if path.relative_to(folder).parts[0] != "run"}


def test_a_restored_home_has_the_sessions_grants_memories_and_log(house, probe, backup):
    house.configure(f'model = "{SCRIPT}"\n')
    probe.tell("state", "an extension's own")
    client = house.connect()
    prompt = script(("remember", {"text": "Pears ripen in autumn"}), "say noted")
    session = client.once(SCRIPT, prompt, approval="auto")["session_id"]
    report = house.json("backup", backup)
    assert report["bytes"] == backup.stat().st_size
    assert backup.stat().st_mode & 0o077 == 0

    with elsewhere(house) as other:
        other.cli("restore", backup)
        assert other.audit() == house.audit()
        for command in (["trust", "list"], ["session", "list"]):
            assert other.json(*command) == house.json(*command)
        export = ["session", "export", session]
        assert other.events(*export) == house.events(*export)
        restored = other.connect()
        assert restored.call("memory.list") == client.call("memory.list")
        assert restored.once(PROBE, rounds({"say": "granted"}))["text"] == "granted"
        assert json.loads((other.home / "data/acme/state").read_text()) == "an extension's own"
        assert other.cli("run", "say configured").stdout == "configured\n"
        other.cli("audit", "verify")


def test_backups_taken_under_load_restore_whole_and_verify(house, backup):
    house.configure("[daemon]\naudit_rotate_bytes = 65536\n")
    acknowledged, done = [], threading.Event()

    def work(client):
        while not done.is_set():
            acknowledged.append(client.once(SCRIPT, script(("list", {}), "say hi")))

    workers = [threading.Thread(target=work, args=[house.connect()]) for _ in range(4)]
    taken = []
    try:
        for worker in workers:
            worker.start()
        while len(taken) < 4 or not list(house.home.glob("audit.0*.jsonl")):
            before, file = list(acknowledged), f"{backup}.{len(taken)}"
            house.cli("backup", file)
            taken.append((before, file))
    finally:
        done.set()
        for worker in workers:
            worker.join()

    assert taken[-1][0]
    for before, file in taken[-4:]:
        with elsewhere(house) as other:
            other.cli("restore", file)
            other.cli("audit", "verify")
            client = other.connect()
            assert [client.wait(result["turn_id"]) for result in before] == before
            assert client.call("store.repair") == {"damage": []}
            intents = {record["turn_id"] for record in other.audit("provider_intent")}
            assert intents >= {result["turn_id"] for result in before}
            other.cli("audit", "verify")


def test_a_backup_after_a_crash_has_what_was_only_in_the_write_ahead_log(house, backup):
    result = house.connect().once(SCRIPT, "say kept")
    house.kill()
    house.cli("backup", backup)
    with elsewhere(house) as other:
        other.cli("restore", backup)
        assert other.connect().wait(result["turn_id"]) == result


def test_a_home_in_one_folder_is_restored_to_the_default_two_and_back(house, probe, backup):
    house.configure(f'model = "{PROBE}"\n')
    house.cli("backup", backup)
    with elsewhere(house) as split, elsewhere(house) as joined:
        del split.env["TURNHOUSE_HOME"]
        split.env["TURNHOUSE_SOCKET"] = str(split.root / "daemon.sock")
        split.cli("restore", backup)
        assert (split.root / "user/.config/turnhouse/config.toml").exists()
        assert (split.root / "user/.local/share/turnhouse/sessions.db").exists()
        assert split.cli("run", rounds({"say": "split"})).stdout == "split\n"
        split.cli("backup", backup)

        joined.cli("restore", backup)
        assert joined.cli("run", rounds({"say": "joined"})).stdout == "joined\n"
        assert len(joined.json("session", "list")["sessions"]) == 2


def test_links_and_odd_names_come_back_and_a_pipe_is_named_as_left_out(house, backup):
    house.cli("trust", "list")
    dotfile = house.root / "dotfiles.toml"
    dotfile.write_text(f'model = "{SCRIPT}"\n')
    (house.home / "config.toml").symlink_to(dotfile)
    data = house.home / "data/acme"
    data.mkdir(parents=True)
    names = ["x" * 200, "two\nlines", os.fsdecode(b"caf\xe9")]
    for name in names:
        (data / name).write_bytes(os.fsencode(name))
    (data / "link").symlink_to("/nowhere")
    os.mkfifo(data / "pipe")
    assert "pipe is left out" in house.cli("backup", backup).stderr

    with elsewhere(house) as other:
        other.cli("restore", backup)
        dotfile.unlink()
        assert other.cli("run", "say hi").stdout == "hi\n"
        for name in names:
            assert (other.home / "data/acme" / name).read_bytes() == os.fsencode(name)
        assert (other.home / "data/acme/link").readlink() == Path("/nowhere")


def test_a_backup_replaces_only_a_backup_and_goes_outside_the_home(house, backup):
    assert "nothing to back up" in house.cli("backup", backup, code=1).stderr
    house.cli("start")
    assert "in the home" in house.cli("backup", house.home / "b.tar.gz", code=1).stderr
    assert "cannot write" in house.cli("backup", house.root / "no/b.tar.gz", code=1).stderr
    backup.write_text("my notes")
    assert "is not a backup" in house.cli("backup", backup, code=1).stderr
    assert backup.read_text() == "my notes"
    backup.unlink()
    for _ in range(2):
        house.cli("backup", backup)
    assert not list(house.root.glob(".backup-*"))


def test_restore_needs_an_empty_home(house, backup):
    house.connect().once(SCRIPT, "say hi")
    house.cli("backup", backup)
    assert "a daemon is running" in house.cli("restore", backup, code=1).stderr
    house.cli("stop")
    before = {path: path.read_bytes() for path in files_in(house.home)}
    assert "only into an empty home" in house.cli("restore", backup, code=1).stderr
    assert {path: path.read_bytes() for path in files_in(house.home)} == before


def repacked(data, name, content):
    """The archive, with one entry replaced or added."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=io.BytesIO(data)) as old:
        entries = {each.name: old.extractfile(each).read() for each in old if each.isfile()}
    with tarfile.open(fileobj=packed, mode="w:gz") as new:
        for path, bytes in (entries | {name: content}).items():
            entry = tarfile.TarInfo(path)
            entry.size = len(bytes)
            new.addfile(entry, io.BytesIO(bytes))
    return packed.getvalue()


LATER = b'{"format": 2, "version": "9.0.0", "created_at": "2040-01-01T00:00:00Z"}'


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data[: len(data) // 2], "damaged or cut short"),
        (lambda data: data[:-4], "damaged or cut short"),
        (lambda data: data[:-500] + bytes([data[-500] ^ 1]) + data[-499:], "damaged or cut short"),
        (lambda data: b"", "is not a file that `turnhouse backup` made"),
        (lambda data: repacked(data, "turnhouse-backup.json", LATER), "by Turnhouse 9.0.0"),
        (lambda data: repacked(data, "data/../../escaped", b"x"), "leads out of the home"),
    ],
    ids=["half", "no checksum", "one bit", "empty", "later format", "path that escapes"],
)
def test_a_bad_backup_is_refused_and_nothing_is_restored(house, backup, spoil, message):
    house.connect().once(SCRIPT, "say hi")
    house.cli("backup", backup)
    bad = house.root / "bad.tar.gz"
    bad.write_bytes(spoil(backup.read_bytes()))
    with elsewhere(house) as other:
        assert message in other.cli("restore", bad, code=1).stderr
        assert not files_in(other.home)
        assert not list(other.root.rglob("escaped"))
        other.cli("restore", backup)


def test_a_restore_that_was_cut_short_can_be_run_again(house, backup):
    house.cli("trust", "list")
    (house.home / "sessions.db.bak").write_text("the user's own")
    house.cli("backup", backup)
    with elsewhere(house) as other:
        (other.home / ".restore-left/data").mkdir(parents=True)
        (other.home / ".restore-left/data/sessions.db").write_text("half")
        other.cli("restore", backup)
        assert not list(other.home.glob(".restore-*"))
        assert (other.home / "sessions.db.bak").read_text() == "the user's own"


def test_a_turn_that_was_queued_does_not_run_again_in_the_restored_home(house, probe, backup):
    house.configure("[daemon]\nresume_queued_turns = true\n")
    client = house.connect()
    session, _ = client.hold(PROBE, rounds({"hold": True}))
    queued = client.start(session, "say once", model=SCRIPT)
    house.cli("backup", backup)
    with elsewhere(house) as other:
        other.cli("restore", backup)
        assert other.connect().wait(queued)["error"]["code"] == "interrupted"
