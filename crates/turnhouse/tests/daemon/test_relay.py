"""Subscribers: replay, reconnects, and the bound on one that does not read."""

import pytest

from harness import PROBE, SCRIPT, RpcError, rounds

MIB = 1 << 20


def stored(events):
    return [event for event in events if "seq" in event]


def test_a_stalled_subscriber_holds_up_nobody_is_bounded_and_misses_no_stored_event(house):
    client, stalled, reading = (house.connect() for _ in range(3))
    session = client.session(SCRIPT)
    stalled.subscribe(session)
    reading.subscribe(session)
    # Each turn streams 4 MiB and then fails, so the history, which a turn does hold, stays small.
    flood = "flood 256 16384 && err enough"
    seen = []
    for turn in range(40):
        client.start(session, flood)
        seen += stored(reading.until("turn_finished"))
        if turn == 3:
            warm = house.memory()
    assert house.memory() - warm < 16 * MIB
    client.start(session, "flood 256 16384")
    seen += stored(reading.until("turn_finished"))

    late = [event for _ in range(41) for event in stalled.until("turn_finished")]
    assert stored(late) == seen
    assert [event["seq"] for event in seen] == list(range(1, len(seen) + 1))
    assert [event["type"] for event in late].count("lagged") == 1
    assert sum(len(event["text"]) for event in late if event["type"] == "text_delta") < 2 * MIB
    assert late[-2]["content"] == [{"type": "text", "text": "x" * 4 * MIB}]


def test_deltas_that_wait_are_merged_and_none_is_lost_within_the_bound(house):
    client, slow = house.connect(), house.connect()
    session = client.session(SCRIPT)
    slow.subscribe(session)
    client.run(session, "flood 20000 10")
    deltas = [event for event in slow.until("turn_finished") if event["type"] == "text_delta"]
    assert "".join(delta["text"] for delta in deltas) == "x" * 200_000
    assert len(deltas) < 2000


def test_reconnecting_with_after_misses_none_and_repeats_none(house):
    client = house.connect()
    session = client.session(SCRIPT)
    for _ in range(10):
        client.start(session, "tool read ;; tool read ;; flood 50 5")
    seen = []
    while sum(event["type"] == "turn_finished" for event in seen) < 10:
        brief = house.connect()
        brief.subscribe(session, after=seen[-1]["seq"] if seen else 0)
        ends_turn = seen and seen[-1].get("stop_reason") == "end_turn"
        seen += stored(brief.until("turn_finished" if ends_turn else "message"))
        brief.close()
    assert seen == house.events("session", "export", session)
    assert [event["seq"] for event in seen] == list(range(1, len(seen) + 1))


def test_one_who_joins_in_mid_reply_is_told_that_it_missed_text(house, probe):
    session, _ = house.connect().hold(PROBE, rounds({"hold": True}))
    late = house.connect()
    late.subscribe(session)
    assert [event.get("seq") for event in late.until("lagged")] == [1, 2, 3, None]


@pytest.mark.parametrize(("size", "limits"), [(65536, {}), (0, {"max_response_bytes": 10_000})])
def test_an_endless_flood_ends_as_budget_exceeded(house, probe, size, limits):
    client = house.connect()
    result = client.once(PROBE, rounds({"flood": size}), limits=limits)
    assert result["error"]["code"] == "budget_exceeded"
    assert client.run(result["session_id"], rounds({"say": "calm"}))["text"] == "calm"


def test_unsubscribing_ends_the_events_and_frees_the_place(house):
    house.configure("[daemon]\nmax_subscriptions = 2\n")
    client = house.connect()
    left, kept = client.session(SCRIPT), client.session(SCRIPT)
    subscription = client.subscribe(left)
    client.subscribe(kept)
    with pytest.raises(RpcError, match="too many subscriptions"):
        client.subscribe(kept)
    assert client.call("session.unsubscribe", subscription=subscription) is True
    assert client.call("session.unsubscribe", subscription=subscription) is False

    client.run(left, "say unseen")
    client.run(kept, "say seen")
    assert {event["session_id"] for event in client.until("turn_finished")} == {kept}
    client.subscribe(left)
