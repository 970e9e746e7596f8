"""A chat that shows the work and can be steered, and coming back to one."""

import json
import re

import pytest

from harness import PROBE, SCRIPT, RpcError, chunk, rounds, script
from harness.openai_mock import DONE
from harness.screen import Screen, plain

WAIT = "echo waiting-$((6*7)); until [ -e go ]; do sleep .01; done"


def shell(command):
    return "shell", {"command": command}


def prompts(house):
    """The texts of the user's messages, in the newest session."""
    client = house.connect()
    messages = client.messages(client.call("session.list")["sessions"][0]["session_id"])
    contents = [message["content"] for message in messages if message["role"] == "user"]
    blocks = [[{"text": it}] if isinstance(it, str) else it for it in contents]
    return [block["text"] for each in blocks for block in each if "text" in block]


@pytest.fixture
def waiting(house):
    """A chat whose command is running, and whose output is on the screen already."""

    def waiting(*later):
        house.configure('[approval]\nallow = ["shell"]\n')
        screen = Screen.chat(house, "-m", SCRIPT)
        screen.type(script(shell(WAIT), *later) + "\r", "| waiting-42")
        return screen

    return waiting


@pytest.mark.parametrize("env", [{}, {"NO_COLOR": "1"}])
def test_thinking_markdown_and_the_context_are_shown(house, openai_mock, env):
    house.configure(
        openai_mock.config() + '[models."openai:lab:tiny:1b"]\ncontext_window = 10000\n'
    )
    text = "Use **bold** and `code`.\n\n- one\n"
    pieces = [chunk(reasoning_content="let me see"), *(chunk(content=it) for it in text)]
    usage = {"choices": [], "usage": {"prompt_tokens": 2400, "completion_tokens": 100}}
    reply = [*pieces, chunk("stop"), f"data: {json.dumps(usage)}\n\n".encode(), DONE]
    openai_mock.stream(*reply)
    openai_mock.stream(*reply)
    env = env | {"LAB_KEY": "k"}
    screen = Screen.chat(house, "-m", "openai:lab:tiny:1b", **env)
    shown = screen.type("hello\r", "context 2500 of 10000 tokens (25%)")
    assert "~ let me see" in shown
    if "NO_COLOR" in env:
        assert "Use **bold** and `code`.\r\n" in shown
        assert not re.search(r"\x1b\[[\d;]*m", shown)
    else:
        assert "Use \x1b[1mbold\x1b[0m and \x1b[36mcode\x1b[0m.\r\n" in shown
        assert "• one" in shown
    piped = house.cli("chat", "-m", "openai:lab:tiny:1b", input="hello", env=env)
    assert (piped.stdout, "\x1b" in piped.stderr) == (text, False)


def test_the_end_of_a_failure_children_and_changed_files_are_shown_and_undone(house):
    screen = Screen.chat(house, "-m", SCRIPT, "--approval", "auto")
    child = ("agent", {"prompt": script(shell("echo made > f"))})
    shown = screen.enter(script(shell("seq 500; exit 3"), child, "say done"))
    assert "  failed:\n  | 487\n" in shown and "  | 500\n  | [exit status: 3]\n" in shown
    assert "    > shell echo made > f\n" in shown
    assert "changed f (created)" in shown
    assert "created f\n@@ -0,0 +1 @@\n+made" in screen.enter("/diff")
    assert "removed f" in screen.enter("/undo")
    assert not (house.work / "f").exists()
    screen.enter("/redo")
    assert (house.work / "f").exists()
    assert "approval is read_only" in screen.enter("/approval read_only")
    assert "is not read-only" in screen.enter(script(shell("true")))
    assert "approval is ask" in screen.enter("/approval ask")
    screen.leave()


@pytest.mark.parametrize(
    "paste", ["\x1b[200~one\rtwo\x1b[201~\r", "one\rtwo\r"], ids=["marked", "bare"]
)
def test_typing_steers_a_paste_stays_whole_and_a_command_waits(house, waiting, paste):
    screen = waiting("say done")
    screen.type(paste, "» one\r\ntwo")
    screen.type("/model\r", "once the turn has ended")
    (house.work / "go").touch()
    screen.until(f"{SCRIPT}\r\n")
    assert prompts(house)[1:] == ["one\ntwo"]


def test_a_line_that_a_question_interrupts_is_kept_whole_and_is_no_answer(house, waiting):
    screen = waiting(("write", {"path": "f", "content": "x"}), "say done")
    screen.type("mind the ke", "» mind the ke")
    (house.work / "go").touch()
    screen.until("finish this first")
    screen.type("y\r", "» mind the key")
    screen.say("n", "done")
    assert (prompts(house)[1:], (house.work / "f").exists()) == (["mind the key"], False)


def test_an_unclear_answer_is_given_back_to_be_mended(house):
    screen = Screen.chat(house, "-m", SCRIPT)
    screen.type(script(("write", {"path": "f", "content": "x"})) + "\r", "[N]o: ")
    screen.type("ok but use tabs\r", "type the reason")
    screen.until("[N]o: ok but use tabs")
    assert "said: use tabs" in plain(screen.type("\x15use tabs\r", ">>> "))


def test_esc_stops_the_turn_and_gives_back_what_it_did_not_take(house, waiting):
    screen = waiting()
    screen.type("\x1b[Asay again\r", "» say again")
    screen.type("\x1b", "turnhouse: canceled")
    screen.until(">>> say again")
    screen.say("!", "again!")


def test_a_file_is_mentioned_a_command_is_run_and_both_are_completed(house):
    (house.work / "my notes.txt").write_bytes(b"caf\xe9 code 4711\r\n")
    screen = Screen.chat(house, "-m", SCRIPT)
    assert "out-42\n[exit status: 2]" in screen.enter("!echo out-$((6*7)); exit 2")
    assert "approval is auto" in screen.enter("/appro\t au\t")
    screen.enter("say see @my\t, @someone")
    assert prompts(house)[1:] == [
        '\n\n<file path="my notes.txt">\ncaf\ufffd code 4711\n</file>',
        '\n\n<user_ran command="echo out-$((6*7)); exit 2">\nout-42\n[exit status: 2]\n</user_ran>',
    ]
    house.cli("chat", "-m", SCRIPT, input="!touch ran @my\\ notes.txt")
    assert (len(prompts(house)), (house.work / "ran").exists()) == (1, False)


def test_plan_mode_lasts_until_the_plan_is_accepted(house):
    screen = Screen.chat(house, "-m", SCRIPT)
    assert "write" not in screen.type("/plan tools\r", "[N]o: ")
    screen.say("y", "Go ahead with the plan.")
    assert "write" in screen.enter("tools")


def test_workflows_and_extensions_commands_are_slash_commands(house):
    (house.home / "workflows").mkdir(parents=True)
    house.home.chmod(0o700)
    for name in ["survey", "diff"]:
        (house.home / f"workflows/{name}.toml").write_text('[steps.one]\nprompt = "body"\n')
    acme = house.install("acme", commands=[{"name": "greet", "interactive": True}])
    ran = house.cli("chat", "-m", SCRIPT, input="/help\n/survey of owls\n/greet 'a b' c", code=None)
    assert "/workflow:diff" in ran.stderr and "of owls" in ran.stdout
    assert acme.received("command.invoke")[0]["params"]["args"] == ["a b", "c"]


def test_sessions_are_found_by_folder_last_use_words_and_the_start_of_an_id(house):
    other = house.root / "other"
    other.mkdir()
    assert "no session has been used here" in house.cli("run", "-c", "hi", code=2).stderr
    client = house.connect()
    first, second = client.session(SCRIPT), client.session(SCRIPT)
    elsewhere = client.session(SCRIPT, cwd=str(other))
    for session, words in [
        (first, "one"),
        (second, "two"),
        (first, "Ünder 100%"),
        (elsewhere, "x"),
    ]:
        client.run(session, f"say {words}")

    def listed(*args):
        return [it["session_id"] for it in house.json("session", "list", *args)["sessions"]]

    assert listed("--here") == [first, second]
    assert (listed("üNDER", "one"), listed("1%0"), listed("role")) == ([first], [], [])
    assert house.cli("run", "-c", "find Ünder").stdout == "yes\n"
    ran = house.cli("run", "-s", elsewhere[:-3], "say hi")
    assert f"the session works in {other}" in ran.stderr
    with pytest.raises(RpcError, match=f"several sessions.*{first}"):
        client.call("session.get", session_id=first[:4])


def test_resuming_shows_where_it_stands_and_asks_before_working_elsewhere(house, probe):
    session = house.connect().once(PROBE, rounds({"say": "we got this far"}), approval="auto")[
        "session_id"
    ]
    greeting = plain(Screen.chat(house, "-c").greeting)
    assert f"we got this far\nsession {session}, in {house.work}, approval auto" in greeting

    screen = Screen(house, "run", "-s", session, "more", cwd=house.root)
    assert str(house.work) in screen.until("[N]o: ")
    screen.type("\r")
    screen.ends(130)
    assert len(probe.requests()) == 1


def test_piped_text_with_a_byte_that_is_not_utf8_is_sent_and_the_user_is_told(house):
    diff = "-caf\udce9\n" + "+a line of the change\n" * 20
    ran = house.cli("run", "-m", SCRIPT, "say ok", input=diff, errors="surrogateescape")
    assert "-caf\ufffd\n+a line" in prompts(house)[0]
    assert "UTF-8" in ran.stderr
