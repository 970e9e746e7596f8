"""What the log says of a request and of a change, `audit show`, and captured requests."""

import getpass
import json
import os
import sqlite3
from contextlib import closing

import pytest

from harness import NARROW, SCRIPT, eventually, script
from harness.sandbox import Session

ME, THIS_CLIENT = f"user:{getpass.getuser()}", f"client:{os.getpid()}"
CAPTURE = "[audit]\ncapture = true\n"


def calls(house):
    return [record["call_id"] for record in house.audit("provider_intent")]


def stream(house, text):
    client = house.connect()
    client.call("model.stream", model=SCRIPT, messages=[{"role": "user", "content": text}])
    while client.read()["params"]["result"]["type"] != "finished":
        pass
    return house.audit("provider_intent")[-1]


def test_a_digest_tells_requests_apart_and_only_under_its_homes_key(house):
    first, again, other = (stream(house, text) for text in ("say a", "say a", "say ab"))
    assert first["request_digest"] == again["request_digest"] != other["request_digest"]
    assert other["request_bytes"] == first["request_bytes"] + 1
    assert first["caller"]["client"] == THIS_CLIENT
    assert "request" not in house.json("audit", "show", first["call_id"])
    assert not (house.home / "capture").exists()
    house.cli("stop")
    house.move_home(house.root / "other")
    assert stream(house, "say a")["request_digest"] != first["request_digest"]


def test_a_child_agents_call_has_its_roots_client(house):
    house.connect().results(script(("agent", {"prompt": "say hi"})))
    assert [it["caller"]["client"] for it in house.audit("provider_intent")] == [THIS_CLIENT] * 3


@pytest.mark.parametrize(
    ("mock", "header"), [("openai_mock", "x-request-id"), ("anthropic_mock", "request-id")]
)
def test_an_outcome_has_the_providers_id(house, request, mock, header):
    model = "openai:lab:tiny" if mock == "openai_mock" else "anthropic:anthropic:adaptive"
    mock = request.getfixturevalue(mock)
    house.configure(mock.config())
    answer = mock.answer
    ids = iter(["req_1", "req_2", "not an id"])

    def labelled(*args):
        status, headers, pieces = answer(*args)
        return status, headers | {header: next(ids)}, pieces

    mock.answer = labelled
    mock.say("hi")
    mock.refuse(401, {"type": "authentication_error", "message": "no"})
    mock.say("hi")
    keys = {"LAB_KEY": "sk-lab", "ANTHROPIC_API_KEY": "sk-ant"}
    for code in (0, 1, 0):
        house.cli("run", "-m", model, "hi", env=keys, code=code)
    found = [record.get("request_id") for record in house.audit("provider_outcome")]
    assert found == ["req_1", "req_2", None]


def test_each_captured_request_is_what_the_provider_was_sent(house, narrow):
    house.configure(CAPTURE)
    (house.work / "AGENTS.md").write_text("Mind the gap.")
    narrow.tell("plan", [{"calls": [["list", {}]]}] * 6)
    client = house.connect()
    session = client.once(NARROW, "é \x1b[2J", sampling={"temperature": 0.3})["session_id"]
    client.call("session.compact", session_id=session)
    client.run(session, "again")
    for id, sent in zip(calls(house), narrow.requests(), strict=True):
        shown = house.json("audit", "show", id)
        assert shown["request_verified"]
        named = ("provider_id", "model_id")
        assert shown["request"] == {
            key: value for key, value in sent.items() if value is not None and key not in named
        }
    text = house.cli("audit", "show", calls(house)[0]).stdout
    assert "Mind the gap." in text and "\x1b" not in text
    assert "Mind the gap." not in str(house.audit())


def test_capture_grows_with_the_conversation_and_goes_with_it(house):
    house.configure(CAPTURE)
    client = house.connect()
    session = client.session(SCRIPT)
    for number in range(40):
        client.run(session, f"say {number} ;; say {'x' * 10_000}")
    copy = house.home / f"capture/{session}.db"
    assert 400_000 < copy.stat().st_size < 800_000
    client.call("session.delete", session_id=session)
    assert not copy.exists()
    assert "no copy" in house.cli("audit", "show", calls(house)[0]).stdout


def test_a_call_with_no_session_is_captured_and_follows_retention(house):
    house.configure(CAPTURE)
    id = stream(house, "say secret")["call_id"]
    assert house.json("audit", "show", id)["request"]["messages"][0]["content"] == "say secret"
    [copy] = (house.home / "capture").iterdir()
    with closing(sqlite3.connect(copy)) as db, db:
        db.execute("UPDATE pieces SET json = replace(json, 'secret', 'nothing')")
    assert house.json("audit", "show", id, code=1)["request_verified"] is False

    os.utime(copy, (0, 0))
    house.configure("[retention]\nsessions_days = 30")
    house.cli("session", "list")
    eventually(lambda: not copy.exists())


def test_a_request_that_cannot_be_captured_is_not_sent(house, narrow):
    house.configure(CAPTURE)
    (house.home / "capture").write_text("")
    assert "capture" in house.cli("run", "-m", NARROW, "hi", code=3).stderr
    assert narrow.requests() == []


def test_show_joins_a_call_to_its_turn_tools_connections_and_approvals(house, site):
    house.cli("trust", "disable", "script")
    house.cli("trust", "enable", "script")
    session = Session(house, answer="allow", approval="ask")
    session.run(f"echo > /dev/tcp/127.0.0.1/{site.port}")
    session.call("list")
    shown = house.json("audit", "show", calls(house)[1])
    assert (shown["intent"]["call_id"], shown["outcome"]["outcome"]) == (calls(house)[1], "ok")
    assert (shown["turn"]["session_id"], shown["turn"]["calls"]) == (session.id, calls(house)[:2])
    assert [tool["name"] for tool in shown["tools"]] == ["shell"]
    assert shown["connections"][0]["port"] == site.port
    approvals = [(it["event"], it["decided_by"]) for it in shown["approvals"]]
    assert approvals == [("tool", THIS_CLIENT), ("egress", THIS_CLIENT)]
    assert (shown["trust"]["action"], shown["trust"]["actor"]) == ("enable", ME)
    assert "no call" in house.cli("audit", "show", "nope", code=1).stderr


def changes(house, event):
    return [(it["actor"], it.get("changed") or it["target"]) for it in house.audit(event)]


def test_an_edit_of_trust_by_hand_is_on_record_before_what_follows_it(house):
    def edit(**disabled):
        (house.home / "trust.json").write_text(json.dumps({"disabled": disabled}))

    client = house.connect()
    house.cli("trust", "disable", "script")
    edit()
    client.once(SCRIPT, "say hi")
    events = [record["event"] for record in house.audit() if record["event"] != "spawn"]
    assert events[:3] == ["trust", "trust", "provider_intent"]
    house.cli("stop")
    edit(local={"disabled": True})
    house.cli("trust", "disable", "openai")
    house.connect().once(SCRIPT, "say hi")
    assert changes(house, "trust") == [
        (ME, "script"),
        ("by_hand", ["disabled.script"]),
        ("by_hand", ["disabled.local"]),
        (ME, "openai"),
    ]


def test_a_change_while_the_log_is_unwritable_is_recorded_later(house):
    house.cli("trust", "disable", "local")
    (house.home / "trust.json").write_text("{}")
    log = house.home / "audit.jsonl"
    kept = log.rename(house.root / "kept")
    log.mkdir()
    house.cli("trust", "disable", "openai")
    log.rmdir()
    kept.rename(log)
    house.cli("trust", "reset")
    house.connect().once(SCRIPT, "say hi")
    _, late, reset = house.audit("trust")
    assert sorted(late["changed"]) == ["disabled.local", "disabled.openai"]
    assert house.json("audit", "show", calls(house)[0])["trust"] == reset


def test_a_commands_change_that_is_undone_by_hand_has_both_actors(house):
    house.cli("start")
    (house.work / "mcp.json").write_text('{"mcpServers": {"a": {"command": "true"}}}')
    house.cli("stop")
    house.cli("mcp", "import", "mcp.json")
    imported = (house.home / "config.toml").read_text()
    for text in ("", imported):
        house.configure(text)
        house.cli("session", "list")
    assert [actor for actor, _ in changes(house, "config")] == [ME, "by_hand", "by_hand"]


def test_a_damaged_key_is_named_with_its_fix(house):
    house.configure("")
    house.cli("trust", "list")
    (house.home / "digest.key").write_text("")
    assert "move it away" in house.cli("run", "-m", SCRIPT, "say hi", code=3).stderr
    assert "digest.key" in house.cli("doctor", code=1).stdout
    (house.home / "digest.key").unlink()
    house.cli("run", "-m", SCRIPT, "say hi")


def test_a_change_of_config_is_on_record_with_its_actor_and_no_value(house):
    house.cli("start")
    house.configure("# Only a comment")
    house.cli("session", "list")
    house.configure('[providers.ollama]\nbase_url = "http://sesame.test"\n')
    house.cli("session", "list")
    house.cli("stop")
    (house.work / "mcp.json").write_text('{"mcpServers": {"a": {"command": "true"}}}')
    house.cli("mcp", "import", "mcp.json")
    house.cli("start")
    client = house.connect()
    session = client.session(SCRIPT)
    client.subscribe(session, approver=True)
    client.start(session, script(("shell", {"command": "touch a"})))
    asked = client.until("approval_requested")[-1]["approval_id"]
    client.call("approval.answer", approval_id=asked, decision="allow_project")
    expected = [("by_hand", ["providers"]), (ME, ["mcp"]), (THIS_CLIENT, ["projects"])]
    assert changes(house, "config") == expected
    assert "sesame" not in str(house.audit())


def test_a_deletion_and_a_rewind_name_their_actor(house):
    client = house.connect()
    steps = ("remember", {"text": "a fact"}), ("write", {"path": "a", "content": ""})
    session = client.once(SCRIPT, script(*steps), approval="auto")["session_id"]
    client.call("session.rewind", session_id=session)
    client.call("memory.delete", ids=[it["id"] for it in client.call("memory.list")["memories"]])
    client.call("session.delete", session_id=session)
    rewind, (memories, deleted) = house.audit("tool")[-1], house.audit("deletion")
    assert (rewind["name"], rewind["decided_by"]) == ("rewind", THIS_CLIENT)
    assert (memories["memories"], memories["actor"]) == (1, THIS_CLIENT)
    assert (deleted["session_id"], deleted["actor"]) == (session, THIS_CLIENT)
