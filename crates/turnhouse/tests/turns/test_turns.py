"""The turn loop."""

import pytest

from harness import BUILT_IN, PROBE, SCRIPT, RpcError, eventually, is_alive, rounds


def text_of(events, kind="text_delta"):
    return "".join(event["text"] for event in events if event["type"] == kind)


def test_a_turn_streams_calls_a_tool_and_keeps_every_round(house, probe):
    (house.work / "a.txt").write_text("héllo 日本\n")
    client = house.connect()
    session = client.session(PROBE, system="Be brief.", sampling={"temperature": 0.5})
    client.subscribe(session)
    first = {"think": "hm", "say": "Reading.", "calls": [["read", {"path": "a.txt"}]]}
    prompt = rounds(first, {"say": "Done."})
    result = client.run(session, prompt)

    usage = {"input_tokens": 6, "output_tokens": 4}
    usage |= {"cache_read_input_tokens": 0, "cache_creation_input_tokens": 0}
    ids = {"session_id": session, "turn_id": result["turn_id"]}
    assert result == ids | {"status": "completed", "text": "Done.", "rounds": 2, "usage": usage}
    events = client.until("turn_finished")
    assert [(event["type"], event.get("seq")) for event in events] == [
        ("turn_queued", 1),
        ("turn_started", 2),
        ("message", 3),
        ("thinking_delta", None),
        ("text_delta", None),
        ("message", 4),
        ("tool_started", 5),
        ("tool_finished", 6),
        ("message", 7),
        ("text_delta", None),
        ("message", 8),
        ("turn_finished", 9),
    ]
    assert events[-1] == result | {"type": "turn_finished", "seq": 9, "at_ms": events[-1]["at_ms"]}

    call = {"type": "tool_use", "id": "c1_1", "name": "read", "input": {"path": "a.txt"}}
    answer = {"type": "tool_result", "tool_use_id": "c1_1", "content": "héllo 日本\n"}
    history = [
        {"role": "user", "content": prompt},
        {"role": "assistant", "content": [{"type": "text", "text": "Reading."}, call]},
        {"role": "user", "content": [answer]},
    ]
    sent = probe.received("provider.stream")[1]["params"]
    assert [tool["name"] for tool in sent.pop("tools")] == [*BUILT_IN, "acme_peek", "acme_poke"]
    assert sent == {
        "provider_id": "lab",
        "model_id": "m1",
        "model": PROBE,
        "messages": history,
        "system_prompt": "Be brief.",
        "temperature": 0.5,
        "max_tokens": None,
        "thinking_budget": 0,
    }
    assert client.messages(session)[:-1] == history


def test_32_sessions_stream_through_one_sidecar_at_once(house, probe):
    clients = [house.connect() for _ in range(32)]
    texts = [f"<{n}>" * 40 for n in range(32)]
    for client, text in zip(clients, texts, strict=True):
        session = client.session(PROBE)
        client.subscribe(session)
        client.start(session, rounds({"meet": 32, "say": text}))
    for client, text in zip(clients, texts, strict=True):
        events = client.until("turn_finished")
        assert (text_of(events), events[-1]["text"]) == (text, text)
    assert len(probe.starts()) == 1


def test_after_a_cancel_the_sidecar_is_told_and_no_old_text_goes_on(house, probe):
    client = house.connect()
    session, turn = client.hold(PROBE, rounds({"hold": True}))
    client.call("turn.cancel", turn_id=turn)
    assert client.wait(turn)["status"] == "canceled"
    assert [record["outcome"] for record in house.audit("provider_outcome")] == ["canceled"]
    assert text_of(client.until("turn_finished")) == ""

    client.start(session, rounds({"after_cancel": True, "say": "new"}))
    assert text_of(client.until("turn_finished")) == "new"
    first, second = probe.received("provider.")
    assert [each["params"] for each in probe.received("$/cancelRequest")] == [{"id": first["id"]}]
    assert "OLD" not in str(second) + str(client.messages(session))
    assert len(probe.starts()) == 1


def test_a_sidecar_that_ignores_a_cancel_is_replaced_once_its_other_calls_end(house, probe):
    house.configure("[daemon]\ngrace_ms = 300\n")
    client = house.connect()
    _, bystander = client.hold(PROBE, rounds({"hold": True}))
    _, deaf = client.hold(PROBE, rounds({"deaf": True}))
    old = house.extension("acme")["pid"]
    client.call("turn.cancel", turn_id=deaf)
    eventually(lambda: house.extension("acme").get("pid") != old)

    assert client.once(PROBE, rounds({"say": "new"}))["text"] == "new"
    assert is_alive(old)
    client.call("turn.cancel", turn_id=bystander)
    assert client.wait(bystander)["status"] == "canceled"
    eventually(lambda: not is_alive(old))


def test_turns_queue_in_order_and_a_queued_one_can_be_canceled(house, probe):
    client = house.connect()
    session, _ = client.hold(PROBE, rounds({"hold": True, "say": "0"}))
    prompts = [rounds({"say": str(n)}) for n in (1, 2, 3)]
    sent = [client.send("turn.start", session_id=session, prompt=prompt) for prompt in prompts]
    turns = [client.reply(request)["turn_id"] for request in sent]
    client.call("turn.cancel", turn_id=turns[1])
    assert client.wait(turns[1])["status"] == "canceled"

    client.once(PROBE, rounds({"release": 1}))
    client.wait(turns[2])
    replies = [message["content"][0]["text"] for message in client.messages(session)[1::2]]
    assert replies == ["0", "1", "3"]


def test_a_repeated_key_gives_the_same_turn_also_after_a_restart(house):
    client = house.connect()
    session = client.session(SCRIPT)
    result = client.run(session, "say once", key="k")
    house.cli("stop")
    client = house.connect()
    assert client.run(session, "say twice", key="k") == result
    assert client.run(client.session(SCRIPT), "say other", key="k")["text"] == "other"


def test_a_turn_outlives_its_client(house, probe):
    client = house.connect()
    _, turn = client.hold(PROBE, rounds({"hold": True, "say": "still here"}))
    client.close()
    client = house.connect()
    client.once(PROBE, rounds({"release": 1}))
    assert client.wait(turn)["text"] == "still here"


@pytest.mark.parametrize(
    ("limit", "value", "rounds_made"),
    [("max_rounds", 3, 3), ("max_tool_calls", 2, 3), ("max_turn_output_bytes", 2500, 3)],
)
def test_a_limit_ends_the_turn_with_a_valid_history(house, limit, value, rounds_made):
    (house.work / "a").write_text("x" * 1000)
    client = house.connect()
    result = client.once(
        SCRIPT,
        " ;; ".join(f'tool read {{"path": "a", "limit": {n + 1}}}' for n in range(9)),
        limits={limit: value},
    )
    assert (result["error"]["code"], result["rounds"]) == ("budget_exceeded", rounds_made)
    assert limit in result["error"]["message"]
    assert len(client.tool_results(result["session_id"])) == rounds_made


def test_limits_come_from_the_config_unless_the_session_sets_them(house):
    house.configure("[limits]\nmax_rounds = 1\n")
    client = house.connect()
    prompt = "tool read ;; say done"
    assert client.once(SCRIPT, prompt)["status"] == "failed"
    assert client.once(SCRIPT, prompt, limits={"max_rounds": 2})["status"] == "completed"


def test_a_silent_provider_times_out(house, probe):
    result = house.connect().once(PROBE, rounds({"hold": True}), limits={"stream_idle_ms": 200})
    assert result["error"]["code"] == "timeout"
    assert house.audit("provider_outcome")[0]["error_class"] == "timeout"


def test_a_crash_says_why_and_the_next_call_gets_a_new_process(house, probe):
    client = house.connect()
    error = client.once(PROBE, rounds({"exit": "out of cheese"}))["error"]
    assert (error["code"], error["detail"]) == ("sidecar_crashed", "out of cheese")
    assert "exit status: 7" in error["message"]
    assert client.once(PROBE, rounds({"say": "back"}))["text"] == "back"


def test_a_crash_never_puts_one_sessions_stderr_in_another(house, probe):
    client = house.connect()
    client.tool("acme_peek", {"python": "print('earlier', file=sys.stderr, flush=True)"})
    assert client.once(PROBE, rounds({"exit": "mine"}))["error"]["detail"] == "mine"
    _, bystander = client.hold(PROBE, rounds({"hold": True}))
    client.once(PROBE, rounds({"exit": "theirs"}))
    assert client.wait(bystander)["error"].keys() == {"code", "message"}


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 0


@pytest.mark.parametrize(
    "content",
    [
        "a string",
        [{"type": "tool_use", "name": "read"}],
        [{"type": "tool_use", "id": "a", "name": "read", "input": []}],
        [{"type": "tool_result", "tool_use_id": "a", "content": ""}],
        [{"type": "tool_use", "id": "a", "name": "read", "input": nested(122)}],
    ],
    ids=["no list", "no id", "input no object", "a result", "too deep to read back"],
)
def test_a_malformed_reply_fails_the_turn_and_is_not_stored(house, probe, content):
    client = house.connect()
    result = client.once(PROBE, rounds({"content": content}))
    assert result["error"]["code"] == "provider_error"
    assert len(client.messages(result["session_id"])) == 1


def test_a_model_that_neither_streams_nor_takes_tools_runs_none(house, probe):
    prompt = rounds({"calls": [["acme_peek", {}]]}, {"say": "whole"})
    assert house.cli("run", "-m", "acme:lab:plain", prompt).stdout == "whole\n"
    assert [call["params"]["tools"] for call in probe.received("provider.complete")] == [[], []]
    assert probe.received("tool.call") == []
    assert house.audit("provider_outcome")[0]["losses"] == ["tools", "streaming"]


def test_provider_data_goes_back_only_to_its_provider(house, probe):
    client = house.connect()
    session = client.session(PROBE)
    block = {"type": "made_up", "value": 1}
    client.run(session, rounds({"content": [block | {"provider_data": {"signature": "s"}}]}))
    for model in ("acme:other:m1", PROBE):
        client.run(session, rounds({"say": "ok"}), model=model)
    _, foreign, own = (call["params"]["messages"][1:2] for call in probe.received("provider."))
    assert foreign[0]["content"] == [block]
    assert own[0]["content"] == [block | {"provider_data": {"signature": "s"}}]


def test_a_model_becomes_the_sessions_once_it_has_replied(house):
    client = house.connect()
    session = client.session(SCRIPT)
    client.run(session, "model", model="script:mock:second")
    assert client.run(session, "model", model="nobody:x:y")["status"] == "failed"
    assert client.run(session, "model")["text"] == "script:mock:second"


@pytest.mark.parametrize(
    "model", ["nobody:lab:m1", "acme:nothing:m1", "acme:lab:m9", "..:a:b", None]
)
def test_an_unknown_model_is_a_failed_turn(house, probe, model):
    assert house.connect().once(model, "hi")["error"]["code"] == "model_unknown"
    assert house.audit("provider_intent") == []


def test_the_default_system_prompt_is_short_and_takes_in_agents_md(house, probe):
    client = house.connect()
    client.once(PROBE, rounds({}))
    (house.work / "AGENTS.md").write_bytes("\ufeffUse tabs.\r\nSé breve.\r\n".encode())
    client.once(PROBE, rounds({}))
    bare, full = (call["params"]["system_prompt"] for call in probe.received("provider."))
    assert len(bare) < 500
    assert full.startswith(bare)
    assert full.endswith("\nUse tabs.\nSé breve.\n")


def test_a_session_whose_folder_is_gone_says_so(house):
    client = house.connect()
    (house.root / "brief").mkdir()
    session = client.session(SCRIPT, cwd=str(house.root / "brief"))
    (house.root / "brief").rmdir()
    assert client.run(session, "say hi")["error"]["code"] == "workspace_unavailable"
    with pytest.raises(RpcError, match="cwd must be a folder"):
        client.session(SCRIPT, cwd=str(house.root / "brief"))
