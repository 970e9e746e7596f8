"""What is synced before something leaves the daemon, by which thread, and in how many syncs."""

import pytest

from harness import PROBE, SCRIPT, of_type, rounds, script
from harness.watched_disk import WatchedDisk

# A busy machine can add a sync to any one turn, so a count is the least of this many.
TRIES = 20


@pytest.fixture
def slow_disk(house):
    """So slow that whatever does not wait for a sync overtakes it."""
    return WatchedDisk(house, sync_ms=20)


@pytest.fixture
def fast_disk(house):
    return WatchedDisk(house, sync_ms=0)


def stored(house, session, kind):
    return of_type(house.events("session", "export", session), kind)


def acknowledge(disk, client, method, **params):
    """Makes a call, and gives its result and the moment at which that was sent."""
    since = disk.now()
    result = client.call(method, **params)
    (moment,) = disk.moments(f'"id":{client.last_id},', '"result"', since=since)
    return result, moment


def test_the_intent_and_all_that_it_sends_are_synced_before_each_provider_call(house, slow_disk):
    probe = house.install("acme")
    prompt = rounds({"calls": [["list", {}]]}, {"say": "done"})
    session = house.connect().once(PROBE, prompt)["session_id"]

    moments = slow_disk.moments('"provider.stream"')
    assert len(moments) == 2
    for count, (moment, request) in enumerate(zip(moments, probe.requests(), strict=True), 1):
        with slow_disk.cut_at(moment) as survivor:
            assert survivor.audit("provider_intent") == house.audit("provider_intent")[:count]
            assert survivor.connect().messages(session) == request["messages"]


@pytest.mark.parametrize(
    ("name", "input", "effect"),
    [
        ("acme_poke", {}, '"tool.call"'),
        # That an extension's tool is read-only is its own claim.
        ("acme_peek", {}, '"tool.call"'),
        # Only the file's content has a bare newline in it.
        ("write", {"path": "a.txt", "content": "one\ntwo"}, "one\ntwo"),
        ("shell", {"command": "echo ran"}, '"echo ran"]'),
    ],
    ids=["extension", "read-only extension", "write", "shell"],
)
def test_a_calls_record_and_start_are_synced_before_it_runs(house, slow_disk, name, input, effect):
    house.install("acme")
    prompt = script((name, input), "say done")
    session = house.connect().once(SCRIPT, prompt, approval="auto")["session_id"]

    with slow_disk.cut_at(slow_disk.moments(effect)[0]) as survivor:
        (record,) = survivor.audit("tool")
        assert (record["name"], record["decision"]) == (name, "allow")
        assert [event["name"] for event in stored(survivor, session, "tool_started")] == [name]
        (result,) = survivor.connect().tool_results(session)
        assert "outcome is unknown" in result["content"]


def test_a_turn_is_synced_before_it_is_accepted_steered_or_shown_to_end(house, slow_disk):
    house.install("acme")
    client = house.connect()
    session, held = client.hold(PROBE, rounds({"hold": True}))
    # It waits behind the other, so no provider call syncs it by the way.
    started, accepted = acknowledge(
        slow_disk, client, "turn.start", session_id=session, prompt="say hi", model=SCRIPT
    )
    _, steered = acknowledge(slow_disk, client, "turn.steer", turn_id=held, prompt="go left")
    client.call("turn.cancel", turn_id=held)
    turn = started["turn_id"]
    result = client.wait(turn)
    assert result["text"] == "hi"

    with slow_disk.cut_at(accepted) as survivor:
        assert survivor.connect().wait(turn)["error"]["code"] == "interrupted"
    with slow_disk.cut_at(steered) as survivor:
        assert "go left" in survivor.cli("session", "export", session, "--json").stdout
    # The first of the event and the result.
    with slow_disk.cut_at(slow_disk.moments(turn, '"completed"')[0]) as survivor:
        assert survivor.connect().wait(turn) == result


def test_the_ending_of_a_turn_that_is_refused_at_once_is_synced_before_it_shows(house, slow_disk):
    house.cli("trust", "disable", "script")
    client = house.connect()
    session = client.session(SCRIPT)
    client.subscribe(session)
    for _ in range(5):
        since = slow_disk.now()
        ending = client.next_turn(session, "say hi")[-1]
        assert ending["error"]["code"] == "trust_disabled"
        with slow_disk.cut_at(slow_disk.moments('"turn_finished"', since=since)[0]) as survivor:
            assert ending in stored(survivor, session, "turn_finished")


def test_a_subscriber_that_joins_during_the_sync_of_an_ending_waits_for_it(house, slow_disk):
    client, watcher = house.connect(), house.connect()
    session = client.session(SCRIPT)
    client.send("turn.run", session_id=session, prompt="say hi")
    # Each subscription replays what the store has, so one comes while the ending is unsynced.
    while not (endings := of_type(watcher.events, "turn_finished")):
        watcher.call("session.unsubscribe", subscription=watcher.subscribe(session))
    with slow_disk.cut_at(slow_disk.moments('"turn_finished"')[0]) as survivor:
        assert stored(survivor, session, "turn_finished") == endings[:1]


def test_a_session_is_synced_before_its_creation_fork_or_deletion_is_acknowledged(house, slow_disk):
    client = house.connect()
    first, created = acknowledge(slow_disk, client, "session.create", model=SCRIPT)
    client.run(first["session_id"], "say hi")
    copy, forked = acknowledge(slow_disk, client, "session.fork", **first)
    _, deleted = acknowledge(slow_disk, client, "session.delete", **first)

    for moment, expected in [(created, [first]), (forked, [copy, first]), (deleted, [copy])]:
        with slow_disk.cut_at(moment) as survivor:
            listed = survivor.connect().call("session.list")["sessions"]
            assert [{"session_id": each["session_id"]} for each in listed] == expected


@pytest.mark.parametrize(("tool_rounds", "expected"), [(0, 2), (1, 4)])
def test_a_turn_takes_two_syncs_and_a_tool_round_two_more(house, fast_disk, tool_rounds, expected):
    house.install("acme")
    client = house.connect()
    session = client.session(PROBE, approval="auto")
    prompt = rounds(*[{"calls": [["acme_poke", {}]]}] * tool_rounds, {"say": "hi"})
    counts = []
    for _ in range(TRIES):
        since = fast_disk.now()
        assert client.run(session, prompt)["text"] == "hi"
        counts.append(len(fast_disk.syncs(since)))
    assert min(counts) == expected, counts


def test_eight_parallel_calls_with_effects_share_one_sync(house, fast_disk):
    house.configure("[extensions.acme.config]\npoke = { parallel = true }\n")
    house.install("acme")
    client = house.connect()
    counts = []
    for number in range(1, TRIES + 1):
        since = fast_disk.now()
        # None returns until all eight have arrived.
        calls = [["acme_poke", {"meet": 8 * number}]] * 8
        prompt = rounds({"calls": calls}, {"say": "hi"})
        assert client.once(PROBE, prompt, approval="auto")["text"] == "hi"
        asked = fast_disk.moments('"provider.stream"', since=since)[0]
        last_called = fast_disk.moments('"tool.call"', since=since)[-1]
        counts.append(len(fast_disk.syncs(asked, last_called)))
    assert min(counts) == 1, counts


def test_even_a_lone_turn_leaves_its_syncs_to_the_commit_thread(house, fast_disk):
    client = house.connect()
    session = client.session(SCRIPT)
    since = fast_disk.now()
    for _ in range(TRIES):
        assert client.run(session, script(("list", {}), "say hi"))["text"] == "hi"
    assert {sync.thread for sync in fast_disk.syncs(since)} == {"commit"}


def test_turns_that_are_pipelined_on_one_connection_share_syncs(house, slow_disk):
    client = house.connect()
    client.once(SCRIPT, "say warm")
    sessions = [client.session(SCRIPT) for _ in range(100)]
    since = slow_disk.now()
    sent = [client.send("turn.run", session_id=each, prompt="say hi") for each in sessions]
    assert [client.reply(each)["text"] for each in sent] == ["hi"] * 100
    # One after another they would take 200.
    assert 2 <= len(slow_disk.syncs(since)) < 50


def test_a_start_closes_hundreds_of_open_turns_in_a_few_syncs(house, fast_disk):
    house.install("acme")
    client = house.connect()
    turns = []
    for _ in range(50):
        session, running = client.hold(PROBE, rounds({"hold": True}))
        turns += [running, *(client.start(session, "never started") for _ in range(5))]
    house.kill()
    since = fast_disk.now()

    client = house.connect()
    assert [client.wait(turn)["error"]["code"] for turn in turns] == ["interrupted"] * 300
    assert 1 <= len(fast_disk.syncs(since)) < 15


def test_a_start_syncs_what_a_killed_daemon_left_before_any_client_can_see_it(house, fast_disk):
    house.connect().once(SCRIPT, "say hi")
    house.kill()
    since = fast_disk.now()
    _, answered = acknowledge(fast_disk, house.connect(), "session.list")
    assert any(sync.path.endswith("-wal") for sync in fast_disk.syncs(since, answered))
