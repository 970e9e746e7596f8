"""A sidecar's tool that calls other tools."""

import json
import os
import shutil
import signal

import pytest

from harness import BUILT_IN, SCRIPT, eventually, of_type, script
from harness.house import TARGET

# Goes on after a cancel, until it is told to stop.
DEAF = 'note("began"); wait_for(lambda: "stop" in noted); note("stopped")'


def parent(source, name="acme_a"):
    return (name, {"parent": source})


def run(house, source, **params):
    """What the parent returns, which it would give as an error's text if it had failed."""
    result = house.connect().tool(*parent(source), **{"approval": "auto"} | params)
    assert not result.get("is_error"), result["content"]
    return json.loads(result["content"])


def test_a_nested_call_is_audited_and_leaves_nothing_in_the_log(house, nesting):
    probe = nesting()
    (house.work / "notes").write_text("secret")
    forged = {"caller": {"parent_call_id": "x"}, "parent_id": "x", "session_id": "x"}
    source = f'call("acme_b", **{forged}); call("read", dict(path="notes"))'
    events = house.connect().watched(SCRIPT, script(parent(source), "say ok"))

    [started] = of_type(events, "tool_started")
    top, session = started["call_id"], started["session_id"]
    assert (len(of_type(events, "tool_finished")), events[-1]["rounds"]) == (1, 2)
    assert "secret" not in json.dumps(events)
    records = house.audit("tool")
    assert [(each["name"], each.get("parent_id")) for each in records] == [
        ("acme_a", None),
        ("acme_b", top),
        ("read", top),
    ]
    child = probe.received("tool.call")[1]["params"]
    assert child["caller"] == {"root_session_id": session, "parent_call_id": top}
    assert (child["call_id"], child["session_id"]) == (records[1]["call_id"], session)
    assert of_type(events, "tool_progress")[-1]["nested"] == {
        "call_id": records[2]["call_id"],
        "parent_id": top,
        "name": "read",
        "phase": "finished",
        "started": 2,
        "ended": 2,
    }


def test_a_childs_own_progress_is_not_shown(house, nesting):
    nesting()
    source = """call("shell", {"command": "echo $((6 * 7000)); sleep 0.3; echo"})"""
    events = house.connect().watched(SCRIPT, script(parent(source)), approval="auto")
    assert [each["message"] for each in of_type(events, "tool_progress")] == [
        "shell started (0 of 1 ended)",
        "shell finished (1 of 1 ended)",
    ]


def test_it_takes_the_permission_and_a_call_that_is_running(house, nesting):
    nesting()
    house.install("plain")
    source = 'return refusal("list")'
    assert (
        "tools.invoke required" in house.connect().tool("plain_peek", {"parent": source})["content"]
    )
    old, handle = run(house, 'return id, start("list")')
    assert "no such handle" in run(house, f'return refusal("wait", handle="{handle}")')
    assert "is running" in run(
        house, f'return refusal("wait", handle="{handle}", request_id={old})'
    )


def test_only_the_turns_tools_are_listed_in_pages_and_may_be_called(house, nesting):
    names = [f"t{number}" for number in range(100)]
    nesting(tools=["a", *names])
    source = """
        first = ask("list")
        second = ask("list", after=first["next"])
        return [tool["name"] for tool in first["tools"] + second["tools"]], "next" in second"""
    assert run(house, source) == [[*BUILT_IN, *(f"acme_{name}" for name in names)], False]
    source = 'return [tool["name"] for tool in ask("list")["tools"]], call("list")["content"]'
    listed, refused = run(house, source, tools=["acme_a", "read"])
    assert (listed, refused.startswith("There is no tool named list")) == (["read"], True)


@pytest.mark.parametrize("name", ["acme_a", "acme:a", "acme_b"])
def test_a_tool_cannot_call_itself_or_an_ancestor(house, nesting, name):
    nesting()
    inner = {"parent": f'return [call("{name}")["content"]]'}
    assert "cannot call itself" in run(house, f'return [call("acme_b", {inner})["content"]]')[0]
    assert house.audit("tool")[-1]["decided_by"] == "recursion"


@pytest.mark.parametrize(("setting", "limit"), [("", 16), ("max_depth = 100", 100)])
def test_calls_nest_to_their_limit_with_one_slot(house, nesting, setting, limit):
    tools = ["a", *(f"t{depth}" for depth in range(1, limit + 2))]
    nesting(f"[nested]\nmax_handles = 200\n{setting}", tools=tools, concurrency=200)
    source = """
        state["depth"] = state.get("depth", 0) + 1
        return call(f"acme_t{state['depth']}", {"parent": state["source"]})"""
    first = parent(f'state["source"] = {source!r}\n' + source.replace("\n        ", "\n"))
    result = house.connect().tool(*first, limits={"max_parallel_tools": 1})
    assert f"nested only {limit} deep" in result["content"]
    assert [each["decision"] for each in house.audit("tool")] == ["allow"] * (limit + 1) + ["deny"]


def test_handles_and_starts_are_counted_for_the_whole_tree(house, nesting):
    nesting()
    inner = {"parent": 'return [refusal("start", name="list") for _ in range(2)]'}
    source = f"""
        held = [start("list") for _ in range(14)]
        inner = json.loads(call("acme_b", {inner})["content"])
        ask("dispose", handle=held[0])
        results = [call("list")["content"] for _ in range(112)]
        return inner, results, refusal("start", name="list")"""
    [fifteenth, sixteenth], results, last = run(house, source)
    assert (fifteenth, len(set(results))) == (None, 1)
    assert "limit of 16 handles" in sixteenth
    assert "limit of 128 nested calls" in last


def test_nested_calls_count_toward_the_turns_budget(house, nesting):
    nesting()
    prompt = script(parent('[call("list") for _ in range(3)]'))
    result = house.connect().once(SCRIPT, prompt, limits={"max_tool_calls": 3})
    assert "max_tool_calls" in result["error"]["message"]
    assert len(house.audit("tool")) == 3


def test_eight_children_run_at_once_and_the_ninth_waits(house, nesting):
    nesting()
    source = f"""
        eight = [start("acme_b", {{"parent": {DEAF!r}}}) for _ in range(8)]
        ninth = start("acme_c", timeout_ms=300)
        wait_for(lambda: noted.count("began") == 8)
        return wait(ninth)["content"], ask("poll", handle=eight[0]), note("stop")"""
    ninth, polled, _ = run(house, source, limits={"max_parallel_tools": 64})
    assert ninth == "The call timed out after 300ms, before it ran, so it had no effects."
    assert polled == {"done": False}


def test_children_keep_their_order_where_they_conflict(house, nesting):
    nesting()
    source = """
        edits = [("edit", dict(path="f", old=str(n), new=str(n + 1))) for n in range(9)]
        calls = [("write", dict(path="f", content="0")), *edits, ("read", dict(path="f"))]
        return [wait(handle)["content"] for handle in [start(*each) for each in calls]]"""
    assert run(house, source)[-1] == "9"


def test_an_exclusive_child_runs_alone_among_the_children_of_other_parents(house, nesting):
    nesting()
    alone = 'note("in"); call("list"); note("out")'
    meeting = {
        "meet": 2,
        "parent": f'[call("acme_alone", {{"parent": {alone!r}}}) for _ in "12345"]',
    }
    both = [("acme_a", meeting), ("acme_b", meeting)]
    results = house.connect().results(script(both, parent("return noted")))
    assert results == ["null", "null", json.dumps(["in", "out"] * 10)]


@pytest.mark.parametrize("ending", ["cancel", "timeout"])
def test_a_stop_is_reported_at_once_and_the_slot_is_held_until_it_is_real(house, nesting, ending):
    nesting("[daemon]\ngrace_ms = 60000")
    limit = 1000 if ending == "timeout" else 60_000
    source = f"""
        deaf = start("acme_b", {{"parent": {DEAF!r}}}, timeout_ms={limit})
        wait_for(lambda: "began" in noted)
        {"ask('cancel', handle=deaf)" if ending == "cancel" else ""}
        said, blocked = wait(deaf)["content"], call("list", timeout_ms=200)["content"]
        later = start("acme_c", {{"parent": "return noted"}})
        note("stop")
        return said, blocked, wait(later)["content"]"""
    said, blocked, later = run(house, source, limits={"max_parallel_tools": 1})
    assert "its effects may have happened" in said
    assert "before it ran" in blocked
    assert json.loads(later) == ["began", "stop", "stopped"]


def test_a_call_that_ignores_its_cancel_under_its_own_sidecar_is_killed_in_the_end(house, nesting):
    nesting("[daemon]\ngrace_ms = 100\n[limits]\ntool_timeout_ms = 1500")
    source = f"await tools.acme_b({json.dumps({'parent': DEAF})}, {{timeout_ms: 300}})"
    child = {"prompt": script(("code", {"source": source}))}
    result = house.connect().tool(*parent(f'call("agent", {child})'))
    assert "outcome is unknown" in result["content"]


def test_a_sessions_own_timeout_kills_no_sidecar_under_another_sessions_call(house, nesting):
    probe = nesting()
    other = house.connect()
    session = other.session(SCRIPT)
    other.subscribe(session)
    other.start(session, script(("acme_a", {"hold": True})))
    other.until("tool_progress")

    slow = json.dumps({"python": "import time; time.sleep(3)"})
    source = f"await tools.acme_b({slow}, {{timeout_ms: 100}})"
    house.connect().tool("code", {"source": source}, limits={"tool_timeout_ms": 1000})
    os.kill(probe.starts()[0]["pid"], signal.SIGUSR1)
    assert other.until("tool_finished")[-1]["content"] == "done"


def test_a_parent_does_not_finish_before_its_children(house, nesting):
    nesting()
    slow = 'import time; note("began"); wait_for(lambda: canceled); time.sleep(0.2); note("end")'
    source = f'start("acme_b", {{"parent": {slow!r}}}); wait_for(lambda: noted)'
    results = house.connect().results(script(parent(source), parent("return noted")))
    assert results == ["null", '["began", "end"]']


def test_canceling_the_turn_kills_a_nested_command_first(house, nesting):
    nesting()
    command = {"command": "trap 'touch stopped; exit' TERM; touch began; sleep 60 & wait"}
    client = house.connect()
    session = client.session(SCRIPT, approval="auto")
    turn = client.start(session, script(parent(f'call("shell", {command})')))
    eventually((house.work / "began").exists)
    client.call("turn.cancel", turn_id=turn)
    assert client.wait(turn)["status"] == "canceled"
    assert (house.work / "stopped").exists()


def test_a_request_for_a_slot_that_an_ancestor_holds_fails_at_once(house, nesting):
    nesting(concurrency=1)
    agent = {"prompt": "[{}]", "model": "acme:lab:m1"}
    for said in run(house, f'return call("acme_b")["content"], call("agent", {agent})["content"]'):
        assert "needs a higher max_concurrency" in said


def test_a_large_result_stays_in_the_host(house, nesting):
    probe = nesting("[nested]\nmax_reference_bytes = 5000000")
    text = "".join(f"é{number}\n" for number in range(300_000))
    (house.work / "big").write_text(text)
    source = """
        cat = {"command": "cat big"}
        inline, handle = call("shell", cat)["content"], start("shell", cat, by_reference=True)
        result, full = wait(handle), call("shell", cat, by_reference=True)["content"]
        ask("dispose", handle=handle)
        pages = [ask("read_result", handle=handle, limit=5)]
        while "next" in pages[-1]:
            pages.append(ask("read_result", handle=handle, offset=pages[-1]["next"]))
        (DATA / "copy").write_text("".join(page["text"] for page in pages))
        inside = refusal("read_result", handle=handle, offset=1)
        ask("release_result", handle=handle)
        gone = refusal("read_result", handle=handle)
        return inline, result, full, inside, gone, call("shell", cat, by_reference=True)"""
    inline, result, full, inside, gone, again = run(house, source)
    assert "larger than the limit of 1048576 bytes" in inline
    assert result == again == {"content": "", "reference_bytes": len(text.encode())}
    assert (probe.data / "copy").read_text() == text
    assert "release one" in full
    assert "offset must be" in inside
    assert "no result by reference" in gone


def test_an_attached_result_never_passes_through_the_sidecar(house, nesting):
    probe = nesting()
    (house.work / "notes").write_text("confidential")
    source = """
        wait(handle := start("read", dict(path="notes"), by_reference=True))
        return {"content": "It says:", "attach": [handle] * COUNT}"""
    once, twice = house.connect().results(
        script(*(parent(source.replace("COUNT", n)) for n in "12"))
    )
    assert once == "It says:\nconfidential"
    assert "does not hold" in twice
    assert "confidential" not in json.dumps(probe.received())


def test_a_request_larger_than_a_message_is_refused(house, nesting):
    nesting()
    source = 'return refusal("start", name="write", input=dict(path="f", content="x" * 2**20))'
    assert "limit of 1048576 bytes" in run(house, source)


def test_terminate_from_a_child_ends_the_turn_and_stops_new_calls(house, nesting):
    nesting()
    ending = {"result": {"content": "", "terminate": True}}
    prompt = script(parent(f'call("acme_b", {ending}); return call("list")'), "say more")
    client = house.connect()
    result = client.once(SCRIPT, prompt)
    assert (result["status"], result["rounds"]) == ("completed", 1)
    assert "asked to end the turn" in client.tool_results(result["session_id"])[0]["content"]


def test_a_read_only_parent_is_not_made_again_after_it_had_children(house, nesting):
    probe = nesting()
    house.connect().results(script(parent('call("shell", dict(command="echo >> f")); os._exit(7)')))
    assert (len(probe.received("tool.call")), (house.work / "f").read_text()) == (1, "\n")


def test_waiting_for_approval_uses_no_tool_time_and_a_cancel_withdraws_it(house, nesting):
    nesting()
    source = """
        first = call("write", dict(path="a", content=""), timeout_ms=1500)["content"]
        second = start("write", dict(path="b", content=""))
        while not (DATA / "asked").exists():
            ask("poll", handle=second)
        ask("cancel", handle=second)
        return first, wait(second)["content"]"""
    client = house.connect()
    session = client.session(SCRIPT, limits={"tool_timeout_ms": 1500})
    client.subscribe(session, approver=True)
    client.start(session, script(parent(source)))
    request = client.until("approval_requested")[-1]
    assert (request["name"], request["parent_id"]) == ("write", house.audit("tool")[0]["call_id"])
    house.freeze(1.6)
    client.call("approval.answer", approval_id=request["approval_id"], decision="allow")
    client.until("approval_requested")
    (house.home / "data" / "acme" / "asked").touch()
    events = client.until("turn_finished")
    assert of_type(events, "approval_answered")[0]["decided_by"] == "call_ended"
    assert "before it ran" in json.loads(events[-1]["text"])[1]
    assert [path.name for path in house.work.iterdir()] == ["a"]


def test_the_rust_kit_makes_nested_calls(house):
    permissions = ["tools.register", "tools.invoke"]
    count = house.install("count", False, command="./count", args=[], permissions=permissions)
    shutil.copy(TARGET / "examples" / "count", count.folder)
    house.cli("trust", "grant", "count", "--yes")
    (house.work / "big").write_text("a line of text\n" * 200_000)
    prompt = script(("count_lines", {"path": "big"}))
    assert house.connect().results(prompt, tools=["count_lines", "read"]) == ["200000"]
