"""Staged tasks: plan, work, review and finalize."""

import json

import pytest

from harness import BUILT_IN, NARROW, READ_ONLY, SCRIPT, RpcError, eventually, is_alive, of_type

PLAN, REPORT = {"say": "the plan"}, {"say": "the report"}
WRITE = {"calls": [["write", {"path": "f", "content": "hush-hush"}]]}
HANG = {"calls": [["shell", {"command": "echo $$ > p && mv p pid; sleep 300 # hush-hush"}]]}


def verdict(approved, notes=""):
    return {"say": json.dumps({"approved": approved, "notes": notes})}


def task(house, stages=None, turn=None, **params):
    client = house.connect()
    session = client.session(NARROW, **{"approval": "auto"} | params)
    client.subscribe(session)
    client.start(session, "Do it.", stages=stages or {}, **turn or {})
    return client.until("turn_finished")


def stages_of(events):
    return [(event["name"], event["revision"]) for event in of_type(events, "stage")]


def test_a_task_is_one_turn_whose_stages_have_their_own_sessions_and_models(house, narrow):
    narrow.tell("plan", [PLAN, WRITE, REPORT, verdict(True)])
    events = task(house, {name: {"model": f"narrow:lab:{name}"} for name in ("plan", "review")})

    assert stages_of(events) == [(name, 0) for name in ("plan", "work", "review", "finalize")]
    result = events[-1]
    assert (result["status"], result["text"], result["usage"]["output_tokens"]) == (
        "completed",
        "the report",
        8,
    )
    assert "hush-hush" not in json.dumps(events)
    planned, worked, _, reviewed = narrow.requests()
    assert [each["model_id"] for each in (planned, worked, reviewed)] == ["plan", "m", "review"]
    assert worked["messages"][0]["content"] == "Do it.\n\n<plan>\nthe plan\n</plan>"
    assert "<report>\nthe report\n</report>\n\n<diff>" in reviewed["messages"][0]["content"]
    client = house.connect()
    children = client.call("session.list", parent_id=result["session_id"])["sessions"]
    assert [child["profile"] for child in children] == ["review", "work", "plan"]
    assert house.audit("tool")[0]["session_id"] == children[1]["session_id"]
    assert [each["content"] for each in client.messages(result["session_id"])] == [
        "Do it.",
        "the report",
    ]


def test_plan_and_review_can_only_look_and_run_named_commands(house, narrow):
    house.configure(f'[workspaces.w]\nroot = "{house.work}"\ncommands.test = ["true"]')
    house.install("acme")
    narrow.tell("plan", [WRITE, PLAN, REPORT, WRITE, verdict(True)])
    assert task(house, workspace="w")[-1]["status"] == "completed"
    offers = [[tool["name"] for tool in request["tools"]] for request in narrow.requests()]
    tools = ["command" if name == "shell" else name for name in [*BUILT_IN, "acme_peek"]]
    looking = [name for name in tools if name in {*READ_ONLY, "command", "acme_peek"}]
    assert offers[0] == offers[3] == looking
    assert {"write", "shell", "agent"} < set(offers[2])
    assert list(house.work.iterdir()) == []


def test_notes_go_back_to_the_same_worker(house, narrow):
    narrow.tell(
        "plan", [PLAN, {"say": "draft"}, verdict(False, "add tests"), REPORT, verdict(True)]
    )
    ran = house.cli("task", "-m", NARROW, "Do it.")
    assert ran.stdout == "the report\n"
    assert "stage: work, revision 1\n" in ran.stderr
    _, draft, notes = (message["content"] for message in narrow.requests()[3]["messages"])
    assert (draft[0]["text"], notes) == (
        "draft",
        "Do it.\n\n<review_notes>\nadd tests\n</review_notes>",
    )


@pytest.mark.parametrize(("flags", "rounds"), [([], 3), (["--max-revisions", "0"], 1)])
def test_work_that_is_never_approved_fails(house, narrow, flags, rounds):
    narrow.tell("plan", [PLAN, *[REPORT, verdict(False, "hush-hush is wrong")] * 9])
    ran = house.cli("task", "-m", NARROW, *flags, "Do it.", code=1)
    assert (ran.stdout, len(narrow.requests())) == ("hush-hush is wrong\n", 1 + 2 * rounds)
    assert ("review_rejected" in ran.stderr, "hush-hush" in ran.stderr) == (True, False)


def test_a_review_with_no_verdict_approves_nothing(house, narrow):
    narrow.tell("plan", [PLAN, REPORT, *[{"say": "Looks good!"}] * 3])
    error = task(house)[-1]["error"]
    assert (error["code"], error["message"][:23]) == ("output_invalid", "the review stage failed")


@pytest.mark.parametrize("finalize", [False, True])
def test_the_output_is_that_of_the_last_stage_that_writes(house, narrow, finalize):
    narrow.tell(
        "plan", [PLAN, REPORT if finalize else {"say": "[1]"}, verdict(True), {"say": "[2]"}]
    )
    events = task(house, {"finalize": {}} if finalize else {}, {"output_schema": {"type": "array"}})
    assert (events[-1]["output"], len(of_type(events, "child_started"))) == (
        [1 + finalize],
        3 + finalize,
    )


def test_each_stage_has_a_tool_budget_of_its_own(house, narrow):
    look = {"calls": [["list", {}]]}
    narrow.tell("plan", [look, PLAN, look, REPORT, look, verdict(True), look, look])
    assert task(house, limits={"max_tool_calls": 1})[-1]["status"] == "completed"
    error = task(house, {"plan": {"max_tool_calls": 9}}, limits={"max_tool_calls": 1})[-1]["error"]
    assert error["message"].startswith(
        "the plan stage failed: the turn reached its limit max_tool_calls = 1"
    )
    narrow.tell("plan", [look] * 99)
    assert (
        "max_tool_calls = 0" in task(house, {"plan": {"max_tool_calls": 0}})[-1]["error"]["message"]
    )


@pytest.mark.parametrize(
    ("stages", "limits", "code"),
    [
        ({}, {"stage_timeout_ms": 2000}, "timeout"),
        ({"work": {"timeout_ms": 2000}}, {"stage_timeout_ms": 600_000}, "timeout"),
        ({}, {"turn_timeout_ms": 2000, "stage_timeout_ms": 600_000}, "budget_exceeded"),
    ],
)
def test_an_expiry_cleans_up_before_the_one_ending(house, narrow, stages, limits, code):
    narrow.tell("plan", [PLAN, HANG])
    events = task(house, stages, limits=limits)
    assert events[-1]["error"]["code"] == code
    assert not is_alive(int((house.work / "pid").read_text()))
    assert "hush-hush" not in json.dumps(events)
    assert [each["active_turns"] for each in house.json("session", "list")["sessions"]] == [[]] * 3


def test_when_both_deadlines_have_passed_the_turns_wins(house, narrow):
    narrow.tell("plan", [PLAN, HANG])
    client = house.connect()
    session = client.session(NARROW, approval="auto", limits={"turn_timeout_ms": 3000})
    turn = client.start(session, "Do it.", stages={"work": {"timeout_ms": 1500}})
    eventually((house.work / "pid").exists)
    house.freeze(3)
    assert client.wait(turn)["error"]["code"] == "budget_exceeded"


def test_a_stages_approval_reaches_the_task_and_an_absent_client_gets_the_result(house, narrow):
    narrow.tell("plan", [PLAN, WRITE, REPORT, verdict(True)])
    client = house.connect()
    session = client.session(NARROW)
    client.subscribe(session, approver=True)
    turn = client.start(session, "Do it.", stages={})
    request = client.until("approval_requested")[-1]
    with pytest.raises(RpcError, match="not one that can be steered"):
        client.call("turn.steer", turn_id=turn, prompt="Hurry.")
    client.call("approval.answer", approval_id=request["approval_id"], decision="allow")
    client.close()
    assert house.cli("session", "result", session).stdout == "the report\n"
    house.cli("stop")
    assert house.json("session", "result", session)["turn_id"] == turn
    assert len(of_type(house.events("session", "export", session), "turn_finished")) == 1


def test_a_refusal_by_the_gate_ends_the_task_before_it_begins(house, narrow):
    house.cli("trust", "disable", "narrow:other")
    models = ["--plan-model", NARROW, "--work-model", "narrow:other:m", "--review-model", SCRIPT]
    assert "the work stage failed" in house.cli("task", *models, "Do it.", code=3).stderr
    assert narrow.requests() == []


def test_a_stages_alias_is_checked_before_the_task_begins(house, narrow):
    house.configure('[aliases]\nbad = "nosuch:x:y"')
    events = task(house, {"review": {"model": "bad"}})
    assert "the review stage failed" in events[-1]["error"]["message"]
    assert narrow.requests() == []
