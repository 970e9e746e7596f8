"""`turnhouse chat`, the time line of `session show`, and completions."""

import os
import re
import subprocess

import pytest

from harness import NARROW, PROBE, SCRIPT, rounds, script
from harness.screen import Screen, plain

EDIT = script(("edit", {"path": "f", "old": "old", "new": "new\x1b[2K"}), "say edited")


def test_lines_are_edited_and_kept_for_the_next_chat(house):
    first = Screen.chat(house, "-m", SCRIPT)
    first.say("ag b hu\x7fi\x01t", "<b>hi</b>")
    first.say(" tag b private", "<b>private</b>")
    first.leave()
    assert (house.home / "chat.history").stat().st_mode & 0o777 == 0o600
    second = Screen.chat(house, "-m", SCRIPT)
    second.say("\x1b[A", "<b>hi</b>")
    second.leave()


@pytest.mark.parametrize("env", [{}, {"NO_COLOR": "1"}])
def test_an_approved_edit_is_shown_as_a_diff_and_the_keyboard_comes_back(house, env):
    (house.work / "f").write_text("old\n")
    screen = Screen.chat(house, "-m", SCRIPT, **env)
    shown = screen.type(EDIT + "\r", "[N]o: ")
    assert "change f:\n  @@ -1 +1 @@\n  -old\n  +new\\u{1b}[2K\n" in plain(shown)
    assert ("\x1b[31m" in shown) != bool(env)
    assert "-old" not in screen.say("y", "edited")
    screen.say("tag b next", "<b>next</b>")
    screen.leave()


def test_ctrl_c_cancels_the_turn_or_the_line_and_a_failure_ends_nothing(house, probe):
    screen = Screen.chat(house, "-m", PROBE)
    screen.type(rounds({"hold": True}) + "\r", "OLD")
    screen.type("\x03", ">>> ")
    assert house.audit("provider_outcome")[0]["outcome"] == "canceled"
    screen.type("half", "half")
    screen.type("\x03", "\r\n")
    screen.until(">>> ")
    screen.say("/modle", "the nearest is /model")
    house.cli("stop")
    screen.say(rounds({"error": "no", "say": ""}), "no")
    screen.leave()
    assert len(house.audit("provider_intent")) == 2


def test_piped_lines_and_commands(house):
    lines = ["\ufeffsay apple", "", "/model script:mock:b", "model && find apple", "body\\", "two"]
    lines += ["/etc/hosts is", "//new", "/new", "model && find apple", "/quit", "say late"]
    ran = house.cli("chat", "-m", SCRIPT, input="\r\n".join(lines))
    replies = [
        "apple",
        "script:mock:b",
        "yes",
        "two",
        "/etc/hosts is",
        "/new",
        "script:mock:b",
        "no",
    ]
    assert ran.stdout.splitlines() == replies
    assert not (house.home / "chat.history").exists()

    first = re.search(r"session (\S+)", ran.stderr)[1]
    again = house.cli("chat", input=f"/session {first}\nfind apple\nerr broken\nsay late", code=1)
    assert (again.stdout, "broken" in again.stderr) == ("yes\n", True)


def test_compact_summarises_the_session(house, narrow):
    assert house.cli("chat", "-m", NARROW, input="hi\n/compact").stdout == "plan 1\nsummaries 1\n"
    assert "until you have said something" in house.cli("chat", input="/compact", code=2).stderr


def test_session_show_draws_a_turns_calls(house):
    client = house.connect()
    prompt = script(("shell", {"command": "sleep 0.3"}), ("read", {"path": "no"}), "say done")
    result = client.once(SCRIPT, prompt, approval="auto")
    client.run(result["session_id"], "say more")

    def rows(*flags):
        drawn = house.cli("session", "show", result["session_id"], *flags).stdout
        return [re.split(r"  +", row) for row in drawn.partition("TIME LINE\n")[2].splitlines()]

    assert [row[0] for row in rows()] == [SCRIPT]
    first = rows("--turn", result["turn_id"])
    assert [row[0] for row in first] == [SCRIPT, "> shell", SCRIPT, "> read (failed)", SCRIPT]
    starts, (_, _, took, bar) = [int(row[1].split()[0]) for row in first], first[1]
    assert starts == sorted(starts)
    assert starts[2] - starts[1] >= int(took.split()[0]) >= 300
    assert first[2][3].count("·") >= len(bar) - 1
    house.cli("session", "show", result["session_id"], "--turn", "x", code=2)


def test_the_time_line_has_a_call_that_failed(house):
    result = house.connect().once(SCRIPT, "tool list {} ;; err boom")
    drawn = house.cli("session", "show", result["session_id"]).stdout.partition("TIME LINE\n")[2]
    assert drawn.splitlines()[2].startswith("model (failed)")
    assert "The turn failed: provider_error" in drawn


def test_a_closed_terminal_cancels_the_turn(house):
    screen = Screen.chat(house, "-m", SCRIPT)
    screen.type("say waiting && sleep 600000\r", "session ")
    client = house.connect()
    [session] = client.call("session.list")["sessions"]
    client.subscribe(session["session_id"])
    client.until("turn_started")
    os.close(screen.keys)
    assert client.until("turn_finished")[-1]["status"] == "canceled"


def test_bash_completes_a_command(house):
    ask = "COMP_WORDS=(turnhouse session co); COMP_CWORD=2; _turnhouse turnhouse co session"
    program = f"{house.cli('completions', 'bash').stdout}\n{ask}; echo ${{COMPREPLY[*]}}"
    assert (
        subprocess.run(["bash"], input=program, capture_output=True, text=True).stdout
        == "compact\n"
    )
