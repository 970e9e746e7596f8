"""Manifests, the handshake, and an extension's tools."""

import json
import os
import re
import shutil
import signal

import pytest

from harness import BUILT_IN, PROBE, SCRIPT, TARGET, rounds


def test_a_sidecar_gets_its_config_and_a_bare_environment(house, probe):
    house.configure('[extensions.acme]\nconfig = { region = "eu" }\n')
    house.cli("start", env={"SECRET": "x"})
    models = [model["id"] for model in house.json("models")["models"]]
    assert {SCRIPT, PROBE, "acme:other:plain"} <= set(models)

    [start], [greeting] = probe.starts(), probe.received()
    assert house.extension("acme")["state"] == "running"
    assert start["cwd"] == str(probe.folder)
    assert "SECRET" not in start["env"]
    expected = {
        "extension_protocol_version": 2,
        "plugin_id": "acme",
        "plugin_root": str(probe.folder),
        "data_dir": str(probe.data),
        "config": {"region": "eu"},
    }
    assert greeting["params"].items() >= expected.items()
    granted = house.json("trust", "list")["grants"]["acme"]["digest"]
    assert [each["digest"] for each in house.audit("spawn") if "digest" in each] == [granted]


@pytest.mark.parametrize(
    ("id", "manifest", "words"),
    [
        ("acme", {"protocol_version": 3}, "protocol_version 3"),
        ("acme", {"command": " "}, "`command`"),
        ("acme", {"permissions": ["tool.register"]}, "nearest is `tools.register`"),
        ("acme", {"sandbox": {"netwrok": True}}, "nearest valid key is `network`"),
        ("script", {}, "bundled sidecar"),
        ("a b", {}, "rename its folder"),
    ],
)
def test_an_invalid_extension_fails_alone_and_says_why(house, id, manifest, words):
    house.install(id, grant=False, **manifest)
    [listed] = [each for each in house.json("ext", "list")["extensions"] if not each["bundled"]]
    assert (listed["id"], listed["state"]) == (id, "invalid")
    assert words in listed["error"]
    assert house.cli("trust", "grant", id, "--yes", code=None).returncode != 0
    house.cli("run", "-m", SCRIPT, "say hi")


@pytest.mark.parametrize(
    ("config", "manifest", "words"),
    [
        ("version = 1", {}, "version 1, but its manifest says 2"),
        ("", {"permissions": ["providers.register"]}, "needs the permission tools.register"),
        ("tools = ['a', 'a']", {}, "a name of its own"),
        ("", {"command": "no-such-program"}, "no-such-program"),
    ],
)
def test_a_sidecar_that_cannot_start_says_why(house, config, manifest, words):
    house.configure(f"[extensions.acme.config]\n{config}\n")
    house.install("acme", **manifest)
    error = house.connect().once(PROBE, "hi")["error"]
    assert error["code"] == "sidecar_unavailable"
    assert words in error["message"]
    assert words in house.extension("acme")["error"]
    assert words in house.cli("models").stderr


def test_a_tool_call_is_audited_and_says_who_calls(house, probe):
    client = house.connect()
    session = client.session(SCRIPT)
    client.subscribe(session)
    input = {"result": {"content": [{"type": "text", "text": "a"}], "display": {"diff": "+"}}}
    assert client.run(session, "tool acme_peek " + json.dumps(input))["text"] == "a"
    finished = client.until("tool_finished")[-1]
    assert finished["display"] == {"diff": "+"}
    assert probe.received("tool.call")[0]["params"] == {
        "name": "peek",
        "input": input,
        "session_id": session,
        "call_id": finished["call_id"],
        "cwd": str(house.work),
        "caller": {"root_session_id": session},
    }
    [record] = house.audit("tool")
    expected = {"call_id": finished["call_id"], "name": "acme_peek", "decision": "allow"}
    assert record.items() >= expected.items()


@pytest.mark.parametrize(
    ("approval", "decided_by", "runs"),
    [
        ("ask", "no_approver", False),
        ("read_only", "mode:read_only", False),
        ("auto", "mode:auto", True),
    ],
)
def test_a_tool_with_effects_runs_only_if_approved(house, probe, approval, decided_by, runs):
    result = house.connect().tool("acme_poke", approval=approval)
    assert (result["content"] == "done", len(probe.received("tool.call"))) == (runs, runs)
    assert house.audit("tool")[0]["decided_by"] == decided_by


def test_read_only_is_not_believed_of_a_sidecar_that_may_use_the_network(house):
    house.install("acme", sandbox={"network": True})
    assert "--approval auto" in house.connect().tool("acme_peek")["content"]


def test_only_the_tools_on_offer_can_run(house, probe):
    client = house.connect()
    assert "No tools are on offer" in client.tool("acme_peek", tools=[])["content"]
    assert "The nearest is read" in client.tool("acme_peek", tools=["read"])["content"]
    session = client.session(SCRIPT, tools=["read", "acme_peek"])
    assert client.run(session, "tools", tools=["acme_peek", "acme_poke"])["text"] == "acme_peek"
    house.cli("trust", "disable", "acme")
    assert client.run(session, "tools")["text"] == "read"


@pytest.mark.parametrize(
    ("input", "words"),
    [
        ({"error": "no bolts"}, "The tool failed: no bolts"),
        ({"result": {"content": "told", "is_error": True}}, "told"),
        ({"result": {"content": 5}}, "outcome is unknown"),
        ({"result": {"content": "x", "call_id": "another"}}, "names another call"),
        ({"exit": True}, "outcome is unknown"),
        ({"hold": True}, "timed out"),
    ],
)
def test_a_tools_failure_is_a_result_and_it_is_not_sent_again(house, probe, input, words):
    limits = {"tool_timeout_ms": 1000} if "hold" in input else {}
    result = house.connect().tool("acme_poke", input, limits=limits, approval="auto")
    assert result["is_error"]
    assert words in result["content"]
    assert len(probe.received("tool.call")) == 1


def test_a_tool_can_end_the_turn(house, probe):
    input = {"result": {"content": "bye", "terminate": True}}
    result = house.connect().once(PROBE, rounds({"calls": [["acme_peek", input]]}))
    assert (result["status"], result["rounds"]) == ("completed", 1)


def test_tool_names_are_cleaned_and_kept_apart(house, probe):
    own = ["a.b", "a_b", "a/b", "n" * 64]
    house.configure(f"[extensions.acme.config]\ntools = {own}\n")
    names = [tool["name"] for tool in house.json("tools")["tools"][len(BUILT_IN) :]]
    assert (len(set(names)), names[1]) == (4, "acme_a_b")
    client = house.connect()
    for name in names:
        assert re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name)
        client.tool(name)
    assert [each["params"]["name"] for each in probe.received("tool.call")] == own


def test_the_rust_kits_example_runs(house):
    shout = house.install(
        "shout",
        grant=False,
        command="./shout",
        args=[],
        permissions=["tools.register", "tools.intercept"],
        hooks=[{"hook": "before_tool_call"}],
    )
    shutil.copy(TARGET / "examples" / "shout", shout.folder)
    house.cli("trust", "grant", "shout", "--yes")
    run = house.cli("run", "-m", SCRIPT, 'tool shout_upper {"text": "straße"}')
    assert run.stdout == "STRASSE\n"
    assert "shouting" in run.stderr
    assert "`text` must be a string" in house.connect().tool("shout_upper")["content"]
    assert "not in a theatre" in house.connect().tool("shout_upper", {"text": "fire"})["content"]


def test_a_call_approved_as_read_only_does_not_run_in_a_successor_that_may_write(house, probe):
    client = house.connect()
    prompt = rounds({"hold": True, "calls": [["acme_peek", {}]]}, {})
    session, turn = client.hold(PROBE, prompt, approval="read_only")
    old = house.extension("acme")["pid"]
    house.cli("trust", "grant", "acme", "--yes", "--network")
    os.kill(old, signal.SIGUSR1)
    client.wait(turn)
    assert "no longer has that tool as it was offered" in client.tool_results(session)[0]["content"]
    assert probe.received("tool.call") == []


def test_a_turn_cannot_widen_a_read_only_session(house, probe):
    client = house.connect()
    session = client.session(SCRIPT, approval="read_only")
    assert "Denied" in client.run(session, "tool acme_poke", approval="auto")["text"]
