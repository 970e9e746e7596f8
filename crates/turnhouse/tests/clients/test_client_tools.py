"""What an application brings to a session: its own tools, a history, and labels."""

import json

import pytest

from harness import NARROW, PROBE, SCRIPT, RpcError, notices, of_type, rounds, script

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"name": "weather", "description": "Looks", "input_schema": CITY, "read_only": True}
BOOK = {"name": "book", "description": "Books", "input_schema": {"type": "object"}}
ASK = ("weather", {"city": "Lima"})


def begin(house, *steps, **params):
    """Gives a client, and the first request that it is sent."""
    client = house.connect()
    session = client.session(SCRIPT, client_tools=[WEATHER, BOOK], **params)
    client.subscribe(session, approver=True)
    client.start(session, script(*steps))
    return client, client.until("tool_requested", "approval_requested", "turn_finished")[-1]


def answer(client, request, content="cold", **params):
    ids = {key: request[key] for key in ("session_id", "call_id")}
    client.call("tool.result", content=content, **ids, **params)


def result(client):
    return client.until("tool_finished")[-1]


def test_a_call_passes_the_hooks_and_the_record_and_is_answered_once(house, nesting):
    hooks = nesting(hooks=[{"hook": "before_tool_call"}, {"hook": "after_tool_call"}])
    client, request = begin(house, ASK)
    assert (request["name"], request["input"]) == ASK
    [record] = house.audit("tool")
    assert (record["runtime_name"], record["decided_by"]) == ("client:weather", "read_only")
    with pytest.raises(RpcError, match="only text"):
        answer(client, request, [{"type": "tool_use"}])
    answer(client, request)
    with pytest.raises(RpcError, match="has been answered"):
        answer(client, request, "warm")
    assert client.until("turn_finished")[-1]["text"] == "cold"
    assert [it["params"]["tool_name"] for it in hooks.received("hook.")] == ["weather"] * 2


def test_the_schema_and_the_approval_come_first(house):
    client, ending = begin(house, ("weather", {"city": 1}))
    assert "input is invalid" in ending["text"]
    client, asked = begin(house, ("book", {}))
    client.call("approval.answer", approval_id=asked["approval_id"], decision="allow")
    answer(client, client.until("tool_requested")[-1], "full", is_error=True)
    assert result(client).items() >= {"content": "full", "is_error": True}.items()


def test_they_are_that_sessions_alone_and_outlast_a_restart(house):
    session = house.connect().session(SCRIPT, client_tools=[WEATHER], approval="auto")
    house.cli("stop")
    client = house.connect()
    client.subscribe(session)
    assert "weather" in client.next_turn(session, "tools")[-1]["text"]
    assert "weather" not in client.run(session, script(("agent", {"prompt": "tools"})))["text"]
    assert "weather" not in client.once(SCRIPT, "tools")["text"]
    events = client.watched(SCRIPT, "tools", client_tools=[WEATHER, BOOK], tools=["weather"])
    assert notices(events) == []


def test_a_request_survives_a_reconnect_and_reading_calls_run_together(house):
    client, first = begin(house, [ASK, ("weather", {"city": "Oslo"})])
    second = client.until("tool_requested")[-1]
    answer(client, first)
    client.close()
    again = house.connect()
    again.subscribe(second["session_id"], after=second["seq"])
    repeated = again.until("tool_requested")[-1]
    assert (repeated["call_id"], "seq" in repeated) == (second["call_id"], False)
    answer(again, repeated, "colder")
    assert not of_type(again.until("turn_finished"), "tool_requested")
    assert [it["content"] for it in again.tool_results(first["session_id"])] == ["cold", "colder"]


@pytest.mark.parametrize("end", ["timeout", "cancel", "leave", "crash"])
def test_with_no_answer_the_outcome_is_unknown(house, end):
    client, request = begin(
        house, ASK, limits={"tool_timeout_ms": 50 if end == "timeout" else 600_000}
    )
    if end == "cancel":
        client.call("turn.cancel", turn_id=request["turn_id"])
    elif end == "leave":
        client.close()
    elif end == "crash":
        house.kill()
    other = house.connect()
    other.wait(request["turn_id"])
    [stored] = other.tool_results(request["session_id"])
    assert "outcome is unknown" in stored["content"]
    with pytest.raises(RpcError, match="no call with that id"):
        answer(other, request)


def test_a_script_can_call_one(house):
    source = 'return (await tools.weather({city: "Lima"})).toUpperCase()'
    client, request = begin(house, ("code", {"source": source}), approval="auto")
    answer(client, request)
    assert "COLD" in result(client)["content"]


def said(role, *blocks):
    return {"role": role, "content": list(blocks)}


HI, CALL = {"type": "text", "text": "hi"}, {"type": "tool_use", "id": "a", "name": "t", "input": {}}
RESULT = {"type": "tool_result", "tool_use_id": "a", "content": "done"}


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"client_tools": [WEATHER, WEATHER]}, "an earlier tool has its name"),
        ({"client_tools": [WEATHER | {"name": "shell"}]}, "a built-in tool"),
        ({"client_tools": [WEATHER | {"name": "a:b"}]}, "1 to 64 letters"),
        (
            {"client_tools": [WEATHER | {"input_schema": {"required": 1}}]},
            "not a valid JSON Schema",
        ),
        ({"messages": [said("assistant", HI)]}, "has to follow one of the user's"),
        ({"messages": [said("user", HI), said("assistant", CALL)]}, "no result follows"),
        ({"messages": [said("user", HI, RESULT)]}, "one result for each"),
        ({"messages": [said("user", CALL)]}, "its role cannot have"),
        ({"messages": [said("user")]}, "is empty"),
        ({"title": " "}, "title must"),
    ],
)
def test_what_could_never_work_is_refused_and_leaves_no_session(house, params, cause):
    client = house.connect()
    with pytest.raises(RpcError, match=cause):
        client.session(SCRIPT, **params)
    assert client.call("session.list")["sessions"] == []


def test_a_session_begins_from_a_history_with_its_labels(house, narrow):
    history = [
        said("user", HI),
        said("assistant", CALL),
        said("user", RESULT),
        said("assistant", HI),
    ]
    labels = {"title": "Brought", "metadata": {"ticket": 7}}
    session = house.connect().session(NARROW, messages=history, **labels)
    house.kill()
    client = house.connect()
    assert (
        client.run(client.call("session.fork", session_id=session)["session_id"], "more")["rounds"]
        == 1
    )
    assert narrow.requests()[0]["messages"] == [*history, {"role": "user", "content": "more"}]
    assert client.call("session.get", session_id=session).items() >= labels.items()


def test_one_who_joins_in_mid_reply_gets_the_text_so_far(house, probe):
    client = house.connect()
    session, turn = client.hold(PROBE, rounds({"hold": True}))
    client.call("turn.steer", turn_id=turn, prompt="meanwhile")
    late = house.connect()
    late.subscribe(session)
    *_, lagged, delta = late.until("text_delta")
    assert (lagged["replays"], delta["text"]) == (True, "OLD")


def test_the_daemons_feed_tells_of_each_beginning_and_end_once(house):
    watcher = house.connect()
    watcher.call("daemon.subscribe")
    prompt = script(("write", {"path": "hush-hush", "content": ""}))
    house.configure('[approval]\nallow = ["agent"]')
    watcher.call("daemon.reload")
    client, request = begin(house, ("agent", {"prompt": prompt}))
    client.call("approval.answer", approval_id=request["approval_id"], decision="deny")
    client.until("turn_finished")
    house.connect().call("session.delete", session_id=request["session_id"])
    events = watcher.until("session_deleted") + watcher.until("session_deleted")
    beginning = ["session_created", "turn_queued", "turn_started"]
    asked = ["approval_requested", "approval_answered"]
    assert [it["type"] for it in events] == beginning * 2 + asked + ["turn_finished"] * 2 + [
        "session_deleted"
    ] * 2
    assert events[3]["parent_id"] == request["session_id"]
    assert (events[7]["decision"], events[8]["status"]) == ("deny", "completed")
    assert "hush-hush" not in json.dumps(events)
