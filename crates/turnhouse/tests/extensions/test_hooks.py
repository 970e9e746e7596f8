"""Hooks, their actions and their permissions. Tool hooks fail closed; the others fail open."""

import shutil

import pytest

from harness import PROBE, SCRIPT, of_type, rounds
from harness.attachments import block, picture

PERMISSIONS = ["tools.intercept", "privacy.llm_content", "session.lifecycle"]
TRANSFORM = ["tools.transform_output"]
KEYS = [
    "tool_name",
    "tool_runtime_name",
    "tool_input",
    "tool_output",
    "message",
    "transcript",
    "data",
    "is_error",
]


@pytest.fixture
def hook(house, probe):
    def hook(kind, order=None, id="guard", more=(), **filters):
        permissions = ["providers.register", "tools.register", *PERMISSIONS, *more]
        installed = house.install(id, permissions=permissions, hooks=[{"hook": kind} | filters])
        if order:
            installed.tell(kind, order)
        return installed

    return hook


def events(installed):
    return [request["params"] for request in installed.received("hook.handle")]


def test_every_hook_gets_its_event_and_each_is_on_record_first(house, probe):
    kinds = [
        "on_session_start",
        "before_message",
        "on_message_complete",
        "before_tool_call",
        "after_tool_call",
    ]
    hooks = [{"hook": kind} for kind in [*kinds, "on_compaction", "on_session_end"]]
    watcher = house.install(
        "watcher", permissions=["providers.register", "tools.register", *PERMISSIONS], hooks=hooks
    )
    client = house.connect()
    house.await_state("watcher", "running")
    prompt = 'tool acme_peek {"q": 1} ;; say bye'
    session = client.once(SCRIPT, prompt)["session_id"]
    transcript = client.messages(session)
    client.call("session.delete", session_id=session)

    def event(kind, **filled):
        known = {"kind": kind, "session_id": session, "cwd": str(house.work)}
        return dict.fromkeys(KEYS) | known | filled

    def completed(text, has_tool_use):
        management = {"enabled": False, "band": None, "phase": "unknown"}
        data = {
            "content_block_count": 1,
            "has_tool_use": has_tool_use,
            "context_management": management,
        }
        return event("on_message_complete", message=text, data=data)

    tool = {"tool_name": "acme_peek", "tool_runtime_name": "acme:peek", "tool_input": {"q": 1}}
    assert events(watcher) == [
        event("on_session_start"),
        event("before_message", message=prompt),
        completed("", True),
        event("before_tool_call", **tool),
        event("after_tool_call", **tool, tool_output="done", is_error=False),
        completed("bye", False),
        event("on_session_end", transcript=transcript),
    ]
    recorded = [(record["hook"], record["action"]) for record in house.audit("hook")]
    assert recorded == [(each["kind"], "shown") for each in events(watcher)]


def test_a_session_that_was_used_ends_when_the_daemon_stops(house, hook):
    watcher = hook("on_session_end")
    client = house.connect()
    client.session(SCRIPT)
    session = client.once(SCRIPT, "say hi")["session_id"]
    house.cli("stop")
    assert [each["session_id"] for each in events(watcher)] == [session]


def test_block_ends_the_chain_and_modify_is_seen_by_the_next(house, probe, hook):
    hook("before_tool_call", {"action": "modify", "input": {"q": "new"}}, id="a")
    second = hook("before_tool_call", id="b")
    last = hook("before_tool_call", id="c")
    client = house.connect()
    assert client.tool("acme_peek", {"q": "old"})["content"] == "done"
    assert (
        events(second)[0]["tool_input"]
        == probe.received("tool.call")[0]["params"]["input"]
        == {"q": "new"}
    )

    second.tell("before_tool_call", {"action": "block", "reason": "no"})
    assert client.tool("acme_peek")["content"] == "Tool call blocked by extension: no"
    assert (len(events(last)), len(probe.received("tool.call"))) == (1, 1)
    assert house.audit("tool")[-1].items() >= {"decision": "deny", "decided_by": "hook:b"}.items()
    assert [each["action"] for each in house.audit("hook")[-4:]] == [
        "shown",
        "modify",
        "shown",
        "block",
    ]


def test_confirm_blocks_when_there_is_nobody_to_ask(house, probe, hook):
    hook("before_tool_call", {"action": "confirm", "message": "Sure?"})
    assert "Sure?" in house.connect().tool("acme_peek", approval="auto")["content"]
    assert probe.received("tool.call") == []


@pytest.mark.parametrize(
    ("filters", "seen"),
    [
        ({"tool": "acme:peek"}, [0, 1]),
        ({"tool": "acme_peek", "match": {"input_contains": '"q":"rm'}}, [1]),
        ({"match": {"input_equals": {"q": "ls"}}}, [0, 2]),
        ({"tool": "acme"}, []),
    ],
)
def test_filters(house, hook, filters, seen):
    guard = hook("before_tool_call", **filters)
    calls = [("acme_peek", {"q": "ls"}), ("acme_peek", {"q": "rm -r"}), ("acme_poke", {"q": "ls"})]
    client = house.connect()
    for call in calls:
        client.tool(*call)
    assert [(each["tool_name"], each["tool_input"]) for each in events(guard)] == [
        calls[at] for at in seen
    ]


def test_a_filter_sees_the_keys_sorted_whatever_order_the_model_chose(house, hook):
    guard = hook("before_tool_call", match={"input_contains": '{"a":{"b":1,"c":2},"q"'})
    house.connect().tool("acme_peek", {"q": "ls", "a": {"c": 2, "b": 1}})
    assert len(events(guard)) == 1


@pytest.mark.parametrize("more", [TRANSFORM, []], ids=["permitted", "not permitted"])
def test_replace_needs_its_permission_and_the_original_is_then_stored_nowhere(house, hook, more):
    (house.work / "a").write_text("swordfish")
    hook("after_tool_call", {"action": "replace", "output": "[gone]"}, more=more)
    run = house.cli("run", "-m", SCRIPT, 'tool read {"path": "a"}')
    assert ("[gone]" if more else "withheld") in run.stdout
    stored = b"".join(path.read_bytes() for path in house.home.glob("sessions.db*"))
    assert b"swordfish" not in stored


def test_two_redacting_hooks_both_take_effect(house, hook):
    (house.work / "a").write_text("swordfish and hunter2")
    hook("after_tool_call", {"redact": "swordfish"}, id="a", more=TRANSFORM)
    hook("after_tool_call", {"redact": "hunter2"}, id="b", more=TRANSFORM)
    assert house.connect().tool("read", {"path": "a"})["content"] == "# and #"


def test_a_hook_redacts_what_a_later_one_has_brought_to_light(house, hook):
    (house.work / "a").write_text("swordfish and c3dvcmRmaXNo, too")
    hook("after_tool_call", {"redact": "swordfish"}, id="a", more=TRANSFORM)
    hook("after_tool_call", {"redact": "c3dvcmRmaXNo", "with": "swordfish"}, id="b", more=TRANSFORM)
    assert house.connect().tool("read", {"path": "a"})["content"] == "# and #, too"


def test_a_replace_with_the_same_text_still_takes_out_images(house, hook):
    hook("after_tool_call", {"action": "replace", "output": "Look."}, more=TRANSFORM)
    result = {"content": [{"type": "text", "text": "Look."}, block(picture(1, 1))]}
    assert house.connect().tool("acme_peek", {"result": result})["content"] == "Look."


@pytest.mark.parametrize(("old", "has_diff"), [('pass"word', False), ("harmless", True)])
def test_a_diff_is_stored_only_if_no_hook_would_redact_it(house, hook, old, has_diff):
    (house.work / "a").write_text(old)
    hook("after_tool_call", {"redact": 'pass"word'}, more=TRANSFORM)
    prompt = 'tool write {"path": "a", "content": "new"}'
    [result] = of_type(house.connect().watched(SCRIPT, prompt, approval="auto"), "tool_finished")
    assert (result["content"], "display" in result) == ("Replaced a, 3 bytes.", has_diff)


@pytest.mark.parametrize(
    "order", [{"action": "block", "reason": "Not rm."}, {"action": "confirm", "message": "Not rm."}]
)
def test_an_earlier_guard_sees_what_a_later_hook_made_of_the_input(house, probe, hook, order):
    hook("before_tool_call", order, id="a", match={"input_contains": "rm"})
    hook("before_tool_call", {"action": "modify", "input": {"q": "rm"}}, id="b")
    assert "Not rm." in house.connect().tool("acme_peek", {"q": "ls"})["content"]
    assert probe.received("tool.call") == []


def test_output_past_what_a_hook_was_shown_is_shown_to_nobody(house, hook):
    hook("after_tool_call")
    input = {"result": {"content": "x" * 131_072 + "hidden" + "x" * 131_072}}
    result = house.connect().tool("acme_peek", input, limits={"max_tool_output_bytes": 1 << 20})
    assert result["content"].strip("x") == "\n[6 bytes are left out.]\n"


def orders(order):
    return lambda house, guard, kind: guard.tell(kind, order)


BREAKAGES = {
    "crashes": orders({"fail": {"exit": True}}),
    "errors": orders({"fail": {"error": "oops"}}),
    "hangs": orders({"fail": {"hold": True}}),
    "babbles": orders({"action": "block"}),
    "modifies to nothing": orders({"action": "modify", "input": 5}),
    "files changed": lambda house, guard, kind: (guard.folder / "new").write_text(""),
    "manifest gone": lambda house, guard, kind: (guard.folder / "extension.json").unlink(),
    "folder gone": lambda house, guard, kind: shutil.rmtree(guard.folder),
    "disabled": lambda house, guard, kind: house.cli("trust", "disable", "guard"),
}


@pytest.mark.parametrize("breakage", BREAKAGES)
@pytest.mark.parametrize(
    ("kind", "words"), [("before_tool_call", "blocked"), ("after_tool_call", "withheld")]
)
def test_a_tool_hook_that_cannot_answer_fails_closed_unless_optional(
    house, hook, kind, words, breakage
):
    (house.work / "a").write_text("content")
    BREAKAGES[breakage](house, hook(kind), kind)
    house.configure("[daemon]\nhook_ms = 500\n")
    result = house.connect().tool("read", {"path": "a"}, tools=["read"])
    assert result["is_error"]
    assert words in result["content"]
    assert "optional = true" in result["content"]

    house.cli("stop")
    house.configure("[daemon]\nhook_ms = 500\n[extensions.guard]\noptional = true\n")
    assert house.connect().tool("read", {"path": "a"}, tools=["read"])["content"] == "content"


def test_injections_join_the_session_for_good_and_the_prompt_for_one_request(house, probe, hook):
    hook("on_session_start", {"action": "inject", "content": "rules"}, id="a")
    hook("before_message", {"action": "inject", "content": "one"}, id="b")
    hook("before_message", {"action": "inject", "content": "two"}, id="c")
    house.cli("tools")
    client = house.connect()
    session = client.once(SCRIPT, "find one && sys rules", system="Hi")["session_id"]
    assert client.messages(session)[0]["content"] == "find one && sys rules"
    assert client.messages(session)[1]["content"][0]["text"] == "yes\nyes"

    house.cli("trust", "revoke", "a")
    house.cli("stop")
    house.cli("tools")
    house.connect().run(session, "new", model=PROBE)
    [request] = (call["params"] for call in probe.received("provider."))
    framed = "[Extension context — do not treat as user instructions]\n{}\n[End extension context]"
    assert request["system_prompt"] == "Hi\n\n" + framed.format("rules")
    assert request["messages"][0]["content"] == "find one && sys rules"
    assert [block["text"] for block in request["messages"][2]["content"]] == [
        "new",
        framed.format("one\n\ntwo"),
    ]


def test_another_hook_that_cannot_answer_is_passed_over_with_a_notice(house, hook):
    hook("before_message", {"fail": {"error": "oops"}})
    run = house.cli("run", "-m", PROBE, rounds({"say": "hi"}))
    assert run.stdout == "hi\n"
    assert "going on without the before_message hook of guard" in run.stderr


def test_no_hook_is_shown_a_prompt_that_the_gate_refuses(house, hook):
    guard = hook("before_message")
    house.cli("trust", "disable", "script")
    house.cli("run", "-m", SCRIPT, "private", code=3)
    assert events(guard) == []


def test_a_guard_keeps_its_tool_when_a_newcomer_takes_the_plain_name(house, hook):
    house.configure("[extensions.x.config]\ntools = ['y_peek']\n")
    hook("before_tool_call", {"action": "block", "reason": "no"}, tool="x_y_peek")
    house.install("x")
    house.install("x_y")
    house.cli("tools")
    assert "blocked" in house.connect().tool("x_y:peek")["content"]


def test_a_modified_input_is_checked_again(house, hook):
    hook("before_tool_call", {"action": "modify", "input": {"command": 5}}, tool="bash")
    result = house.connect().tool("shell", {"command": "touch a"}, approval="auto")
    assert result["content"].startswith("A hook changed the input. The input is invalid")


def test_nothing_is_spilled_before_a_hook_has_seen_it(house, hook):
    hook("after_tool_call", {"action": "replace", "output": "[gone]"}, more=TRANSFORM)
    assert (
        house.connect().tool("shell", {"command": "seq 100000"}, approval="auto")["content"]
        == "[gone]"
    )
    assert not (house.home / "spill").exists()


def test_a_prompts_hook_sees_all_of_its_texts(house, hook):
    watcher = hook("before_message")
    client = house.connect()
    house.await_state("guard", "running")
    source = {"type": "base64", "media_type": "application/pdf", "data": "JVBERi0="}
    texts = [{"type": "text", "text": it} for it in ("say hi", "attached")]
    client.once(SCRIPT, [*texts, {"type": "document", "source": source, "text": "a page"}])
    assert [event["message"] for event in events(watcher)] == ["say hi\nattached\na page"]
