"""Child agents, and what holds for every caller of a tool."""

import json
import os
import pty
import shutil

import pytest

from harness import BUILT_IN, PROBE, SCRIPT, eventually, of_type, rounds, script
from harness.house import REPOSITORY

WRITE = ("write", {"path": "f", "content": "x"})


def agent(*steps, **input):
    return ("agent", {"prompt": script(*steps)} | input)


def profile(house, name, text, encoding="utf-8"):
    (house.home / "agents").mkdir(parents=True, exist_ok=True)
    (house.home / "agents" / f"{name}.md").write_bytes(text.encode(encoding))


def children(client, session):
    return client.call("session.list", parent_id=session)["sessions"][::-1]


def reply(result):
    return result.rpartition("\n[agent ")[0]


def test_two_children_meet_in_a_rendezvous(house, nesting):
    probe = nesting()
    profile(house, "scout", "Look around.")
    client = house.connect()
    meeting = agent(("acme_a", {"meet": 2}), profile="scout")
    events = client.watched(SCRIPT, script([meeting, meeting]))

    root, started = events[0]["session_id"], of_type(events, "child_started")
    ids = {each["child_session_id"] for each in started}
    assert sorted(events[-1]["text"].split("\n")) == sorted(
        [f"[agent {id}]" for id in ids] + ["done"] * 2
    )
    listed = {
        (each["session_id"], each["parent_id"], each["profile"]) for each in children(client, root)
    }
    assert listed == {(id, root, "scout") for id in ids}
    calls = {
        each["params"]["session_id"]: each["params"]["caller"]
        for each in probe.received("tool.call")
    }
    caller = {"root_session_id": root, "agent_profile": "scout"}
    assert calls == {
        each["child_session_id"]: caller | {"parent_call_id": each["call_id"]} for each in started
    }
    assert house.cli("session", "list", "--parent", root).stdout.count("(scout) tool acme_a") == 2


def test_a_child_does_not_see_its_parents_history_and_a_resumed_one_sees_its_own(house):
    client = house.connect()
    session = client.once(SCRIPT, "say apple")["session_id"]
    assert reply(client.run(session, script(agent("find apple && say pear")))["text"]) == "no\npear"
    [child] = children(client, session)
    house.kill()
    client, again = house.connect(), script(agent("find pear", resume=child["session_id"]))
    assert reply(client.run(session, again)["text"]) == "yes"
    assert len(children(client, session)) == 1
    assert "that this session started" in client.once(SCRIPT, again)["text"]
    assert (
        "that this session started"
        in client.run(session, script(agent("x", resume=session)))["text"]
    )


def test_a_child_can_be_watched_and_canceled_alone(house, probe):
    client, watcher = house.connect(), house.connect()
    session = client.session(SCRIPT)
    client.subscribe(session)
    turn = client.start(session, script(agent(rounds({"hold": True}), model=PROBE)))
    child = client.until("child_started")[-1]
    watcher.subscribe(child["child_session_id"])
    assert watcher.until("turn_started")[-1]["turn_id"] == child["child_turn_id"]
    house.cli("session", "cancel", child["child_session_id"])
    assert reply(client.wait(turn)["text"]) == "The agent was canceled."


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("tools", ["[read, shell]", "read, shell", "\r  - read\r  - shell"])
def test_a_profile_sets_the_model_effort_tools_and_system_prompt(house, probe, encoding, tools):
    front = f"description: Lit\r\nmodel: {PROBE}\r\neffort: low\r\ntools: {tools}"
    profile(
        house, "café", f"---\r\n{front}\r\n---\r\n\r\nSoyez bref.\r\n---\r\nTrès.\r\n", encoding
    )
    house.connect().results(script(agent("[{}]", profile="café")), tools=["agent", "read", "list"])
    [request] = probe.requests()
    assert (request["system_prompt"], request["effort"]) == ("Soyez bref.\n---\nTrès.", "low")
    assert [tool["name"] for tool in request["tools"]] == ["read"]
    [offered] = [tool for tool in house.json("tools")["tools"] if tool["name"] == "agent"]
    assert "café: Lit" in offered["input_schema"]["properties"]["profile"]["description"]


def test_with_no_profile_a_child_is_like_its_parent(house):
    prompt = script(agent("model && sys Be kind && tools"), agent("model", model="script:mock:b"))
    client = house.connect()
    session = client.once("script:mock:a", prompt, system="Be kind")["session_id"]
    same, other = (reply(result["content"]) for result in client.tool_results(session))
    assert (same, other) == (f"script:mock:a\nyes\n{','.join(BUILT_IN)}", "script:mock:b")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            "---\nmodel: a:b:c\ntool: [read]\n---",
            "line 3: unknown key `tool`; the nearest valid key is `tools`",
        ),
        ("\n---\nmodel: a:b\n---", "line 3: a model id is"),
        ("---\ntools: [read]\nHello", "line 1: the front matter needs a closing ---"),
        (
            "---\neffort: low\ntools: read, serch\n---",
            "line 3: there is no tool `serch`; the nearest is `search`",
        ),
        ("# Mine\n---\ntools: [read]\n---", "line 3: this belongs in front matter"),
        ("---\ntools: 3\n---", "tools is a list of names"),
        ("---\ntools:\n---", "tools is a list of names"),
    ],
)
def test_a_faulty_profile_is_named_with_its_line(house, text, words):
    profile(house, "odd", text)
    named, other = house.connect().results(
        script([agent("x", profile=name) for name in ("odd", "../odd")])
    )
    assert "odd.md, line" in named
    assert words in named
    assert "there is no profile of that name" in other
    assert other.endswith("which has odd.")
    assert len(house.json("session", "list")["sessions"]) == 1


def test_the_shipped_profiles_change_nothing(house):
    shutil.copytree(REPOSITORY / "config" / "agents", house.home / "agents")
    prompt = script([agent("tools", profile=name) for name in ("explorer", "reviewer")])
    offered = [reply(result) for result in house.connect().results(prompt)]
    assert offered == ["read,list,search,code", "read,list,search"]


def test_structured_output_is_validated_and_given_bare(house):
    schema = {"$ref": "#/$defs/count", "$defs": {"count": {"type": "object", "required": ["n"]}}}
    good, bad = (
        agent("emit {}", emit, output_schema=schema) for emit in ('emit {"n": 2}', "emit {}")
    )
    source = f"return JSON.parse(await tools.agent({json.dumps(good[1])})).n + 1"
    parsed, failed = house.connect().results(script(("code", {"source": source}), bad))
    assert parsed == "3"
    assert failed.startswith("The agent failed with output_invalid")


def test_depth_and_fan_out_are_limited(house):
    house.configure("[agents]\nmax_children = 5")
    client = house.connect()
    assert "max_depth = 3" in client.results(script(agent(agent(agent(agent("say deep"))))))[0]
    results = client.results(script([agent([agent("say a"), agent("say b")])] * 2))
    assert "".join(results).count("max_children = 5") == 1


def test_each_childs_usage_is_added_once(house):
    house.configure(f'[prices."{SCRIPT}"]\ninput = 0\noutput = 1000000')
    source = f"await Promise.all([1, 2].map(() => tools.agent({json.dumps(agent('say a')[1])})))"
    client = house.connect()
    result = client.once(SCRIPT, script([agent(agent("say b")), ("code", {"source": source})]))
    calls = house.audit("provider_outcome")
    assert (len(calls), result["usage"]["output_tokens"], result["cost"], result["rounds"]) == (
        7,
        7,
        7,
        2,
    )
    assert result["usage"]["input_tokens"] == sum(call["usage"]["input_tokens"] for call in calls)


def test_children_spend_their_parents_budget(house):
    rounds_of_listing = [("list", {"glob": str(number)}) for number in range(50)]
    prompt = script([agent(*rounds_of_listing)] * 2)
    result = house.connect().once(SCRIPT, prompt, limits={"max_turn_tokens": 60})
    assert "max_turn_tokens" in result["error"]["message"]
    assert 60 <= result["usage"]["input_tokens"] + result["usage"]["output_tokens"] < 90


@pytest.mark.parametrize("stop", ["cancel", "deadline", "crash"])
def test_a_stop_flows_down_and_each_turn_ends_once(house, probe, stop):
    client = house.connect()
    session = client.session(SCRIPT, limits={"turn_timeout_ms": 2000} if stop == "deadline" else {})
    turn = client.start(session, script(agent(agent(rounds({"hold": True}), model=PROBE))))
    eventually(probe.requests)
    if stop == "cancel":
        client.call("turn.cancel", turn_id=turn)
    if stop == "crash":
        house.kill()
        client = house.connect()
    result = client.wait(turn)
    code = {"cancel": None, "deadline": "budget_exceeded", "crash": "interrupted"}[stop]
    assert (result.get("error", {}).get("code"), result["usage"]["output_tokens"]) == (code, 2)
    sessions = client.call("session.list")["sessions"]
    assert [each["active_turns"] for each in sessions] == [[]] * 3
    for each in sessions:
        events = house.events("session", "export", each["session_id"])
        assert len(of_type(events, "turn_finished")) == 1
        assert len(of_type(events, "child_started")) == len(of_type(events, "child_finished"))


def test_an_agent_uses_no_tool_time_but_may_be_given_a_limit(house):
    house.configure("[nested]\ntimeout_ms = 1000")
    slow = agent("sleep 1600 && say late")
    call = f"return tools.agent({json.dumps(slow[1])}"
    prompt = script(
        slow, *(("code", {"source": call + end}) for end in (")", ", {timeout_ms: 50})"))
    )
    direct, nested, limited = house.connect().results(prompt, limits={"tool_timeout_ms": 1500})
    assert (reply(direct), reply(nested)) == ("late", "late")
    assert "timed out after 50ms" in limited


def test_no_call_runs_once_a_child_has_passed_the_budget(house):
    prompt = script([agent(("list", {}), "say a"), WRITE])
    result = house.connect().once(SCRIPT, prompt, approval="auto", limits={"max_turn_tokens": 5})
    assert (result["error"]["code"], list(house.work.iterdir())) == ("budget_exceeded", [])


@pytest.mark.parametrize(
    "link",
    [
        lambda to: to,
        lambda to: {"anyOf": [to, to]},
        lambda to: {"items": {"$ref": "#"}},
        lambda to: {"unevaluatedProperties": False},
    ],
)
def test_a_schema_that_could_hold_up_the_daemon_is_refused(house, link):
    chain = {f"d{n}": link({"$ref": f"#/$defs/d{n + 1}"}) for n in range(100)}
    schema = {"$ref": "#/$defs/d0", "$defs": chain | {"d100": {"type": "null"}}}
    [result] = house.connect().results(script(agent("emit 1", output_schema=schema)))
    assert result.startswith("The agent did not start: output_schema")


def test_a_resumed_child_has_no_more_than_its_parent_has_now(house):
    client = house.connect()
    session = client.once(SCRIPT, script(agent("say hi")), approval="auto")["session_id"]
    again = script(agent(WRITE, resume=children(client, session)[0]["session_id"]))
    assert "no tool named write" in client.run(session, again, tools=["agent"])["text"]
    assert "not read-only" in client.run(session, again, approval="read_only")["text"]


CALLERS = {
    "model": WRITE,
    "code": ("code", {"source": f"await tools.write({json.dumps(WRITE[1])})"}),
    "sidecar": ("acme_a", {"parent": f"return call(*{WRITE})"}),
    "grandchild": agent(agent(WRITE)),
}
GUARDS = {
    "rule:deny:write(f)": ('[approval]\ndeny = ["write(f)"]', {"approval": "auto"}),
    "hook:acme": ("", {"approval": "auto"}),
    "mode:read_only": ("", {"approval": "read_only"}),
    "no_approver": ("", {}),
    "not_offered": ("", {"approval": "auto", "tools": ["code", "acme_a", "agent"]}),
}


@pytest.mark.parametrize("guard", GUARDS)
def test_a_denial_holds_for_every_caller(house, nesting, guard):
    config, params = GUARDS[guard]
    probe = nesting(config, hooks=[{"hook": "before_tool_call", "tool": "write"}])
    if guard == "hook:acme":
        probe.tell("before_tool_call", {"action": "block", "reason": "not today"})
    client = house.connect()
    said = [client.tool(*call, **params)["content"] for call in CALLERS.values()]

    assert all(said[0].partition(". The nearest")[0] in each for each in said)
    assert list(house.work.iterdir()) == []
    records = house.audit("tool")
    writes = [at for at, record in enumerate(records) if record["name"] == "write"]
    assert [records[at]["decided_by"] for at in writes] == [guard] * 4
    assert all(records[at]["parent_id"] == records[at - 1]["call_id"] for at in writes[1:])


def test_a_grandchilds_request_reaches_the_root_and_is_sent_again_on_attach(house):
    first = house.connect()
    session = first.session(SCRIPT)
    first.subscribe(session, approver=True)
    turn = first.start(session, script(agent(agent(WRITE)), agent(WRITE), WRITE))
    request = first.until("approval_requested")[-1]
    first.close()

    client = house.connect()
    grandchild = children(client, children(client, session)[0]["session_id"])[0]["session_id"]
    assert (request["session_id"], request["turn_id"]) == (session, turn)
    assert (request["child_session_id"], request["input"]) == (grandchild, WRITE[1])
    client.subscribe(session, after=request["seq"], approver=True)
    assert client.until("approval_requested")[-1]["approval_id"] == request["approval_id"]
    client.call("approval.answer", approval_id=request["approval_id"], decision="allow_session")
    assert of_type(client.until("turn_finished"), "approval_requested") == []
    client.run(session, script(agent(WRITE)))
    deciders = [each["decided_by"] for each in house.audit("tool") if each["name"] == "write"]
    assert deciders[1:] == ["allow_session"] * 3


def test_the_terminal_asks_about_one_childs_request_after_another(house):
    screen, terminal = pty.openpty()
    both = [agent(("write", {"path": name, "content": ""})) for name in "ab"]
    run = house.spawn("run", "-m", SCRIPT, script(both), stdin=terminal, stderr=terminal)
    for _ in both:
        shown = b""
        while not shown.endswith(b"[N]o: "):
            shown += os.read(screen, 1000)
        assert shown.count(b"write, for the agent ") == 1
        os.write(screen, b"y\n")
    assert run.wait() == 0
    os.close(screen)
    os.close(terminal)
    assert sorted(path.name for path in house.work.iterdir()) == ["a", "b"]


def test_always_settles_a_siblings_request_too(house):
    client = house.connect()
    session = client.session(SCRIPT)
    client.subscribe(session, approver=True)
    turn = client.start(session, script([agent(WRITE)] * 2))
    first, _ = (client.until("approval_requested")[-1] for _ in range(2))
    client.call("approval.answer", approval_id=first["approval_id"], decision="allow_session")
    assert client.wait(turn)["text"].count(" f, 1 bytes") == 2


def test_a_headless_user_is_told_of_a_childs_denial(house):
    ran = house.cli("run", "-m", SCRIPT, script(agent(agent(WRITE, "say fine"))))
    assert "note: write needs approval, and there is nobody to ask" in ran.stderr


def test_a_canceled_childs_request_is_withdrawn_from_the_root(house):
    client = house.connect()
    session = client.session(SCRIPT)
    client.subscribe(session, approver=True)
    client.start(session, script(agent(WRITE)))
    house.cli("session", "cancel", client.until("approval_requested")[-1]["child_session_id"])
    [answer] = of_type(client.until("turn_finished"), "approval_answered")
    assert (answer["decision"], answer["decided_by"]) == ("deny", "turn_ended")


def test_a_child_gets_its_parents_keys_and_passes_the_gate(house, openai_mock):
    house.configure(openai_mock.config())
    openai_mock.say("hi")
    run = ["run", "-m", SCRIPT, script(agent("hello", model="openai:lab:m"))]
    assert reply(house.cli(*run, env={"LAB_KEY": "k"}).stdout) == "hi"
    assert openai_mock.requests[-1]["key"] == "Bearer k"
    house.cli("trust", "disable", "openai")
    assert "failed with trust_disabled" in house.cli(*run).stdout


def test_deleting_a_session_deletes_its_descendants_and_not_its_forks(house):
    client = house.connect()
    session = client.once(SCRIPT, script(agent(agent("say hi"))))["session_id"]
    fork = client.call("session.fork", session_id=session)["session_id"]
    house.cli("session", "delete", session)
    assert [each["session_id"] for each in client.call("session.list")["sessions"]] == [fork]


def test_a_child_that_may_only_plan_cannot_write_once_it_is_resumed(house):
    profile(house, "planner", "---\npermissionMode: plan\n---\nPlan.")
    client = house.connect()
    session = client.session(SCRIPT, approval="auto")
    client.run(session, script(agent("say hi", profile="planner")))
    [child] = children(client, session)
    again = client.run(session, script(agent(WRITE, resume=child["session_id"])))
    assert "no tool named write" in again["text"]
    assert not (house.work / "f").exists()
