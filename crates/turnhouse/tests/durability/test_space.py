"""A full disk loses nothing that was acknowledged, and deleting gives space back."""

import os
import shutil
import signal
import sqlite3
from contextlib import closing
from unittest.mock import ANY

import pytest

from harness import PROBE, SCRIPT, RpcError, eventually, is_alive, rounds
from harness.small_disk import SmallDisk


def store_bytes(house):
    return b"".join(path.read_bytes() for path in house.home.glob("sessions.db*"))


def big_session(client, mib):
    session = client.session(SCRIPT)
    for _ in range(mib):
        assert client.run(session, "flood 1 1048576")["status"] == "completed"
    return session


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


@pytest.mark.parametrize("daemon", ["running", "stopped"])
def test_deleting_works_on_a_full_disk_and_frees_space(house, daemon):
    disk = SmallDisk(house, mib=48)
    client = house.connect()
    kept = client.once(SCRIPT, "say kept")["session_id"]
    big = big_session(client, 4)
    # A start sets aside the space that deleting takes.
    house.cli("stop")
    house.cli("start")
    if daemon == "stopped":
        house.cli("stop")
    disk.fill()

    house.cli("session", "delete", big)
    assert disk.free_bytes() > 4 << 20
    assert house.connect().run(kept, "find kept")["text"] == "yes"
    house.cli("audit", "verify")


def test_the_file_shrinks_when_a_session_is_deleted(house):
    client = house.connect()
    big = big_session(client, 4)
    kept = client.once(SCRIPT, "say kept")["session_id"]
    assert len(store_bytes(house)) > 4 << 20
    client.call("session.delete", session_id=big)
    assert len(store_bytes(house)) < 1 << 20
    assert client.run(kept, "find kept")["text"] == "yes"


@pytest.mark.parametrize("padding", [0, 100_000], ids=["short", "in pages of its own"])
def test_deleted_text_is_in_no_file_of_the_store(house, padding):
    client = house.connect()
    sessions = [client.session(SCRIPT) for _ in range(2)]
    for _ in range(20):
        for session, word in zip(sessions, ["quince", "medlar"], strict=True):
            client.run(session, f"say {word}{' ' * (padding // 20)}{word}")
    assert b"quince" in store_bytes(house)
    client.call("session.delete", session_id=sessions[0])
    assert b"quince" not in store_bytes(house)
    assert b"medlar" in store_bytes(house)


def test_after_a_stop_the_one_file_has_everything(house):
    client = house.connect()
    results = [client.once(SCRIPT, f"say {number}") for number in range(5)]
    house.cli("stop")
    assert [path.name for path in house.home.glob("sessions.db*")] == ["sessions.db"]
    with closing(sqlite3.connect(shutil.copy(house.home / "sessions.db", house.root))) as copy:
        turns = copy.execute("SELECT id FROM turns WHERE finished_seq IS NOT NULL").fetchall()
    assert sorted(turns) == sorted((result["turn_id"],) for result in results)


def test_a_copy_that_sqlite_made_goes_back_into_wal_mode(house):
    session = house.connect().once(SCRIPT, "say kept")["session_id"]
    house.cli("stop")
    store, copy = house.home / "sessions.db", house.root / "copy.db"
    with closing(sqlite3.connect(store)) as database:
        database.execute("VACUUM INTO ?", [str(copy)])
    copy.replace(store)

    assert house.connect().run(session, "find kept")["text"] == "yes"
    with closing(sqlite3.connect(store)) as database:
        assert database.execute("PRAGMA journal_mode").fetchone() == ("wal",)


def test_a_delete_that_a_crash_cuts_short_is_finished_by_the_next_daemon(house):
    client = house.connect()
    big = big_session(client, 8)
    pid = house.pid()
    client.send("session.delete", session_id=big)
    with closing(sqlite3.connect(house.home / "sessions.db")) as database:
        eventually(lambda: not database.execute("SELECT 1 FROM sessions").fetchall())
        os.kill(pid, signal.SIGKILL)
    eventually(lambda: not is_alive(pid))
    house.cli("start")
    eventually(lambda: len(store_bytes(house)) < 1 << 20)
