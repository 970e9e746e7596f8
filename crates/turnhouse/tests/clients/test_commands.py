"""`run` and `session`."""

import os
import pty
import signal

import pytest

from harness import BUILT_IN, PROBE, SCRIPT, RpcError, rounds


def test_text_goes_to_stdout_and_progress_to_stderr(house):
    (house.work / "a").write_text("content")
    run = house.cli("run", "-m", SCRIPT, 'say Reading. && tool read {"path": "a"}')
    assert run.stdout == "Reading.\ncontent\n"
    [session] = house.json("session", "list")["sessions"]
    assert run.stderr == f'session {session["session_id"]}\n> read {{"path":"a"}}\n'


def test_piped_input_joins_the_prompt(house):
    assert house.cli("run", "-m", SCRIPT, "body", input="\ufeffpiped é\r\n").stdout == "piped é\n"
    assert house.cli("run", "-m", SCRIPT, input="say alone").stdout == "alone\n"


def test_a_session_goes_on_and_options_then_hold_for_one_turn(house):
    first = house.events("run", "-m", SCRIPT, "--system", "Be kind.", "say apple")
    again = ["run", "-s", first[0]["session_id"]]
    assert house.cli(*again, "find apple && sys kind").stdout == "yes\nyes\n"
    assert house.cli(*again, "--system", "No.", "--tools", "", "sys kind && tools").stdout == "no\n"
    assert house.cli(*again, "sys kind && tools").stdout == f"yes\n{','.join(BUILT_IN)}\n"


@pytest.mark.parametrize(
    ("args", "code", "words"),
    [
        (["-m", SCRIPT], 2, "give a prompt"),
        (["-m", "gpt", "hi"], 2, "plugin:provider:model"),
        (["--temperature", "-1", "hi"], 2, "0 or more"),
        (["-s", "nope", "hi"], 1, "no session"),
        (["-m", SCRIPT, "err it broke"], 1, "it broke"),
        (["-m", SCRIPT, "--tools", "raed", "say hi"], 0, "no tool named raed"),
    ],
)
def test_exit_codes(house, args, code, words):
    assert words in house.cli("run", *args, code=code).stderr


def test_ctrl_c_cancels_the_turn(house, probe):
    run = house.spawn("run", "-m", PROBE, rounds({"hold": True}))
    assert run.stdout.read(3) == "OLD"
    run.send_signal(signal.SIGINT)
    assert run.wait() == 130
    assert [record["outcome"] for record in house.audit("provider_outcome")] == ["canceled"]


def test_a_slow_reader_still_gets_the_whole_text_once(house):
    house.configure("[daemon]\nrelay_bytes = 2000\n")
    assert house.cli("run", "-m", SCRIPT, "flood 3000 1000").stdout == "x" * 3_000_000 + "\n"


def test_escape_sequences_do_not_reach_the_terminal(house):
    screen, terminal = pty.openpty()
    run = house.cli("run", "-m", SCRIPT, "say a\x1b]0;b\x07", stdout=terminal)
    assert os.read(screen, 1000).startswith(b"a\\u{1b}]0;b\\u{7}")
    os.close(screen)
    os.close(terminal)
    for command in (["session", "list"], ["session", "show", run.stderr.split()[1]]):
        assert "a\\u{1b}]0;b" in house.cli(*command).stdout


def test_attach_follows_a_turn_and_cancel_ends_it(house, probe):
    client = house.connect()
    prompt = rounds({"calls": [["read", {}]]}, {"hold": True})
    session, turn = client.hold(PROBE, prompt)
    queued = client.start(session, "next")
    assert "running" in house.cli("session", "list").stdout
    assert "has not ended" in house.cli("session", "delete", session, code=1).stderr
    attach = house.spawn("session", "attach", session)
    assert attach.stderr.readline() == "> read {}\n"

    assert house.json("session", "cancel", session) == {"canceled": [turn, queued]}
    assert attach.wait() == 130
    assert len(probe.received("provider.")) == 2


def test_a_fork_cuts_at_a_finished_turn_and_goes_its_own_way(house):
    client = house.connect()
    session = client.session(SCRIPT)
    turns = [client.start(session, f"say {word}") for word in ("one", "two", "three")]
    client.wait(turns[-1])
    fork = house.cli("session", "fork", session, "--turn", turns[1]).stdout.strip()

    assert client.messages(fork) == client.messages(session)[:4]
    events = house.events("session", "export", fork)
    assert [(event["session_id"], event["seq"]) for event in events] == [
        (fork, n) for n in range(1, 11)
    ]
    house.cli("session", "delete", session)
    assert client.wait(events[-1]["turn_id"])["text"] == "two"
    assert client.run(fork, "find two && find three")["text"] == "yes\nno"


def test_a_deleted_session_is_gone_and_its_subscribers_are_told(house):
    client, watcher = house.connect(), house.connect()
    result = client.once(SCRIPT, "say hi")
    subscription = watcher.subscribe(result["session_id"], after=5)
    house.cli("session", "delete", result["session_id"])

    notice = watcher.read()["params"]
    assert notice["subscription"] == subscription
    assert "no session" in notice["error"]
    assert house.json("session", "list") == {"sessions": []}
    with pytest.raises(RpcError, match="no turn"):
        client.wait(result["turn_id"])


def test_long_listings_are_paged(house):
    client = house.connect()
    sessions = [client.session(SCRIPT) for _ in range(201)]
    for _ in range(3):
        client.run(sessions[0], "flood 1 700000")
    assert "next" in client.call("session.list")
    assert "next" in client.call("session.get", session_id=sessions[0])
    listed = house.json("session", "list")["sessions"]
    assert [each["session_id"] for each in listed] == sessions[::-1]
    assert len(house.json("session", "show", sessions[0])["messages"]) == 6


def test_a_fork_keeps_the_title_that_the_user_gave(house):
    client = house.connect()
    session = client.once(SCRIPT, "say hi", title="Mine")["session_id"]
    copy = client.call("session.fork", session_id=session)["session_id"]
    assert client.call("session.get", session_id=copy)["title"] == "Mine"


def test_a_turn_with_a_very_long_reply_counts_in_its_sessions_usage(house):
    client = house.connect()
    ending = client.once(SCRIPT, "flood 12 100000")
    house.cli("stop")
    session = house.connect().call("session.get", session_id=ending["session_id"])
    assert session["usage"] == ending["usage"] and session["used_at"]
