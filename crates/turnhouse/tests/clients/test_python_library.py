"""The installed wheel's client. The blocking one runs the other, so most cases cover both."""

import asyncio
import datetime
import importlib
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel

from harness import PROBE, SCRIPT, of_type, rounds, script
from harness.packages import run
from harness.relay import Relay


@pytest.fixture
def turnhouse(house, packages, monkeypatch):
    """The package, in a process that has the house's environment."""
    for name in list(os.environ):
        monkeypatch.delenv(name)
    for name, value in packages.environment(house).items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(house.work)
    monkeypatch.syspath_prepend(packages.python)
    module = importlib.import_module("turnhouse")
    assert module.__file__.startswith(str(packages.python))
    return module


@pytest.fixture
def client(turnhouse):
    with turnhouse.Client() as client:
        yield client


@pytest.fixture
def relay(house):
    relay = Relay(house.root / "relay", house.json("start")["socket"])
    yield relay
    relay.close()


@pytest.fixture
def relayed(turnhouse, relay):
    with turnhouse.Client(socket=relay.path) as client:
        yield client


def until(events, kind):
    return next(event for event in events if event["type"] == kind)


def text(events):
    return "".join(event["text"] for event in of_type(events, "text_delta"))


def test_the_package_offers_all_of_the_kit(turnhouse):
    assert set(turnhouse._kit.__all__) < set(turnhouse.__all__)


def test_a_daemon_that_cannot_be_used_is_a_clear_error(turnhouse, house, monkeypatch):
    def refusal(**options):
        with pytest.raises(turnhouse.DaemonUnavailable) as raised, turnhouse.Client(**options):
            pass
        return str(raised.value)

    assert "put Turnhouse on PATH" in refusal(program="no-such-program")
    assert "no daemon is listening" in refusal(socket=house.root / "nothing")
    house.configure("model = ")
    assert "config.toml" in refusal()
    house.configure("")
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert "belongs to another user" in refusal()


def test_each_failure_has_its_error(turnhouse, client):
    session = client.session(model=SCRIPT)
    with pytest.raises(turnhouse.TurnFailed, match="no luck") as raised:
        list(session.start("err no luck"))
    assert raised.value.code == "provider_error"
    with pytest.raises(turnhouse.OutputInvalid, match="schema"):
        session.run('emit "x"', output=list[int])
    with pytest.raises(turnhouse.OutputInvalid, match="month"):
        session.run('emit "x"', output=Annotated[str, AfterValidator(no_such_month)])
    with pytest.raises(turnhouse.RpcError, match="32 MiB"):
        session.run("x" * 2**25)
    done = session.run("say hi").details["turn_id"]
    for turn_id in ("unknown", done):
        with pytest.raises(turnhouse.RpcError) as raised:
            client.session(model=SCRIPT).join(turn_id)
        assert raised.value.data == {"code": "not_found"}
    client.close()
    with pytest.raises(turnhouse.DaemonUnavailable, match="closed"):
        session.run("say hi")


def no_such_month(_):
    raise ValueError("no such month")


class Trip(BaseModel):
    day: datetime.date


def test_what_a_function_returns_or_raises_reaches_the_model(turnhouse, client, caplog):
    def postpone(trip: "Trip", days: int = 1):
        return Trip(day=trip.day + datetime.timedelta(days))

    async def full():
        raise turnhouse.Failure("no rooms")

    async def leave():
        raise SystemExit

    tools = [postpone, full, leave, turnhouse.Tool(lambda: 1 / 0, name="broken")]
    tools += [turnhouse.Tool(lambda: "x" * 2**25, name="huge")]
    session = client.session(model=SCRIPT, tools=tools, approval="auto")

    def result(name, **input):
        return session.run(script((name, input))).text

    assert result("postpone", trip={"day": "2030-01-31"}) == '{"day":"2030-02-01"}'
    assert "trip.day" in result("postpone", trip={"day": "soon"})
    assert (result("full"), caplog.text) == ("no rooms", "")
    assert result("broken") == "ZeroDivisionError: division by zero"
    assert "the tool `broken` failed" in caplog.text
    assert "SystemExit" in result("leave")
    assert "32 MiB" in result("huge")
    assert "resumed without" in client.resume(session.id).run("tool full").text
    assert session.run("tools").text == "postpone,full,leave,broken,huge"
    assert "shell" in client.session(model=SCRIPT, tools=[full, "*"]).run("tools").text
    with pytest.raises(ValueError, match="two tools"):
        client.session(tools=[full, full])


def test_only_a_clear_yes_approves(client, caplog):
    def book():
        return "booked"

    def outcome(on_approval):
        caplog.clear()
        session = client.session(model=SCRIPT, tools=[book], on_approval=on_approval)
        return session.run("tool book").text

    assert outcome(lambda _: "allow_session") == "booked"
    assert "too dear" in outcome(lambda _: {"decision": "deny", "reason": "too dear"})
    for broken in (None, lambda _: None, lambda _: "yes", lambda _: 1 / 0):
        assert outcome(broken) != "booked"
        assert "denied" in caplog.text


def test_a_child_agents_approval_is_asked_too(house, client):
    write = script(("write", {"path": "a.txt", "content": "A"}))
    session = client.session(model=SCRIPT, on_approval=lambda _: True)
    session.run(script(("agent", {"prompt": write})))
    assert (house.work / "a.txt").read_text() == "A"


@pytest.mark.parametrize("is_back", ["in mid-reply", "after the end"])
def test_no_text_is_doubled_or_lost_by_a_reconnect(house, probe, relay, relayed, is_back):
    # It says the first letter, and the rest once a second call has come.
    prompt = rounds({"meet": 2, "say": "abc"})
    turn = relayed.session(model=PROBE).start(prompt)
    until(turn, "text_delta")
    other = house.connect()
    if is_back == "in mid-reply":
        relay.cut()
        relay.wait_for("text_delta")
        other.once(PROBE, prompt)
    else:
        with relay.outage():
            other.once(PROBE, prompt)
            other.wait(turn.id)
    events = list(turn)
    assert text(events) == "abc"
    seqs = [event["seq"] for event in events if "seq" in event]
    assert seqs == list(range(1, len(seqs) + 1))


@pytest.mark.parametrize("returns", ["during the outage", "after it"])
def test_a_function_runs_once_across_a_reconnect(relay, relayed, returns):
    calls, running, go = [], threading.Event(), threading.Event()

    def book():
        calls.append(1)
        running.set()
        go.wait()
        return "booked"

    session = relayed.session(model=SCRIPT, tools=[book], approval="auto")
    turn = session.start("tool book", key="once")
    running.wait()
    again = [session.join(turn.id), session.start("tool book", key="once")]
    with relay.outage():
        if returns == "during the outage":
            go.set()
    if returns == "after it":
        relay.wait_for("tool_requested")
        go.set()
    assert [each.result().text for each in (turn, *again)] == ["booked"] * 3
    assert (len(calls), len(of_type(turn, "tool_requested"))) == (1, 1)


def test_one_who_joins_answers_only_what_still_waits(turnhouse, client):
    calls, stuck = [], threading.Event()

    def note(word: str):
        calls.append(word)
        return word

    async def undecided(request):
        if request["input"].get("word") == "last":
            stuck.set()
            await asyncio.Event().wait()
        return True

    nested = ("code", {"source": 'await tools.note({word: "nested"})'})
    with turnhouse.Client() as first:
        session = first.session(model=SCRIPT, tools=[note, "code"], on_approval=undecided)
        turn = session.start(
            script(("note", {"word": "first"}), nested, ("note", {"word": "last"}))
        )
        stuck.wait()
    resumed = client.resume(session.id, tools=[note], on_approval=lambda _: True)
    assert text(resumed.join(turn.id)) == "last"
    assert calls == ["first", "nested", "last"]


def test_a_timeout_or_a_cancel_stops_the_function(house, turnhouse):
    async def main():
        steps = asyncio.Queue()

        async def stall():
            steps.put_nowait("began")
            try:
                await asyncio.Event().wait()
            finally:
                steps.put_nowait("stopped")

        async with turnhouse.AsyncClient() as client:
            options = {"model": SCRIPT, "tools": [stall], "approval": "auto"}
            session = await client.session(**options, limits={"tool_timeout_ms": 1000})
            turn = await session.start("tool stall ;; sleep 600000")
            assert [await steps.get(), await steps.get()] == ["began", "stopped"]
            await turn.cancel()
            with pytest.raises(turnhouse.TurnFailed, match="canceled"):
                await turn.result()

            session = await client.session(**options)
            running = asyncio.create_task(session.run("tool stall"))
            assert await steps.get() == "began"
            running.cancel()
            assert await steps.get() == "stopped"

            turn = await session.start("tool stall")
            assert await steps.get() == "began"
        assert steps.get_nowait() == "stopped"
        with pytest.raises(turnhouse.Disconnected, match="closed"):
            await turn.result()
        house.connect().call("turn.cancel", turn_id=turn.id)

    asyncio.run(main())


def test_ctrl_c_cancels_the_turn(house, turnhouse):
    # A shell starts its background jobs with the signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    released = threading.Event()

    def interrupt():
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        released.wait()

    with pytest.raises(KeyboardInterrupt), turnhouse.Client() as client:
        session = client.session(model=SCRIPT, tools=[interrupt], approval="auto")
        session.run("tool interrupt")
    watcher = house.connect()
    watcher.subscribe(session.id)
    assert watcher.until("turn_finished")[-1]["status"] == "canceled"
    released.set()


def test_a_turn_outlasts_a_crash_as_an_error_and_a_watcher_starts_no_daemon(house, turnhouse):
    with turnhouse.Client(reconnect_timeout=0) as client:
        session = client.session(model=SCRIPT)
        turn = session.start("say so far && sleep 600000")
        until(turn, "text_delta")
        house.kill()
        with pytest.raises(turnhouse.TurnFailed) as raised:
            turn.result()
        assert raised.value.code == "interrupted"
        with session.events() as events:
            house.cli("stop")
            with pytest.raises(turnhouse.DaemonUnavailable):
                list(events)
        assert not house.json("status")["running"]
        assert session.run("say back").text == "back"


def test_the_daemons_feed_and_one_call(turnhouse, relay, relayed):
    with relayed.events() as events:
        session = relayed.session(model=SCRIPT)
        assert next(events) == {"type": "session_created", "session_id": session.id}
        relay.cut()
        assert next(events) == {"type": "lagged"}
        with session.events() as own:
            relayed.call("session.delete", session_id=session.id)
            with pytest.raises(turnhouse.RpcError, match="no session"):
                next(own)
        assert next(events)["type"] == "session_deleted"

    def stream(prompt):
        return relayed.stream(model=SCRIPT, messages=[{"role": "user", "content": prompt}])

    with stream("flood 3 1000000") as events:
        assert text(events) == "x" * 3_000_000
    with stream("err no luck") as events, pytest.raises(turnhouse.ModelFailed, match="no luck"):
        list(events)
    with stream("sleep 600000") as events, pytest.raises(turnhouse.Disconnected):
        relay.cut()
        list(events)


def test_threads_share_a_client_and_a_function_may_use_it(client):
    def ask(number: int):
        return client.session(model=SCRIPT).run(f"say {number}").text

    session = client.session(model=SCRIPT, tools=[ask], approval="auto")
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(session.run, [script(("ask", {"number": it})) for it in range(4)])
    assert [result.text for result in results] == ["0", "1", "2", "3"]


def test_a_forked_process_is_refused_and_leaves_the_client_working(turnhouse):
    program = """
import os, turnhouse
client = turnhouse.Client()
client.call("daemon.status")
if os.fork():
    os.wait()
client.call("daemon.status")
"""
    assert "made before a fork" in run(sys.executable, "-c", program, timeout=30).stderr
