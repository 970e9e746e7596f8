"""The `code` tool."""

import json
import os
import signal
from pathlib import Path

import pytest

from harness import SCRIPT, eventually, is_alive, script


def run(house, source, **params):
    result = house.connect().tool("code", {"source": source}, **params)
    return ("error: " if result.get("is_error") else "") + result["content"]


def descendants(pid):
    tasks = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for task in tasks for child in task.read_text().split()]
    return children + [each for child in children for each in descendants(child)]


def script_process(house):
    def found():
        commands = {pid: Path(f"/proc/{pid}/cmdline").read_bytes() for pid in descendants(daemon)}
        return next((pid for pid, command in commands.items() if b"run-script" in command), None)

    daemon = house.pid()
    return eventually(found)


@pytest.mark.parametrize(
    ("source", "result"),
    [
        ("return 'é\\n😀'", "é\n😀"),
        ("return {a: [1, null]} // a comment", '{"a":[1,null]}'),
        ("1 + 1", ""),
        ("return '😀'[0]", "\ufffd"),
        ("console.log('a', {b: 1}); return 2n", 'a {"b":1}\n2'),
        ("\r\nthrow new Error('no')", "error: The script failed: Error: no (line 2)"),
        ("console.log('so far'); throw 7", "error: so far\nThe script failed: 7"),
        (
            "try { await tools.read({path: 'x'}) } catch (e) { return e.message.slice(0, 21) }",
            "There is no such file",
        ),
        (
            "tools.list(); return 1",
            "1\n[Calls that were not awaited are canceled, and may have had effects: 1.]",
        ),
        ("return [new Set([1n]), new Map([['a', new Error('b')]])]", '[["1"],{"a":"Error: b"}]'),
    ],
)
def test_what_a_script_gives(house, source, result):
    assert run(house, source) == result


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("\n\nreturn (", "SyntaxError"),
        ("\nawait tools.raed({})", "The nearest is read. (line 2)"),
        ("const a = {}; a.a = a; throw a", "cannot be shown"),
        ("await tools.read('notes')", "a tool takes an object"),
        ("await tools.read({})", "input is invalid"),
        ("await tools.code({source: ''})", "cannot call itself"),
        ("await import('os')", "could not load module"),
        ("const a = {}; a.a = a; return a", "circular"),
        ("return 'x'.repeat(9e6)", "larger than the limit"),
        ("for (;;) await tools.list()", "limit of 128 nested calls"),
        ("await tools.shell({command: 'sleep 60'}, {timeout_ms: 100})", "timed out after 100ms"),
    ],
)
def test_a_mistake_is_named(house, source, words):
    result = run(house, source, approval="auto")
    assert result.startswith("error: ")
    assert words in result


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("for (;;) try { for (;;); } catch {}", "computed for more than"),
        ("for (;;) await null", "computed for more than"),
        ("/^(a+)+$/.test('a'.repeat(99) + 'b')", "computed for more than"),
        ("const a = []; for (;;) a.push(new ArrayBuffer(1e5))", "out of memory"),
        ("let a = null; for (;;) a = {a}", "out of memory"),
        ("const f = () => [f()]; f()", "stack"),
        ("await new Promise(() => {})", "can never settle"),
        ("await tools.list(); await new Promise(() => {})", "can never settle"),
    ],
)
def test_a_runaway_script_is_a_tool_error(house, source, words):
    busy_ms = 300 if "computed" in words else 60_000
    house.configure(f"[code]\nbusy_ms = {busy_ms}\nmemory_bytes = 8000000")
    result = run(house, source)
    assert result.startswith("error: ")
    assert words in result


@pytest.mark.parametrize("ending", ["cancel", "timeout", "crash"])
def test_other_sessions_go_on_beside_a_busy_script_which_is_killed_in_the_end(house, ending):
    house.configure("[code]\nbusy_ms = 600000")
    client = house.connect()
    session = client.session(
        SCRIPT, limits={"tool_timeout_ms": 2000 if ending == "timeout" else 10**6}
    )
    turn = client.start(session, script(("code", {"source": "console.log(7); for (;;);"})))
    pid = script_process(house)
    assert client.once(SCRIPT, "say hi")["text"] == "hi"
    if ending == "cancel":
        client.call("turn.cancel", turn_id=turn)
    if ending == "crash":
        os.kill(pid, signal.SIGKILL)
    client.wait(turn)
    [result] = client.tool_results(session)
    words = {
        "cancel": "The turn ended",
        "timeout": "7\n[The call timed out",
        "crash": "The script crashed",
    }
    assert result["is_error"]
    assert words[ending] in result["content"]
    eventually(lambda: not is_alive(pid))


def test_a_script_has_no_reach_of_its_own(house):
    names = ["require", "process", "fetch", "std", "os", "setTimeout", "XMLHttpRequest", "Deno"]
    assert run(house, f"return {names}.filter(name => name in globalThis)") == "[]"


def test_promise_all_runs_in_parallel_and_queues_past_the_limits(house, nesting):
    nesting()
    source = """
        const call = (_, n) => tools.acme_a({meet: 8, result: {content: `${n}`}});
        return Promise.all(Array.from({length: 100}, call))"""
    assert json.loads(run(house, source)) == [str(number) for number in range(100)]


def test_a_script_gets_more_of_a_result_than_the_model_would(house):
    (house.work / "big").write_text("a line of text\n" * 200_000)
    assert run(house, "return (await tools.read({path: 'big'})).length") == "3000000"


def test_the_description_gives_the_signatures_of_the_tools_on_offer(house, probe):
    house.connect().once("acme:lab:m1", "[{}]", tools=["code", "edit", "acme_peek"])
    [code] = [tool for tool in probe.requests()[0]["tools"] if tool["name"] == "code"]
    edit, peek = code["description"].split("\n")[1:]
    fields = {"path: string", "old: string", "new: string", "all?: boolean"}
    assert set(edit.removeprefix("tools.edit({").removesuffix("})").split(", ")) == fields
    assert peek == "tools.acme_peek(object)"


def test_no_more_than_32_scripts_run_at_once_and_the_rest_wait(house, probe):
    client = house.connect()
    source = "await tools.acme_peek({hold: true})"
    turns = [
        client.start(client.session(SCRIPT), script(("code", {"source": source}), "say done"))
        for _ in range(34)
    ]
    eventually(lambda: len(house.audit("tool")) >= 34 + 32)
    commands = [Path(f"/proc/{pid}/cmdline").read_bytes() for pid in descendants(house.pid())]
    assert sum(b"run-script" in command for command in commands) == 32
    for turn in turns:
        client.call("turn.cancel", turn_id=turn)
    assert run(house, "return 1") == "1"
