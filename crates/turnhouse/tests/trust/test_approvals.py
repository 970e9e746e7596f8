"""Who decides that a tool call runs."""

import os
import pty
import shutil

import pytest

from harness import SCRIPT, RpcError, script


def write(path="a"):
    return "write", {"path": path, "content": "x"}


def shell(command):
    return "shell", {"command": command}


def answer(client, request, decision):
    client.call("approval.answer", approval_id=request["approval_id"], decision=decision)


def deciders(house):
    return [(record["decision"], record["decided_by"]) for record in house.audit("tool")]


@pytest.fixture
def asked(house):
    """Starts a turn with an approver, and gives the client and its first request."""

    def asked(*steps, **params):
        client = house.connect()
        session = client.session(SCRIPT, **params)
        client.subscribe(session, approver=True)
        client.start(session, script(*steps))
        return client, client.until("approval_requested")[-1]

    return asked


def test_with_nobody_to_ask_it_is_denied_and_says_how_to_allow_it(house):
    client = house.connect()
    session = client.session(SCRIPT)
    client.subscribe(session)
    text = client.run(session, script(write()))["text"]
    assert "--approval auto" in text
    assert 'allow = ["write"]' in text
    assert (deciders(house), (house.work / "a").exists()) == ([("deny", "no_approver")], False)


@pytest.mark.parametrize("decision", ["allow", "deny"])
def test_a_request_shows_the_real_path_reaches_every_approver_and_the_first_answer_counts(
    house, asked, decision
):
    (house.work / "link").symlink_to("real")
    first, request = asked(("list", {}), write("link"))
    assert (request["name"], request["input"]["path"], request["path"]) == (
        "write",
        "link",
        str(house.work / "real"),
    )
    second = house.connect()
    second.subscribe(request["session_id"], approver=True)
    assert second.until("approval_requested")[-1] == request

    answer(second, request, decision)
    with pytest.raises(RpcError, match="has been answered"):
        answer(first, request, "allow")
    assert first.until("approval_answered")[-1]["decision"] == decision
    first.until("turn_finished")
    assert (house.work / "real").exists() == (decision == "allow")
    assert deciders(house) == [("allow", "read_only"), (decision, f"client:{os.getpid()}")]


@pytest.mark.parametrize(
    "call",
    [
        write("docs/a"),
        ("edit", {"path": "docs/a", "old": "old", "new": "x"}),
        ("delete", {"path": "docs/a"}),
        ("read", {"path": "docs/a"}),
    ],
    ids=lambda call: call[0],
)
def test_an_approval_does_not_follow_a_link_that_was_made_meanwhile(house, asked, call):
    house.configure(f'[approval]\ndeny = ["{call[0]}(src/*)"]\nask = ["read(docs/*)"]\n')
    (house.work / "src").mkdir()
    (house.work / "src/a").write_text("old")
    shutil.copytree(house.work / "src", house.work / "docs")
    client, request = asked(call)
    shutil.rmtree(house.work / "docs")
    (house.work / "docs").symlink_to("src")
    answer(client, request, "allow")
    assert "forbids this call" in client.until("tool_finished")[-1]["content"]
    assert (house.work / "src/a").read_text() == "old"


def test_a_command_does_not_follow_a_link_that_has_replaced_the_workspace(house, asked):
    client, request = asked(shell("touch a"))
    (house.root / "other").mkdir()
    house.work.rename(house.root / "moved")
    house.work.symlink_to("other")
    answer(client, request, "allow")
    assert "has become a link" in client.until("tool_finished")[-1]["content"]
    assert not (house.root / "other/a").exists()


def test_a_request_survives_a_reconnect_and_a_later_one_waits_for_it(house, asked):
    client, request = asked(write("a"), write("b"))
    client.close()
    other = house.connect()
    answer(other, request, "allow")
    other.subscribe(request["session_id"], after=request["seq"])
    second = other.until("approval_requested")[-1]

    back = house.connect()
    back.subscribe(request["session_id"], after=second["seq"], approver=True)
    [again] = back.until("approval_requested")
    assert again | {"seq": second["seq"], "at_ms": second["at_ms"]} == second
    answer(back, again, "allow")
    back.until("turn_finished")
    assert sorted(path.name for path in house.work.iterdir()) == ["a", "b"]


def test_allow_session_covers_that_tool_or_that_exact_command_even_after_a_restart(house, asked):
    client, request = asked(write("a"), shell("echo a"))
    answer(client, request, "allow_session")
    answer(client, client.until("approval_requested")[-1], "allow_session")
    client.until("turn_finished")
    house.cli("stop")
    client = house.connect()
    client.run(request["session_id"], script([write("b"), shell("echo a"), shell("echo a b")]))
    client.once(SCRIPT, script(write()))
    assert [by for _, by in deciders(house)[2:]] == ["allow_session"] * 2 + ["no_approver"] * 2


def test_allow_session_lifts_an_ask_rule_only_if_that_was_the_question(house, asked):
    house.configure('[approval]\nask = ["write(ci/*)"]\n')
    client, request = asked(write("a"), write("ci/a"), write("ci/b"))
    answer(client, request, "allow_session")
    request = client.until("approval_requested")[-1]
    assert request["reason"] == "the rule write(ci/*)"
    answer(client, request, "allow_session")
    assert client.until("turn_finished")[-1]["text"].startswith("Created ci/b")


def test_an_unanswered_request_times_out_and_waiting_uses_no_tool_time(house, asked):
    client, _ = asked(write(), limits={"approval_timeout_ms": 50, "tool_timeout_ms": 1})
    assert "nobody answered" in client.until("turn_finished")[-1]["text"]
    assert deciders(house) == [("deny", "timeout")]


@pytest.mark.parametrize("stop", ["cancel", "kill"])
def test_a_turn_that_stops_withdraws_its_request(house, asked, stop):
    client, request = asked(write())
    if stop == "kill":
        house.kill()
        client = house.connect()
    client.call("turn.cancel", turn_id=request["turn_id"])
    client.wait(request["turn_id"])
    withdrawn, result, *_ = house.events("session", "export", request["session_id"])[
        request["seq"] :
    ]
    assert (withdrawn["type"], withdrawn["decision"]) == ("approval_answered", "deny")
    assert "did not run" in result["content"]
    with pytest.raises(RpcError):
        answer(client, request, "allow")


def test_rules(house):
    house.configure("""
        [approval]
        allow = ["write(docs/*)", "shell(echo *)", "shell(true && true)", "edit"]
        ask = ["read(*.log)", "write(docs/legal*)"]
        deny = ["shell(rm *)", "ed*"]
    """)
    (house.work / "docs").mkdir()
    (house.work / "docs/link").symlink_to("../src")
    expected = [
        (write("docs/a"), "rule:allow:write(docs/*)"),
        (write("docs/../a"), "no_approver"),
        (write("docs/link"), "no_approver"),
        (write("docs/legal"), "rule:ask:write(docs/legal*)"),
        (("read", {"path": "a.log"}), "rule:ask:read(*.log)"),
        (shell("echo hi"), "rule:allow:shell(echo *)"),
        (shell("echo hi; touch a"), "no_approver"),
        (shell("echo $(touch a)"), "no_approver"),
        (shell("true && true"), "rule:allow:shell(true && true)"),
        (shell("echo hi && rm a"), "rule:deny:shell(rm *)"),
        (shell(" X=1 rm\ta"), "rule:deny:shell(rm *)"),
        (shell("for f in a; do rm -f a; done"), "rule:deny:shell(rm *)"),
        (("edit", {"path": "a", "old": "a", "new": ""}), "rule:deny:ed*"),
    ]
    client = house.connect()
    client.once(SCRIPT, script([call for call, _ in expected]))
    assert [by for _, by in deciders(house)] == [by for _, by in expected]
    assert "forbids" in client.results(script(shell("rm a")))[0]
    assert "read-only" in client.results(script(write("docs/b")), approval="read_only")[0]


def test_a_hooks_confirm_asks_even_in_auto(house, asked):
    permissions = ["providers.register", "tools.register", "tools.intercept"]
    guard = house.install("guard", permissions=permissions, hooks=[{"hook": "before_tool_call"}])
    guard.tell("before_tool_call", {"action": "confirm", "message": "Sure?"})
    client, request = asked(write(), approval="auto")
    assert request["reason"] == "guard: Sure?"
    answer(client, request, "allow")
    assert client.until("turn_finished")[-1]["text"] == "Created a, 1 bytes."


def test_run_asks_on_the_terminal_and_takes_no_answer_that_was_typed_ahead(house):
    screen, terminal = pty.openpty()
    os.write(screen, b"y\n")
    prompt = script(shell("touch a\x1b[2K"), write("b"), write("c"))
    run = house.spawn("run", "-m", SCRIPT, prompt, stdin=terminal, stderr=terminal)
    for expected, typed in [(b"command: touch a\\u{1b}[2K", b"\ny"), (b"change b:", b"a\n")]:
        shown = b""
        while not shown.endswith(b"[N]o: "):
            shown += os.read(screen, 1000)
        assert expected in shown
        os.write(screen, typed)
    assert run.wait() == 0
    os.close(screen)
    os.close(terminal)
    assert sorted(path.name for path in house.work.iterdir()) == ["b", "c"]


def test_a_write_over_a_file_says_so(house):
    (house.work / "old").write_text("precious")
    client = house.connect()
    session = client.session(SCRIPT)
    client.subscribe(session, approver=True)
    client.start(session, script(("write", {"path": "old", "content": ""})))
    assert client.until("approval_requested")[-1]["replaces_bytes"] == 8


def test_an_approver_of_all_sessions_is_waited_for_until_it_leaves(house):
    client, inbox = house.connect(), house.connect()
    write = script(("write", {"path": "a", "content": "x"}))
    idle = client.session(SCRIPT)
    subscription = inbox.call("daemon.subscribe", approver=True)
    session = client.session(SCRIPT)
    turn = client.start(session, write)
    asked = inbox.until("approval_requested")[-1]

    def listed(**params):
        page = client.call("session.list", **params)
        return [it["session_id"] for it in page["sessions"]], "next" in page

    assert listed(active=True) == ([session], False)
    assert listed(limit=1) == ([session], True)
    assert listed(limit=2) == ([session, idle], False)
    assert listed(query="absent", within_ms=0) == ([], True)

    inbox.call("approval.answer", approval_id=asked["approval_id"], decision="allow")
    assert client.wait(turn)["files"] == [{"path": "a", "change": "created"}]
    inbox.call("daemon.unsubscribe", subscription=subscription)
    assert client.once(SCRIPT, write)["denied_calls"] == 1
