"""Workflows: graphs of child agents."""

import re
import shutil

import pytest

from harness import NARROW, SCRIPT, RpcError, eventually, of_type, script
from harness.house import REPOSITORY

DIAMOND = """
[steps.top]
prompt = 'emit {"n": 1}'
output_schema = { type = "object", required = ["n"] }

[steps.left]
needs = ["top"]
prompt = 'tool acme_a {"meet": 2} ;; say L && find {"n":1}'

[steps.right]
needs = ["top"]
prompt = 'tool acme_a {"meet": 2} ;; say R'

[steps.bottom]
needs = ["right", "left"]
prompt = "body"
"""
BOTTOM = '<output step="right">\nR\n</output>\n\n<output step="left">\nL\nyes\n</output>'
CHAIN = f"""
steps.first.prompt = "say 1"
steps.second = {{ needs = ["first"], prompt = "say 2", model = "{NARROW}" }}
steps.third = {{ needs = ["second"], prompt = "say 3" }}
steps.apart.prompt = "say 4"
"""


def save(house, text, name="flow", encoding="utf-8"):
    (house.home / "workflows").mkdir(parents=True, exist_ok=True)
    (house.home / "workflows" / f"{name}.toml").write_bytes(text.encode(encoding))


def steps_run(house, session):
    events = house.events("session", "export", session)
    last_turn = [event for event in events if event["turn_id"] == events[-1]["turn_id"]]
    return sorted(event["step"] for event in of_type(last_turn, "child_started"))


def test_a_diamond_passes_outputs_along(house, nesting):
    nesting()
    save(house, DIAMOND)
    client = house.connect()
    result = client.call("workflow.run", session_id=client.session(SCRIPT), name="flow")
    assert (result["status"], result["text"]) == ("completed", BOTTOM)
    assert result["output"] == {"top": {"n": 1}, "left": "L\nyes", "right": "R", "bottom": BOTTOM}
    assert result["usage"]["output_tokens"] == len(house.audit("provider_outcome")) == 6


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_command_gives_its_input_to_every_step(house, nesting, encoding):
    nesting()
    save(house, DIAMOND.replace("\n", "\r\n"), encoding=encoding)
    ran = house.cli("workflow", "run", "flow", "-m", SCRIPT, "thé", input="{{piped}}")
    assert ran.stdout == f"<input>\nthé\n\n{{{{piped}}}}\n</input>\n\n{BOTTOM}\n"
    assert ran.stderr.count(" finished\n") == 4


def test_the_tool_is_offered_once_there_is_a_workflow(house, nesting):
    nesting()
    client = house.connect()
    assert "workflow" not in client.once(SCRIPT, "tools")["text"]
    save(house, DIAMOND)
    ran, unknown = client.results(script(*(("workflow", {"name": name}) for name in ("flow", "x"))))
    assert (ran, unknown.endswith("which has flow.")) == (BOTTOM, True)
    workflow, *meetings, _ = house.audit("tool")
    assert [record["parent_id"] for record in meetings] == [workflow["call_id"]] * 2


def test_a_step_starts_as_soon_as_its_own_needs_are_met(house, nesting):
    nesting()
    meet = """'tool acme_a {"meet": 2}'"""
    save(
        house,
        f'[steps]\nslow.prompt = {meet}\na.prompt = "a"\nb = {{ needs = ["a"], prompt = {meet} }}',
    )
    text = house.cli("workflow", "run", "flow", "-m", SCRIPT).stdout
    assert text == '<output step="slow">\ndone\n</output>\n\n<output step="b">\ndone\n</output>\n'


def test_steps_with_models_of_their_own_need_none_of_the_session(house):
    save(house, f'[steps.a]\nprompt = "model"\nmodel = "{SCRIPT}"')
    client = house.connect()
    assert (
        client.call("workflow.run", session_id=client.session(None), name="flow")["text"] == SCRIPT
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            'needs = ["b"]\n[steps.b]\nprompt = "b"\nneeds = ["c"]\n'
            '[steps.c]\nprompt = "c"\nneeds = ["b"]',
            "line 6: there is a cycle: b needs c needs b",
        ),
        ('needs = ["a"]', "line 3: there is a cycle: a needs a"),
        (
            'needs = [\n"fist"]\n[steps.first]\nprompt = "x"',
            "line 4: there is no step `fist`; the nearest is `first`",
        ),
        ('need = ["a"]', "line 3: unknown key `need`; the nearest valid key is `needs`"),
        ('profile = "nobody"', "line 3: there is no profile"),
        ('model = "gpt"', "line 3: a model id is"),
        ("output_schema = { type = 3 }", "line 3: output_schema is not a valid"),
        ("output_schema = '{'", "line 3: output_schema is not JSON"),
        ('[steps.b]\nprompt = " "', "line 4: the prompt is empty"),
        (
            "".join(f'[steps.s{n}]\nprompt = "x"\n' for n in range(64)),
            "line 129: there are more than 64",
        ),
    ],
    ids=range(10),
)
def test_a_faulty_workflow_is_refused_with_its_line_before_anything_runs(house, text, words):
    save(house, f'[steps.a]\nprompt = "say a"\n{text}')
    assert (
        f"flow.toml, {words}" in house.cli("workflow", "run", "flow", "-m", SCRIPT, code=2).stderr
    )
    assert (house.audit("provider_intent"), house.json("session", "list")["sessions"]) == ([], [])
    client = house.connect()
    with pytest.raises(RpcError, match=re.escape(words)):
        client.call("workflow.run", session_id=client.session(SCRIPT), name="flow")


def test_a_failed_step_skips_what_needs_it_and_a_rerun_keeps_the_rest(house, narrow):
    save(house, CHAIN)
    narrow.tell("plan", [{"fail": {"kind": "other"}}])
    failed = house.cli("workflow", "run", "flow", "-m", SCRIPT, "x", code=1)
    assert failed.stdout == '<output step="apart">\n4\n</output>\n'
    assert re.search("provider_error: the step second failed: .*; skipped: third", failed.stderr)
    session = re.search(r"`-s (\S+) --resume`", failed.stderr)[1]
    assert steps_run(house, session) == ["apart", "first", "second"]

    rerun = ["workflow", "run", "flow", "-s", session]
    assert house.events(*rerun, "--resume", "x")[-1]["usage"]["output_tokens"] == 3
    assert steps_run(house, session) == ["second", "third"]
    save(house, CHAIN.replace("say 1", "say 1 && sleep 1"))
    house.cli(*rerun, "--resume", "x")
    assert steps_run(house, session) == ["first", "second", "third"]
    for more in (["--resume", "other input"], ["x"]):
        house.cli(*rerun, *more)
        assert len(steps_run(house, session)) == 4


def test_a_rerun_after_a_crash_keeps_the_finished_steps(house, probe):
    held = script(("acme_peek", {"hold": True}))
    save(
        house,
        CHAIN.replace(f'"say 2", model = "{NARROW}"', f"'{held}'").replace("steps.apart", "#"),
    )
    client = house.connect()
    session = client.session(SCRIPT)
    turn = client.call("workflow.start", session_id=session, name="flow")["turn_id"]
    eventually(lambda: probe.received("tool.call"))
    house.kill()
    house.cli("trust", "disable", "acme")
    client = house.connect()
    assert client.wait(turn)["error"]["code"] == "interrupted"
    assert client.call("workflow.run", session_id=session, name="flow", resume=True)["text"] == "3"
    assert steps_run(house, session) == ["second", "third"]


def test_a_cancel_ends_every_step_first(house, nesting):
    probe = nesting()
    hold = """'tool acme_a {"hold": true}'"""
    save(
        house,
        f'[steps]\na.prompt = {hold}\nb.prompt = {hold}\nc = {{ needs = ["a"], prompt = "c" }}',
    )
    client = house.connect()
    session = client.session(SCRIPT)
    client.subscribe(session)
    turn = client.call("workflow.start", session_id=session, name="flow")["turn_id"]
    eventually(lambda: len(probe.received("tool.call")) == 2)
    client.call("turn.cancel", turn_id=turn)
    events = client.until("turn_finished")
    assert [each["status"] for each in events if "status" in each] == ["canceled"] * 3


def test_the_shipped_workflow_runs(house, narrow):
    for folder in ("agents", "workflows"):
        shutil.copytree(REPOSITORY / "config" / folder, house.home / folder)
    assert (
        house.cli("workflow", "run", "review", "-m", NARROW, input="+ a diff").stdout == "plan 4\n"
    )
    prompts = [request["messages"][0]["content"] for request in narrow.requests()]
    assert [(prompt.count("+ a diff"), prompt.count("<output")) for prompt in prompts] == [
        (1, 0),
        (1, 1),
        (1, 1),
        (1, 2),
    ]
