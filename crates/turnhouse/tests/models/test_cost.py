"""Usage and cost, for a call, a turn, a session and the whole log."""

import pytest

from harness import NARROW, SCRIPT, of_type

USAGE = {
    "input_tokens": 1000,
    "output_tokens": 100,
    "cache_read_input_tokens": 10_000,
    "cache_creation_input_tokens": 500,
}
PRICE = f'[prices."{NARROW}"]\ninput = 3\noutput = 15.0\ncache_read = 0.3\n'
CALL = 0.009


def test_cost_adds_up_from_calls_to_turns_to_the_session(house, narrow):
    house.configure(PRICE)
    say = {"say": "hi", "usage": USAGE}
    narrow.tell("plan", [{"calls": [["list", {}]], "usage": USAGE}, say, say])
    narrow.tell("summaries", [say])
    client = house.connect()
    events = client.watched(NARROW, "hi")
    session = events[0]["session_id"]
    assert [each.get("cost") for each in of_type(events, "message")] == [None, CALL, None, CALL]
    assert events[-1]["cost"] == 2 * CALL
    assert "11500 tokens in, 100 out, cost 0.0090" in house.cli("run", "-s", session, "hi").stderr
    assert client.call("session.compact", session_id=session)["cost"] == CALL
    assert [each["cost"] for each in house.audit("provider_outcome")] == [CALL] * 4

    assert "cost" not in client.run(session, "say free", model=SCRIPT)
    house.cli("stop")
    shown = house.json("session", "show", session)
    assert shown["cost"] == pytest.approx(4 * CALL)
    assert shown["usage"]["output_tokens"] == 401
    assert "401 out, cost 0.0360" in house.cli("session", "show", session).stdout


def test_the_summary_has_a_row_with_a_bar_for_each_day_and_model(house, narrow):
    assert house.cli("audit", "summary").stdout == "no provider calls are on record\n"
    house.configure(PRICE)
    busy = {"fail": {"kind": "overloaded", "retry_after_ms": 1}}
    narrow.tell("plan", [busy, {"say": "hi", "usage": USAGE}])
    client = house.connect()
    client.once(NARROW, "hi")
    session = client.once(SCRIPT, "say hi")["session_id"]
    house.cli("trust", "disable", "script")
    client.once(SCRIPT, "say hi")
    house.cli("stop")
    log = house.home / "audit.jsonl"
    today = house.audit()[0]["timestamp"][:4]
    lines = log.read_text().splitlines(keepends=True)
    log.write_text(
        "".join(x.replace(f'"{today}-', '"1999-') if "narrow" in x else x for x in lines)
    )

    summary = house.json("audit", "summary")
    counts = [
        (row["day"][:4], row["model"], row["calls"], row["errors"], row["refusals"], row["cost"])
        for row in summary["rows"]
    ]
    assert counts == [("1999", NARROW, 2, 1, 0, CALL), (today, SCRIPT, 1, 0, 1, None)]
    assert summary["rows"][0]["usage"] == USAGE
    assert summary["rows"][0]["p50_ms"] == house.audit("provider_outcome")[1]["duration_ms"]
    assert (summary["total"]["calls"], summary["total"]["cost"]) == (3, CALL)

    header, big, tiny, total = house.cli("audit", "summary").stdout.splitlines()
    assert header.split()[:5] == ["DAY", "MODEL", "CALLS", "ERRORS", "REFUSED"]
    assert (big.split()[-1], tiny.split()[-1]) == ("█" * 20, "▏")
    assert total.split()[:7] == ["total", "3", "1", "1", "11501", "101", "0.0090"]
    assert house.json("audit", "summary", "--since", "2000-01-01")["total"]["calls"] == 1
    assert house.json("audit", "summary", "-s", session)["total"]["refusals"] == 0


@pytest.mark.parametrize("price", ["-1", "nan", "inf"])
def test_a_price_that_is_no_amount_is_refused(house, price):
    house.configure(f'[prices."{SCRIPT}"]\noutput = 1\ninput = {price}')
    assert "line 3: a price must be" in house.cli("start", code=1).stderr
