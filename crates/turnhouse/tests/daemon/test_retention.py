"""`[retention]`. Age is made by moving the stored times back."""

import os
import sqlite3
import time
from contextlib import closing

import pytest

from harness import SCRIPT, eventually, script

DAY = 86_400


def age(house, session, days):
    with closing(sqlite3.connect(house.home / "sessions.db")) as db, db:
        created = "strftime('%Y-%m-%dT%H:%M:%SZ', 'now', '-100 days')"
        db.execute(f"UPDATE sessions SET created_at = {created} WHERE id = ?", [session])
        moved = f"json_set(json, '$.at_ms', (json ->> 'at_ms') - {days * DAY * 1000})"
        db.execute(f"UPDATE events SET json = {moved} WHERE session_id = ?", [session])


def remaining(house):
    return {each["session_id"] for each in house.json("session", "list")["sessions"]}


def retain(house, setting, more=""):
    house.configure(f"{more}\n[retention]\n{setting}")
    house.cli("session", "list")


def log_after(house, words):
    log = house.home / "logs/daemon.log"
    return eventually(lambda: words in (text := log.read_text()) and text)


@pytest.mark.parametrize("subscribed", [0, 1], ids=["parent", "child"])
def test_only_sessions_that_nobody_has_used_for_that_long_are_deleted(house, subscribed):
    client = house.connect()

    def family():
        parent = client.once(SCRIPT, script(("agent", {"prompt": "say hi"})))["session_id"]
        return parent, client.call("session.list", parent_id=parent)["sessions"][0]["session_id"]

    old, revived, watched = family(), family(), family()
    recent = client.once(SCRIPT, "say hi")["session_id"]
    for session in [*old, *watched, revived[0]]:
        age(house, session, 31)
    for session in [revived[1], recent]:
        age(house, session, 29)
    house.cli("restart")
    assert len(remaining(house)) == 7

    house.connect().subscribe(watched[subscribed])
    records = house.audit()
    retain(house, "sessions_days = 30")
    assert old[0] in log_after(house, "deleted old sessions")
    assert remaining(house) == {*revived, *watched, recent}
    assert house.audit()[: len(records)] == records
    deletions = {(it["session_id"], it["actor"]) for it in house.audit("deletion")}
    assert deletions == {(session, "retention") for session in old}


@pytest.mark.parametrize("last_event", ["json_set(json, '$.at_ms', 0)", "'{damaged'"])
def test_a_last_event_with_no_true_time_does_not_decide(house, last_event):
    client = house.connect()
    old, recent = (client.once(SCRIPT, "say hi")["session_id"] for _ in range(2))
    age(house, old, 31)
    age(house, recent, 0)
    with closing(sqlite3.connect(house.home / "sessions.db")) as db, db:
        db.execute(f"UPDATE events SET json = {last_event} WHERE json ->> 'type' = 'turn_finished'")
    retain(house, "sessions_days = 30")
    log_after(house, "deleted old sessions")
    assert remaining(house) == {recent}


def test_taking_the_setting_back_stops_the_deleting(house):
    client = house.connect()
    for _ in range(3):
        age(house, client.once(SCRIPT, "say hi")["session_id"], 31)
    house.cli("stop")
    permissions = ["providers.register", "tools.register", "session.lifecycle"]
    hook = house.install("hook", permissions=permissions, hooks=[{"hook": "on_session_end"}])
    wait = {"python": "import wire; wire.wait_until_told('go')", "result": {"action": "continue"}}
    hook.tell("on_session_end", {"fail": wait})
    patient = "[daemon]\nhook_ms = 60000"

    retain(house, "sessions_days = 30", patient)
    eventually(lambda: hook.received("hook.handle"))
    retain(house, "", patient)
    hook.tell("go")
    log_after(house, "deleted old sessions")
    assert len(remaining(house)) == 2


def test_old_spilled_output_goes_unless_it_is_in_use_or_only_linked_to(house):
    client = house.connect()
    prompt = script(("code", {"source": "return 'x'.repeat(99999)"}))
    idle, busy = client.session(SCRIPT), client.session(SCRIPT)
    for session in (idle, idle, busy):
        client.run(session, prompt)
    older, newer = sorted((house.home / "spill" / idle).iterdir())
    (needed,) = (house.home / "spill" / busy).iterdir()
    (linked := house.work / "notes.txt").write_text("mine")
    (house.home / "spill" / "link").symlink_to(house.work)
    for file in (older, needed, linked):
        os.utime(file, (0, time.time() - 8 * DAY))
    client.start(busy, "sleep 100000")

    retain(house, "spill_days = 7")
    log_after(house, "deleted old spilled output")
    assert [file.exists() for file in (older, newer, needed, linked)] == [False, True, True, True]
    assert client.run(idle, "say on")["text"] == "on"
