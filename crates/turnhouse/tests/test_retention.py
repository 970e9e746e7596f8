"""`[retention]`. Age is made by moving the stored times back."""

import os
import sqlite3
import time
from contextlib import closing

from harness import SCRIPT, eventually, script

DAY = 86_400


def age(house, session, days):
    with closing(sqlite3.connect(house.home / "sessions.db")) as db, db:
        created = "strftime('%Y-%m-%dT%H:%M:%SZ', 'now', '-100 days')"
        db.execute(f"UPDATE sessions SET created_at = {created} WHERE id = ?", [session])
        moved = f"json_set(json, '$.at_ms', (json ->> 'at_ms') - {days * DAY * 1000})"
        db.execute(f"UPDATE events SET json = {moved} WHERE session_id = ?", [session])


def test_only_sessions_that_nobody_has_used_for_that_long_are_deleted(house):
    client = house.connect()

    def family():
        parent = client.once(SCRIPT, script(("agent", {"prompt": "say hi"})))["session_id"]
        return parent, client.call("session.list", parent_id=parent)["sessions"][0]["session_id"]

    def remaining():
        return {each["session_id"] for each in house.json("session", "list")["sessions"]}

    old, revived = family(), family()
    recent, watched = (client.once(SCRIPT, "say hi")["session_id"] for _ in range(2))
    for session in [*old, revived[0], watched]:
        age(house, session, 31)
    for session in [revived[1], recent]:
        age(house, session, 29)
    house.cli("restart")
    assert len(remaining()) == 6

    house.connect().subscribe(watched)
    records = house.audit()
    house.configure("[retention]\nsessions_days = 30")
    eventually(
        lambda: remaining() and "deleted old" in (house.home / "logs/daemon.log").read_text()
    )
    assert remaining() == {*revived, recent, watched}
    assert house.audit() == records


def test_old_spilled_output_goes_and_its_session_stays(house):
    client = house.connect()
    prompt = script(("code", {"source": "return 'x'.repeat(99999)"}))
    session = client.session(SCRIPT)
    for _ in range(2):
        client.run(session, prompt)
    older, newer = sorted((house.home / "spill" / session).iterdir())
    os.utime(older, (0, time.time() - 8 * DAY))
    house.cli("stop")
    house.configure("[retention]\nspill_days = 7")

    assert house.connect().run(session, "say on")["text"] == "on"
    eventually(lambda: not older.exists())
    assert newer.exists()
