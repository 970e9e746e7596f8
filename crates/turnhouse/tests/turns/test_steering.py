"""`turn.steer`."""

import pytest

from harness import PROBE, SCRIPT, RpcError, eventually, rounds, script


def test_a_steer_joins_at_the_next_round_after_the_results(house):
    client = house.connect()
    session = client.session(SCRIPT, approval="auto")
    wait = ("shell", {"command": "touch waiting; until [ -e go ]; do sleep 0.01; done"})
    turn = client.start(session, script(wait, "find use tabs"))
    eventually((house.work / "waiting").exists)
    house.cli("session", "steer", session, "use", "tabs")
    assert len(client.messages(session)) == 2
    (house.work / "go").touch()

    assert client.wait(turn)["text"] == "yes"
    result, steer = client.messages(session)[2]["content"]
    assert (result["type"], steer) == ("tool_result", {"type": "text", "text": "use tabs"})
    assert [
        each["prompt"]
        for each in house.events("session", "export", session)
        if each["type"] == "steered"
    ] == ["use tabs"]
    with pytest.raises(RpcError, match="has ended"):
        client.call("turn.steer", turn_id=turn, prompt="too late")


def test_a_steer_during_the_last_reply_gets_a_round_of_its_own(house, probe):
    client = house.connect()
    _, turn = client.hold(PROBE, rounds({"hold": True, "say": "first"}))
    client.call("turn.steer", turn_id=turn, prompt=rounds({"say": "steered"}))
    client.once(PROBE, rounds({"release": 1}))
    result = client.wait(turn)
    assert (result["text"], result["rounds"]) == ("steered", 2)


def test_a_steer_that_was_accepted_is_never_lost_to_the_turns_end(house):
    client = house.connect()
    for pause in range(30):
        turn = client.start(client.session(SCRIPT), f"sleep {pause // 3} && say first")
        try:
            client.call("turn.steer", turn_id=turn, prompt="say steered")
        except RpcError:
            assert client.wait(turn)["text"] == "first"
        else:
            assert client.wait(turn)["text"] == "steered"


def test_prompts_that_wait_are_bounded_in_bytes(house, probe):
    watcher, client = house.connect(), house.connect()
    session, turn = watcher.hold(PROBE, rounds({"hold": True}))
    large = "x" * (15 << 20)
    client.call("turn.steer", turn_id=turn, prompt=large)
    with pytest.raises(RpcError, match="steering prompts"):
        client.call("turn.steer", turn_id=turn, prompt=large)
    queued = [client.start(session, large) for _ in range(7)]
    with pytest.raises(RpcError, match="large prompts"):
        client.start(session, large)
    with pytest.raises(RpcError, match="large prompts"):
        client.call("turn.steer", turn_id=queued[1], prompt=large)
    client.call("turn.cancel", turn_id=queued[0])
    client.wait(queued[0])
    client.start(session, large)
    with pytest.raises(RpcError) as refused:
        client.call("turn.steer", turn_id=queued[0], prompt=large)
    assert refused.value.code == -32001
