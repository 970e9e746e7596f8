"""The dispatcher: input, parallel calls, budgets, loops, recovery and health."""

import json
import random

import pytest

from harness import PROBE, SCRIPT, eventually, of_type, rounds, script


@pytest.fixture
def declare(house, probe):
    """Gives the probe's tools these declarations, and connects."""

    def declare(config="", peek="", poke=""):
        house.configure(
            f"{config}\n[extensions.acme.config]\npeek = {{{peek}}}\npoke = {{{poke}}}\n"
        )
        house.cli("tools")
        return house.connect()

    return declare


def health(house, name):
    return next(tool["health"] for tool in house.json("tools")["tools"] if tool["name"] == name)


def test_bad_input_and_an_unknown_tool_are_results_that_say_what_to_do(declare, probe):
    schema = 'input_schema = {required = ["n"], properties = {n = {type = "integer"}}}'
    calls = [("acme_peek", {}), ("acme_peek", {"n": "1"}), ("serch", {}), ("acme_peek", {"n": 1})]
    missing, wrong, unknown, good = declare(peek=schema).results(script(calls))
    assert '"n" is a required property' in missing
    assert '/n: value is not of type "integer"' in wrong
    assert (unknown, good) == ("There is no tool named serch. The nearest is search.", "done")
    assert len(probe.received("tool.call")) == 1


@pytest.mark.parametrize(
    "schema", ['{"$ref" = "#"}', "{type = 5}", '{"$ref" = "file:///etc/passwd"}']
)
def test_a_faulty_schema_harms_nothing(declare, schema):
    assert declare(peek=f"input_schema = {schema}").results(script(("acme_peek", {}))) == ["done"]


def test_a_schema_that_cannot_be_used_is_pointed_out(house, declare):
    declare(peek='input_schema = {type = "int"}')
    assert "its input is not checked" in house.cli("run", "-m", SCRIPT, "tool acme_peek").stderr


def test_a_repeated_call_id_never_runs_twice_and_the_history_stays_valid(declare, probe):
    call = {"type": "tool_use", "id": "same", "name": "acme_peek", "input": {}}
    client = declare()
    session = client.once(PROBE, rounds({"content": [call, call]}, {"content": [call]}, {}))[
        "session_id"
    ]
    results = client.tool_results(session)
    assert ["did not run" in result["content"] for result in results] == [False, True, True]
    used = [
        block["id"] for message in client.messages(session)[1::2] for block in message["content"]
    ]
    assert [result["tool_use_id"] for result in results] == used
    assert (len(set(used)), len(probe.received("tool.call"))) == (3, 1)


def test_parallel_calls_meet_and_their_results_keep_their_order(declare):
    calls = [("acme_peek", {"meet": 8, "result": {"content": str(n)}}) for n in range(8)]
    assert declare(peek="parallel = true").results(script(calls)) == list("01234567")


def in_flight(client, calls, **params):
    """The most calls that were running at once, by the session's own events."""
    session = client.session(SCRIPT, approval="auto", **params)
    client.subscribe(session)
    client.start(session, script(calls))
    running = most = 0
    for event in client.until("turn_finished"):
        running += {"tool_started": 1, "tool_finished": -1}.get(event["type"], 0)
        most = max(most, running)
    return most


def test_no_more_run_at_once_than_the_limit_and_what_they_declare_allow(declare):
    client = declare(poke='parallel = true, resource = "/row"')
    rows = [("acme_poke", {"row": n, "meet": 3}) for n in range(9)]
    assert in_flight(client, rows, limits={"max_parallel_tools": 3}) == 3
    assert in_flight(client, [("acme_poke", {"row": 1, "n": n}) for n in range(5)]) == 1
    assert in_flight(client, [("acme_peek", {"n": n}) for n in range(5)]) == 1


@pytest.mark.parametrize("seed", range(3))
def test_random_file_calls_in_parallel_equal_the_same_calls_in_order(house, seed):
    pick = random.Random(seed).choice

    def call(n):
        path = pick(["a", "./a", "link", "d/b", "d/../d/c", "dirlink/b"])
        return pick(
            [
                ("write", {"path": path, "content": f"x{n}"}),
                ("edit", {"path": path, "old": "x", "new": f"x{n}."}),
                ("read", {"path": path}),
                ("search", {"pattern": f"x|{n}", "path": pick([".", "d"])}),
                pick(
                    [
                        ("delete", {"path": path}),
                        ("shell", {"command": f"ln -sfn {pick(['a', 'd/b'])} link"}),
                    ]
                ),
            ]
        )

    prompt, client, outcomes = script([call(n) for n in range(80)], "say done"), house.connect(), []
    for parallel in (1, 8):
        folder = house.root / str(parallel)
        (folder / "d").mkdir(parents=True)
        (folder / "dirlink").symlink_to("d")
        results = client.results(prompt, cwd=str(folder), limits={"max_parallel_tools": parallel})
        files = {
            str(path.relative_to(folder)): path.read_text()
            for path in folder.rglob("*")
            if path.is_file()
        }
        outcomes.append(([result.partition("[Warning")[0].strip() for result in results], files))
    assert outcomes[0] == outcomes[1]
    assert len(outcomes[0][0]) == 80


def test_after_a_crash_among_parallel_calls_each_has_one_result(house, declare):
    client = declare(peek="parallel = true")
    session = client.session(SCRIPT)
    client.subscribe(session)
    client.start(
        session,
        script([("acme_peek", {"hold": True}), ("acme_peek", {}), ("shell", {"command": "true"})]),
    )
    client.until("tool_finished")
    house.kill()
    held, done, waiting = (result["content"] for result in house.connect().tool_results(session))
    assert ("unknown" in held, done, "did not run" in waiting) == (True, "done", True)


TWO_ROUNDS = [{"calls": [["list", {}]]}, {"say": "done"}]


@pytest.mark.parametrize(
    ("limits", "provider_calls", "words"),
    [
        ({"max_turn_tokens": 4}, 1, "max_turn_tokens = 4"),
        ({"max_turn_tokens": 5}, 1, "max_turn_tokens = 5"),
        ({"max_turn_tokens": 10}, 2, None),
        ({"max_turn_cost": 6.5}, 1, "max_turn_cost = 6.5"),
        ({"max_turn_cost": 15}, 2, None),
    ],
)
def test_spending_limits(declare, probe, limits, provider_calls, words):
    client = declare(f'[prices."{PROBE}"]\ninput = 1e6\noutput = 2000000\n')
    result = client.once(PROBE, rounds(*TWO_ROUNDS), limits=limits)
    assert len(probe.received("provider.")) == provider_calls
    assert result.get("error", {}).get("code") == (words and "budget_exceeded")
    assert not words or words in result["error"]["message"]


def test_a_spending_limit_that_cannot_be_measured_allows_no_call(declare, probe):
    client = declare()
    assert (
        "[prices."
        in client.once(PROBE, rounds({}), limits={"max_turn_cost": 1})["error"]["message"]
    )
    assert probe.received("provider.") == []
    silent = rounds(TWO_ROUNDS[0] | {"usage": None}, {})
    assert (
        "no usage" in client.once(PROBE, silent, limits={"max_turn_tokens": 99})["error"]["message"]
    )
    assert len(probe.received("provider.")) == 1


@pytest.mark.parametrize(
    "step",
    [
        {"hold": True},
        {"calls": [["acme_peek", {"hold": True}]]},
        {"calls": [["shell", {"command": "sleep 300"}]]},
    ],
    ids=["provider", "tool", "command"],
)
def test_the_turns_clock_ends_it_wherever_it_is(declare, step):
    result = declare().once(PROBE, rounds(step), approval="auto", limits={"turn_timeout_ms": 500})
    assert result["error"]["code"] == "budget_exceeded"
    assert "turn_timeout_ms" in result["error"]["message"]


def test_the_turns_clock_wins_when_a_narrower_deadline_has_passed_too(house, declare):
    client = declare()
    limits = {"turn_timeout_ms": 3000, "stream_idle_ms": 2000}
    _, turn = client.hold(PROBE, rounds({"hold": True}), limits=limits)
    house.freeze(3.1)
    assert client.wait(turn)["error"]["code"] == "budget_exceeded"


def test_the_third_identical_call_warns_and_the_tenth_ends_the_turn(declare):
    client = declare()
    spellings = [("acme_peek", {"a": 1, "b": 2}), ("acme_peek", {"b": 2, "a": 1})]
    result = client.once(SCRIPT, script(*spellings * 10))
    assert (result["error"]["code"], result["rounds"]) == ("loop_detected", 10)
    warned = ["Warning" in each["content"] for each in client.tool_results(result["session_id"])]
    assert warned == [False] * 2 + [True] * 8
    assert (
        client.once(SCRIPT, script(*[("list", {}), ("acme_peek", {})] * 12))["error"]["code"]
        == "loop_detected"
    )


def test_a_changing_result_or_new_work_in_between_is_progress(house):
    client = house.connect()
    counting = [("shell", {"command": "echo >> n; wc -l < n"})] * 12
    editing = [
        step
        for n in range(12)
        for step in (("write", {"path": "a", "content": str(n)}), ("list", {}))
    ]
    for steps in (counting, editing):
        results = client.results(script(*steps))
        assert (len(results), "Warning" in str(results)) == (len(steps), False)


@pytest.mark.parametrize(
    ("tool", "declared", "busy", "attempts", "result"),
    [
        ("peek", "", 2, 3, "done"),
        ("peek", "", 9, 3, "The tool failed: busy"),
        ("poke", "idempotent = true", 1, 2, "done"),
        ("poke", "", 1, 1, "The tool failed: busy"),
    ],
)
def test_only_a_read_only_or_idempotent_tool_is_retried(
    house, declare, probe, tool, declared, busy, attempts, result
):
    assert declare(poke=declared).results(script((f"acme_{tool}", {"busy": busy}))) == [result]
    assert len(probe.received("tool.call")) == len(house.audit("tool")) == attempts


def test_a_read_only_call_is_made_again_after_a_crash(declare, probe):
    crash_once = "(DATA / 'crashed').exists() or ((DATA / 'crashed').touch(), os._exit(1))"
    assert declare().results(script(("acme_peek", {"python": crash_once}))) == ["done"]
    assert len(probe.starts()) == 2


def test_a_cancel_takes_hold_during_the_backoff(declare, probe):
    client = declare()
    session = client.session(SCRIPT)
    client.subscribe(session)
    turn = client.start(session, script(("acme_peek", {"busy": 1, "wait": 30_000})))
    assert "trying again in 30000 ms" in client.until("tool_progress")[-1]["message"]
    client.call("turn.cancel", turn_id=turn)
    assert client.wait(turn)["status"] == "canceled"
    assert len(probe.received("tool.call")) == 1


def test_the_breaker_opens_on_breakdowns_and_closes_when_a_call_works(house, declare, probe):
    client = declare("[tools]\nbreaker_failures = 2\nbreaker_ms = 1500\n")
    *_, refused = client.results(script([("acme_poke", {"busy": 9, "n": n}) for n in range(3)]))
    assert "keeps breaking down" in refused
    assert (len(probe.received("tool.call")), house.audit("tool")[-1]["decided_by"]) == (
        2,
        "breaker",
    )
    eventually(lambda: "half_open" in house.cli("tools").stdout)
    assert client.results(script(("acme_poke", {}))) == ["done"]
    assert (
        health(house, "acme_poke").items()
        >= {"calls": 3, "success_rate": 1 / 3, "breaker": "closed"}.items()
    )


@pytest.mark.parametrize(
    ("config", "breaker"), [("", "closed"), ("[limits]\ntool_timeout_ms = 30\n", "open")]
)
def test_a_sessions_own_short_timeout_does_not_trip_it(house, declare, config, breaker):
    client = declare(f"[tools]\nbreaker_failures = 1\n{config}")
    result = client.tool("acme_peek", {"hold": True}, limits={"tool_timeout_ms": 30})
    assert "timed out" in result["content"]
    assert health(house, "acme_peek")["breaker"] == breaker


def test_a_call_passes_one_that_waits_for_another_resource(declare):
    client = declare(poke='parallel = true, resource = "/row"')
    # The first of each pair ends only once all four have begun.
    pairs = [("acme_poke", {"row": n // 2, "n": n, "meet": 4}) for n in range(8)]
    assert in_flight(client, pairs) == 4


def test_an_ordinary_error_does_not_trip_it(house, declare):
    client = declare("[tools]\nbreaker_failures = 1\n")
    failures = [
        ("shell", {"command": "exit 1"}),
        ("shell", {"command": "sleep 9", "timeout_ms": 1}),
        ("acme_peek", {"error": "no"}),
    ]
    assert "breaking down" not in str(client.results(script(failures * 2)))
    assert (
        health(house, "shell").items()
        >= {"calls": 4, "success_rate": 0, "breaker": "closed"}.items()
    )


@pytest.fixture
def reflect(house, openai_mock):
    house.configure(
        openai_mock.config()
        + '[tools]\nreflection_model = "openai:lab:m"\n[approval]\ndeny = ["read(private)"]\n'
    )
    for name in ("notes", "private"):
        (house.work / name).write_text(name)

    def reflect(call, proposal):
        openai_mock.say(proposal)
        return house.connect().results(script(call), approval="ask")[0]

    return reflect


def test_a_reflection_model_may_correct_the_input_through_the_gate(house, reflect, openai_mock):
    result = reflect(("read", {"path": "ntoes"}), 'Try:\n```json\n{"path": "notes"}\n```')
    assert result == 'notes\n[The call failed, and was made again with the input {"path":"notes"}.]'
    [body] = (request["body"] for request in openai_mock.requests if request["body"])
    question = json.loads(body["messages"][-1]["content"])
    assert ("tools" in body, question["input"], "no such file" in question["error"]) == (
        False,
        {"path": "ntoes"},
        True,
    )
    assert [each["plugin_id"] for each in house.audit("provider_intent")] == [
        "script",
        "openai",
        "script",
    ]


def test_the_reflection_models_tokens_are_in_an_event_and_counted_once(house, reflect, openai_mock):
    openai_mock.say('{"path": "notes"}', prompt_tokens=7000, completion_tokens=3)
    events = house.connect().watched(SCRIPT, script(("read", {"path": "ntoes"})))
    *calls, total = (event["usage"]["input_tokens"] for event in events if event.get("usage"))
    assert (7000 in calls, sum(calls)) == (True, total)


@pytest.mark.parametrize(("usage", "counted"), [({"input_tokens": 7000}, [7000]), ("free", [])])
def test_a_tools_own_tokens_are_in_an_event_and_counted_once(declare, usage, counted):
    call = ("acme_peek", {"result": {"content": "done", "usage": usage}})
    events = declare().watched(SCRIPT, script(call))
    assert of_type(events, "tool_finished")[0]["content"] == "done"
    assert [each["usage"]["input_tokens"] for each in of_type(events, "tool_usage")] == counted
    *calls, total = (event["usage"]["input_tokens"] for event in events if event.get("usage"))
    assert sum(calls) == total


def test_a_corrected_input_passes_schema_and_approval_again_and_is_tried_once(house, reflect):
    assert "input is invalid" in reflect(("read", {}), '{"file": "notes"}')
    assert "forbids" in reflect(("read", {}), '{"path": "private"}')
    assert "needs approval" in reflect(("write", {"path": "a"}), '{"path": "a", "content": ""}')
    assert reflect(("read", {"path": "missing"}), "null").startswith("There is no such file")
    house.cli("trust", "disable", "openai")
    assert reflect(("read", {"path": "missing"}), "unused").startswith("There is no such file")


def test_a_call_that_had_effects_is_not_reflected_on(house, reflect, openai_mock):
    assert house.connect().results(script(("shell", {"command": "exit 1"}))) == ["[exit status: 1]"]
    assert openai_mock.requests == []


@pytest.mark.parametrize("milliseconds", [5000.0, 1e30])
def test_a_whole_number_may_be_written_as_a_float(house, milliseconds):
    call = ("shell", {"command": "echo hi", "timeout_ms": milliseconds})
    assert house.connect().results(script(call)) == ["hi\n"]
