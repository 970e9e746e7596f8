"""Damage to a row or a page of sessions.db costs only what it touches, and `doctor` names it."""

import os
import random
import shutil
import sqlite3
from contextlib import closing

import pytest

from harness import PROBE, SCRIPT, notices, of_type, rounds, script

PAGE = 4096
NOT_UTF8 = "CAST(x'7b22ff' AS TEXT)"


def sql(house, statement, *values):
    with closing(sqlite3.connect(house.home / "sessions.db")) as database, database:
        cursor = database.execute(statement, values)
        assert cursor.rowcount
        return cursor.fetchall()


def problems(house, *flags, code=1):
    lines = house.cli("doctor", *flags, code=code).stdout.splitlines()
    return "\n".join(line for line in lines if " store" in line or " repair" in line)


def listed(client):
    return {session["session_id"] for session in client.call("session.list")["sessions"]}


@pytest.fixture
def sessions(house):
    """One to damage, and another, each with a tool round and a second turn. No daemon runs."""
    client = house.connect()
    ids = [client.session(SCRIPT, approval="auto") for _ in range(2)]
    for id in ids:
        client.run(id, script(("remember", {"text": f"of {id}"}), "say apple"))
        client.run(id, "say pear")
    house.cli("stop")
    return ids


ROWS = {
    "an event": "UPDATE events SET json = '{' || json WHERE session_id = ? AND seq = 3",
    "an event's bytes": f"UPDATE events SET json = {NOT_UTF8} WHERE session_id = ? AND seq = 1",
    "a lost event": "DELETE FROM events WHERE session_id = ? AND seq = 3",
    "the last event": "DELETE FROM events WHERE rowid = "
    "(SELECT max(rowid) FROM events WHERE session_id = ?)",
    "the settings": "UPDATE sessions SET settings = substr(settings, 2) WHERE id = ?",
    "the settings' bytes": f"UPDATE sessions SET settings = {NOT_UTF8} WHERE id = ?",
    "the model": "UPDATE sessions SET model = 'no colons' WHERE id = ?",
    "the parent": "UPDATE sessions SET parent_id = id WHERE id = ?",
    "a turn's start": "UPDATE turns SET queued_seq = 999, finished_seq = NULL "
    "WHERE session_id = ? AND queued_seq = 1",
    "a lost session": "DELETE FROM sessions WHERE id = ?",
    "a turn": "UPDATE turns SET finished_seq = 999 WHERE session_id = ? AND queued_seq = 1",
    "a lost turn": "DELETE FROM turns WHERE session_id = ? AND queued_seq = 1",
}


@pytest.mark.parametrize("statement", ROWS.values(), ids=ROWS.keys())
def test_a_damaged_row_is_named_repaired_and_keeps_no_other_from_working(
    house, sessions, statement
):
    hurt, other = sessions
    sql(house, statement, hurt)

    client = house.connect()
    assert other in listed(client)
    assert client.run(other, "find apple")["text"] == "yes"
    found = problems(house)
    assert hurt in found
    assert other not in found
    assert "doctor --repair" in found

    assert hurt in problems(house, "--repair", code=0)
    assert hurt not in problems(house, code=0)
    assert len(list(house.home.glob("sessions.*.damaged"))) == 1
    assert "pear" in house.cli("session", "export", hurt).stdout
    house.cli("session", "delete", hurt)
    assert listed(client) == {other}
    assert client.run(other, "find pear")["text"] == "yes"
    house.cli("audit", "verify")


@pytest.mark.parametrize("row", ["an event", "the settings", "the model", "the parent", "a turn"])
def test_a_damaged_session_can_be_shown_and_deleted_with_no_repair(house, sessions, row):
    hurt, _ = sessions
    sql(house, ROWS[row], hurt)
    assert hurt in house.cli("session", "list").stdout
    assert "pear" in house.cli("session", "show", hurt).stdout
    house.cli("session", "delete", hurt)
    assert "damaged" not in problems(house, code=0)


def test_a_session_with_damaged_settings_runs_no_turn(house, sessions):
    hurt, _ = sessions
    sql(house, ROWS["the settings"], hurt)
    assert "settings are damaged" in house.connect().run(hurt, "say hi")["error"]["message"]


def test_a_damaged_memory_is_named_and_the_others_are_recalled(house, sessions):
    sql(house, f"UPDATE memories SET text = {NOT_UTF8} WHERE id = 1")
    client = house.connect()
    assert f"of {sessions[1]}" in [each["text"] for each in client.call("memory.list")["memories"]]
    assert "memory 1 is damaged" in problems(house)
    problems(house, "--repair", code=0)
    assert sessions[1] in client.tool("recall", {"query": "of"})["content"]


def test_a_session_goes_on_after_any_one_of_its_messages_is_damaged(house, probe):
    client = house.connect()
    original = client.once(PROBE, rounds({"calls": [["list", {}]]}, {"say": "done"}))["session_id"]
    messages = of_type(house.events("session", "export", original), "message")
    assert len(messages) == 4
    forks = [client.call("session.fork", session_id=original)["session_id"] for _ in messages]
    house.cli("stop")
    for fork, message in zip(forks, messages, strict=True):
        sql(
            house,
            "UPDATE events SET json = '' WHERE session_id = ? AND seq = ?",
            fork,
            message["seq"],
        )

    client = house.connect()
    for fork, message in zip(forks, messages, strict=True):
        page = client.call("session.get", session_id=fork)
        assert page["damaged"] == [message["seq"]]
        assert f"event {message['seq']} is damaged" in house.cli("session", "export", fork).stderr
        client.subscribe(fork, after=page["last_seq"])
        events = client.next_turn(fork, rounds({"say": "back"}))
        assert events[-1]["text"] == "back"
        assert "history is damaged" in notices(events)[0]
        sent = probe.requests()[-1]["messages"]
        blocks = [block for each in sent for block in each["content"] if isinstance(block, dict)]
        calls = [block["id"] for block in of_type(blocks, "tool_use")]
        assert calls == [block["tool_use_id"] for block in of_type(blocks, "tool_result")]
        assert sent[0]["role"] == "user"


def test_a_damaged_event_of_an_open_turn_does_not_keep_the_daemon_from_starting(house, probe):
    client = house.connect()
    held = [client.hold(PROBE, rounds({"hold": True})) for _ in range(3)]
    house.kill()
    for seq, (session, _) in enumerate(held, 1):
        sql(house, "UPDATE events SET json = 'x' WHERE session_id = ? AND seq = ?", session, seq)

    client = house.connect()
    for session, turn in held:
        assert client.wait(turn)["error"]["code"] == "interrupted"
        assert client.run(session, "say back", model=SCRIPT)["text"] == "back"
        assert session in problems(house)


@pytest.mark.parametrize("fill", [bytes, random.Random(1).randbytes], ids=["zeros", "noise"])
def test_after_damage_to_any_one_page_only_what_was_on_it_is_lost(house, fill):
    client = house.connect()
    events = {}
    for padding in (0, 1500, 5000):
        prompt = script(("remember", {"text": "pear"}), "say apple" + "!" * padding)
        id = client.once(SCRIPT, prompt, approval="auto")["session_id"]
        events[id] = house.events("session", "export", id)
    house.cli("stop")
    sound = shutil.copytree(house.home, house.root / "sound")
    content = (sound / "sessions.db").read_bytes()

    # A page of zeros is a free one.
    for offset in (at for at in range(0, len(content), PAGE) if any(content[at : at + PAGE])):
        shutil.rmtree(house.home)
        shutil.copytree(sound, house.home)
        with (house.home / "sessions.db").open("r+b") as store:
            os.pwrite(store.fileno(), fill(PAGE), offset)
        print("page", offset // PAGE + 1)

        client = house.connect()
        assert client.once(SCRIPT, "say new")["text"] == "new"
        assert "damaged" in problems(house)
        damage = " ".join(client.call("store.repair")["damage"])
        assert client.call("store.repair") == {"damage": []}
        for id, before in events.items():
            if id not in damage:
                client.subscribe(id)
                assert client.until("turn_finished") == before
                assert client.run(id, "find apple")["text"] == "yes"
                client.until("turn_finished")
        # No page has a part of every session, unless it is the one with their settings.
        assert "settings" in damage or sum(id in damage for id in events) < len(events)
        client.close()
        house.cli("stop")


def test_a_page_that_is_damaged_under_a_running_daemon_is_set_aside_when_it_is_met(house, sessions):
    ((root,),) = sql(house, "SELECT rootpage FROM sqlite_schema WHERE name = 'memories'")
    client = house.connect()
    with (house.home / "sessions.db").open("r+b") as store:
        os.pwrite(store.fileno(), bytes(PAGE), (root - 1) * PAGE)

    assert client.call("memory.list")["memories"] == []
    assert [client.run(id, "find apple")["text"] for id in sessions] == ["yes", "yes"]
    assert "the store was rebuilt" in problems(house)


def test_a_store_that_was_emptied_is_named(house, sessions):
    (house.home / "sessions.db").write_bytes(b"")
    assert "was found empty" in problems(house)


def test_a_repair_of_a_sound_store_changes_nothing(house, sessions):
    before = [house.events("session", "export", id) for id in sessions]
    assert "found nothing damaged" in problems(house, "--repair", code=0)
    assert [house.events("session", "export", id) for id in sessions] == before
    assert not list(house.home.glob("*.damaged"))


def test_a_rebuild_keeps_the_write_ahead_log_while_another_program_reads(house, sessions):
    sql(house, ROWS["an event"], sessions[0])
    client = house.connect()
    with closing(sqlite3.connect(house.home / "sessions.db")) as reader:
        reader.executescript("BEGIN; SELECT * FROM events")
        newest = client.once(SCRIPT, "say newest")
        assert client.call("store.repair")["damage"]
    house.kill()
    assert house.connect().wait(newest["turn_id"]) == newest


def test_a_fork_that_meets_a_damaged_page_is_made_after_the_rebuild(house):
    session = house.connect().once(SCRIPT, "say apple ;; " + "x" * 3 * PAGE)["session_id"]
    house.cli("stop")
    store = house.home / "sessions.db"
    page = store.read_bytes().index(b"x" * (PAGE - 4)) // PAGE
    with store.open("r+b") as file:
        os.pwrite(file.fileno(), b"\xff" * PAGE, page * PAGE)

    client = house.connect()
    fork = client.call("session.fork", session_id=session)["session_id"]
    assert list(house.home.glob("sessions.*.damaged"))
    assert client.run(fork, "find apple")["text"] == "yes"


def test_events_of_several_megabytes_are_whole_after_a_fork_and_a_rebuild(house, sessions):
    client = house.connect()
    prompt = "say hi ;; " + "日本" * 400_000
    large = client.once(SCRIPT, prompt)["session_id"]
    fork = client.call("session.fork", session_id=large)["session_id"]
    house.cli("stop")
    sql(house, "DELETE FROM event_parts WHERE session_id = ? AND seq = 3 AND part = 1", large)

    assert f"event 3 of session {large} is damaged" in problems(house, "--repair", code=0)
    assert house.events("session", "export", large)[0]["prompt"] == prompt
    assert house.connect().messages(fork)[0]["content"] == prompt
