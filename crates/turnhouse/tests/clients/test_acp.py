"""`turnhouse acp`, with the Agent Client Protocol's own Python client."""

import json
import signal

import acp
import pytest
from acp import schema

from harness import NARROW, SCRIPT, script
from harness.editor import Editor
from harness.mcp import NODE_BIN

PNG = "iVBORw0KGgo="
WRITE = ("write", {"path": "new.txt", "content": "fresh\n"})


@pytest.fixture
def launch(house):
    editors = []

    def launch(*flags):
        editors.append(Editor(house, *flags))
        return editors[-1]

    yield launch
    for editor in editors:
        editor.hang_up()
        editor.runner.close()


@pytest.fixture
def editor(launch):
    editor = launch("-m", SCRIPT)
    editor.open()
    return editor


def refusal(action, *args, **params):
    with pytest.raises(acp.RequestError) as raised:
        action(*args, **params)
    return raised.value.code, str(raised.value)


def embedded(**resource):
    return schema.EmbeddedResourceContentBlock(resource=resource)


def shown(call):
    return "".join(each["content"]["text"] for each in call["content"])


def current(options):
    return {option["id"]: option["currentValue"] for option in options["configOptions"]}


def test_text_is_streamed_and_a_prompt_outlasts_a_restart_of_the_daemon(house, editor):
    assert editor.greeting["agentCapabilities"]["loadSession"]
    held = editor.begin_prompt("say first && sleep 600000")
    editor.until(editor.text)
    assert (editor.text(), held.done()) == ("first", False)
    house.kill()
    assert "connection to the daemon ended" in refusal(editor.finish, held)[1]
    assert (editor.prompt("say één && flood 30 1000"), editor.text()) == (
        "end_turn",
        "één" + "x" * 30_000,
    )


def test_thoughts_retries_and_stop_reasons(house, narrow, launch):
    house.configure("[limits]\nmax_rounds = 1")
    thought = {"type": "thinking", "thinking": "hm, so", "signature": ""}
    events = [{"type": "thinking", "delta": "hm"}, {"type": "text", "delta": "Lo"}]
    busy = {"kind": "overloaded", "retry_after_ms": 1}
    narrow.tell(
        "plan",
        [
            {"events": events, "content": [thought], "say": "Look."},
            {"events": events[1:], "fail": busy},
            {"say": "Again", "stop_reason": "max_tokens"},
            {"say": "No", "stop_reason": "refusal"},
            {"calls": [["list", {}]]},
        ],
    )
    editor = launch("-m", NARROW)
    editor.open()
    assert editor.prompt("one") == "end_turn"
    assert (editor.text("agent_thought_chunk"), editor.text()) == ("hm, so", "Look.")
    assert editor.prompt("two") == "max_tokens"
    assert editor.text().startswith("Lo\n\n> Turnhouse: The reply above is discarded. Attempt 2")
    assert editor.text().endswith("\n\nAgain")
    assert editor.prompt("three") == "refusal"
    assert editor.prompt("four") == "max_turn_requests" and "max_rounds" in editor.text()


def test_tool_calls_have_kinds_locations_and_diffs(house, launch):
    lines = [f"line {number}\r\n" for number in range(1, 21)]
    file = house.work / "notes.txt"
    file.write_bytes(("top\r\n" + "".join(lines) + "top").encode())
    editor = launch("-m", SCRIPT, "--approval", "auto")
    editor.open()
    editor.prompt(
        script(
            ("read", {"path": "notes.txt", "offset": 3, "limit": 1}),
            ("edit", {"path": "notes.txt", "old": "top", "new": "end", "all": True}),
            WRITE,
            ("shell", {"command": "echo '```'"}),
            ("delete", {"path": "absent"}),
        )
    )
    read, edit, write, shell, delete = calls = editor.calls()
    assert [call["kind"] for call in calls] == ["read", "edit", "edit", "execute", "delete"]
    assert (read["title"], read["statuses"]) == ("read notes.txt", ["in_progress", "completed"])
    assert read["locations"] == [{"path": str(file), "line": 3}] and "line 2" in shown(read)
    after, before = "".join(lines[:3]), "".join(lines[-3:])
    assert [(diff["path"], diff["oldText"], diff["newText"]) for diff in edit["content"]] == [
        (str(file), "top\r\n" + after, "end\r\n" + after),
        (str(file), before + "top", before + "end"),
    ]
    assert [location["line"] for location in edit["locations"]] == [1, 19]
    created = {"type": "diff", "path": str(house.work / "new.txt"), "newText": "fresh\n"}
    assert write["content"] == [created]
    assert shown(shell) == "````\n```\n````"
    assert (delete["status"], editor.questions) == ("failed", [])


def test_a_call_is_denied_allowed_or_allowed_for_the_session(house, editor):
    file = house.work / "new.txt"
    for choice in ("reject_once", None):
        editor.choices = [choice]
        assert editor.prompt(script(WRITE)) == "end_turn"
        [call] = editor.calls()
        assert (call["status"], file.exists()) == ("failed", False)
        assert "the user refused" in shown(call)
    question = editor.questions[-1]
    assert question["toolCallId"] == call["toolCallId"]
    assert question["content"] == [{"type": "diff", "path": str(file), "newText": "fresh\n"}]

    editor.questions, editor.choices = [], ["allow_once", "allow_always"]
    editor.prompt(script(WRITE, WRITE, WRITE))
    assert [call["status"] for call in editor.calls()] == ["completed"] * 3
    assert (len(editor.questions), file.read_text()) == (2, "fresh\n")


def test_a_question_shows_the_whole_command_of_a_call_beneath_the_models(house, editor):
    command = f"echo {'long ' * 40}\x1b > out"
    source = f"return await tools.shell({json.dumps({'command': command})})"
    editor.choices = ["allow_once", "allow_once"]
    editor.prompt(script(("code", {"source": source})))
    code, shell = editor.calls()
    assert (code["status"], shell["status"]) == ("completed", "completed")
    assert editor.questions[-1]["toolCallId"] == shell["toolCallId"]
    assert command.replace("\x1b", r"\u{1b}") in shown(editor.questions[-1])
    assert (house.work / "out").exists()


def test_a_question_is_withdrawn_when_another_client_answers_it(house, editor):
    prompt = editor.begin_prompt(script(WRITE))
    editor.until(lambda: editor.questions)
    client = house.connect()
    client.subscribe(editor.session)
    id = client.until("approval_requested")[-1]["approval_id"]
    client.call("approval.answer", approval_id=id, decision="allow")
    assert editor.finish(prompt)["stopReason"] == "end_turn"
    editor.until(lambda: editor.withdrawn)
    assert editor.calls()[0]["status"] == "completed"


def test_a_cancel_ends_a_reply_or_a_question_and_spares_the_next_prompt(house, editor):
    for text, is_under_way in [
        ("sleep 600000", lambda: True),
        ("say go && sleep 600000", editor.text),
        (script(WRITE), lambda: editor.questions),
    ]:
        prompt = editor.begin_prompt(text)
        editor.until(is_under_way)
        editor.call("cancel", session_id=editor.session)
        assert editor.finish(prompt)["stopReason"] == "cancelled"
    assert (editor.calls()[0]["status"], list(house.work.iterdir())) == ("failed", [])
    assert (editor.prompt("say on"), editor.text()) == ("end_turn", "on")


@pytest.mark.parametrize("how", ["hangs_up", "terminates_it", "closes_the_session"])
def test_an_editor_that_goes_away_cancels_its_turns(house, editor, how):
    prompt = editor.begin_prompt("say go && sleep 600000")
    editor.until(editor.text)
    client = house.connect()
    client.subscribe(editor.session)
    if how == "terminates_it":
        editor.process.send_signal(signal.SIGTERM)
    elif how == "hangs_up":
        editor.hang_up()
    else:
        editor.call("close_session", session_id=editor.session)
        assert editor.finish(prompt)["stopReason"] == "cancelled"
    assert client.until("turn_finished")[-1]["status"] == "canceled"
    assert how == "closes_the_session" or editor.process.wait() == 0


def test_an_accepted_plan_is_carried_out_and_can_be_undone(house, narrow, launch):
    write = {"type": "tool_use", "id": "w", "name": WRITE[0], "input": WRITE[1]}
    plan, done = ({"content": [{"type": "text", "text": text}]} for text in ("1. Write.", "Done."))
    narrow.tell("plan", [plan, plan, {"content": [write]}, done])
    editor = launch("-m", NARROW, "--plan")
    editor.open()
    editor.choices = ["reject_once", "allow_always"]
    assert (editor.prompt("Plan it."), len(narrow.requests())) == ("end_turn", 1)
    assert editor.prompt("Again.") == "end_turn"
    assert (house.work / "new.txt").exists()
    editor.prompt("/diff")
    assert editor.calls()[0]["content"][-1]["newText"] == "fresh\n"
    editor.prompt("/undo")
    assert "removed new.txt" in shown(editor.calls()[0])
    assert not (house.work / "new.txt").exists()


def test_a_session_that_was_made_read_only_offers_no_other_mode(house, editor):
    session = house.connect().session(SCRIPT, approval="read_only")
    loaded = editor.call("load_session", cwd=str(house.work), session_id=session)
    assert [mode["id"] for mode in loaded["modes"]["availableModes"]] == ["read_only"]
    assert current(loaded)["mode"] == "read_only"


def test_a_session_is_listed_and_loaded_with_its_history(house, editor, launch):
    editor.choices = ["allow_once"]
    first = script(WRITE, "say written")
    editor.prompt(first, schema.ImageContentBlock(data=PNG, mime_type="image/png"))
    live = editor.calls()
    refusal(editor.prompt, "err broken")
    house.cli("run", "-m", SCRIPT, "say elsewhere", cwd=house.root)

    later = launch("-m", "script:mock:other")
    [listed] = later.call("list_sessions", cwd=str(house.work))["sessions"]
    assert listed["sessionId"] == editor.session and listed["title"].startswith("tool write")
    later.session = editor.session
    loaded = later.call("load_session", cwd=str(house.root), session_id=later.session)
    assert current(loaded) == {"mode": "ask", "model": SCRIPT}
    assert later.chunks("user_message_chunk") == [
        {"type": "text", "text": first},
        {"type": "image", "data": PNG, "mimeType": "image/png"},
        {"type": "text", "text": "err broken"},
    ]
    assert later.text().startswith("written> Turnhouse: The turn failed") and not later.questions
    assert [call | {"statuses": 0} for call in later.calls()] == [live[0] | {"statuses": 0}]
    later.prompt("find written")
    assert f"works in {house.work}" in later.text() and later.text().endswith("yes")


def test_mentions_and_attachments_reach_the_model(house, editor):
    file = house.work / "a b.py"
    editor.prompt(
        "say Compare ",
        schema.ResourceContentBlock(name="a b.py", uri=file.as_uri() + "#L2:3"),
        " with",
        embedded(uri="zed:///unsaved", text="x = 1"),
        embedded(uri="file:///p.png", blob=PNG, mimeType="image/png"),
    )
    assert house.connect().messages(editor.session)[0]["content"] == [
        {"type": "text", "text": f"say Compare {file}#L2:3 with zed:///unsaved /p.png"},
        {"type": "text", "text": '\n<attached from="zed:///unsaved">\nx = 1\n</attached>'},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}},
    ]


def test_the_mode_and_the_model_are_chosen_by_flags_and_then_in_the_editor(house, launch):
    house.configure('model = "script:mock:set"')
    editor = launch("--approval", "read_only", "--tools", "write")
    opened = editor.open()
    assert current(opened) == {"mode": "read_only", "model": "script:mock:set"}
    assert SCRIPT in [each["value"] for each in opened["configOptions"][1]["options"]]
    editor.prompt(script(WRITE))
    assert editor.calls()[0]["status"] == "failed"

    editor.call("set_session_mode", session_id=editor.session, mode_id="auto")
    editor.until(lambda: "configOptions" in editor.updates[-1])
    assert current(editor.updates[-1])["mode"] == "auto"
    choose = {"session_id": editor.session, "config_id": "model", "value": "script:mock:new"}
    assert current(editor.call("set_config_option", **choose))["model"] == "script:mock:new"
    editor.prompt(script(WRITE, "model && tools"))
    assert (editor.calls()[0]["status"], editor.text()) == ("completed", "script:mock:new\nwrite")
    editor.call("set_config_option", session_id=editor.session, config_id="mode", value="ask")
    editor.until(lambda: editor.updates[-1].get("currentModeId") == "ask")


def test_the_editors_mcp_server_runs_only_after_consent_and_only_for_it(house, launch):
    env = [schema.EnvVariable(name="API_TOKEN", value="open-sesame")]
    command = str(NODE_BIN / "mcp-server-everything")
    server = schema.McpServerStdio(name="all things", command=command, args=["stdio"], env=env)
    echo = script(("all-things_echo", {"message": "hi"}))

    def ask(choices):
        editor = launch("-m", SCRIPT, "--approval", "auto")
        editor.choices = choices
        editor.open(mcp_servers=[server])
        for _ in range(2):
            editor.prompt(echo)
        return editor

    declined = ask(["reject_once"])
    assert command in json.dumps(declined.questions) and "Echo" not in declined.text()
    assert "all-things" not in str(house.audit("spawn"))
    assert ask(["allow_always"]).text() == ask([]).text() == "Echo: hi"
    assert "sesame" not in (house.home / "config.toml").read_text() + str(declined.questions)
    client = house.connect()
    for named in ([], ["all-things"]):
        session = client.session(SCRIPT, approval="auto")
        assert "Echo" not in client.run(session, echo, mcp_servers=named)["text"]


def test_an_error_names_its_cause_and_the_session_goes_on(house, editor):
    choose = {"method": "set_config_option", "session_id": editor.session}
    blob = embedded(uri="file:///a.pdf", blob="AA==")
    audio = schema.AudioContentBlock(data="AA==", mime_type="audio/wav")
    for (code, message), expected, says in [
        (refusal(editor.prompt, "err out of credit"), -32603, "out of credit"),
        (refusal(editor.prompt, " "), -32602, "prompt is empty"),
        (refusal(editor.prompt, audio), -32602, "audio cannot"),
        (refusal(editor.prompt, blob), -32602, "/a.pdf cannot"),
        (refusal(editor.call, "new_session", cwd="here"), -32602, "absolute path"),
        (refusal(editor.call, "load_session", cwd="/", session_id="gone"), -32002, "session"),
        (refusal(editor.call, "prompt", session_id="gone", prompt=[]), -32002, "not open"),
        (refusal(editor.call, **choose, config_id="mode", value="x"), -32602, "ask, auto"),
        (refusal(editor.call, **choose, config_id="model", value="x"), -32602, "plugin:provider"),
        (refusal(editor.call, "authenticate", method_id="x"), -32601, "no method authenticate"),
    ]:
        assert code == expected and says in message, message
    house.cli("trust", "disable", "script", "--reason", "under review")
    assert "under review" in refusal(editor.prompt, "say hi")[1]
    house.cli("trust", "enable", "script")
    assert editor.prompt("say hi") == "end_turn"


def test_a_bad_config_is_shown_in_the_editor_and_sessions_can_open_together(house, launch):
    house.configure("modle = 1")
    editor = launch("-m", SCRIPT)
    assert "modle" in refusal(editor.open)[1]
    house.configure("")
    both = [editor.begin("new_session", cwd=str(house.work)) for _ in range(2)]
    assert len({editor.finish(each)["sessionId"] for each in both}) == 2


def test_what_is_not_the_protocol_is_refused(house):
    assert "one object a line" in house.cli("acp", input="hello\n", code=1).stderr
    assert "leave out --session" in house.cli("acp", "-s", "x", code=2).stderr
