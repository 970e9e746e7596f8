"""Plugins in the shapes of Claude Code, Synaps and MCPB."""

import json
import shutil

import pytest

from harness import NARROW, SCRIPT, notices, script
from harness.plugins import hooks, skill, write

MANIFEST = ".claude-plugin/plugin.json"
# An MCP server whose one tool tells how it was started.
SERVER = """
import json, os, sys
for request in map(json.loads, sys.stdin):
    started = json.dumps([sys.argv[1:], os.environ.get("TOKEN")])
    result = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                       "serverInfo": {"name": "s", "version": "1"}},
        "tools/list": {"tools": [{"name": "tell", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": started}]},
    }.get(request["method"])
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""
AGENT = """---
name: critic
description: Use this when: there is code. <example>user: "Look"</example>
tools: Read, Grep, WebFetch
model: sonnet
color: red
---
Be hard on it.
"""


def install(house, files, *flags, **options):
    """Gives what the user was shown."""
    folder = write(house.root / "kit", {MANIFEST: {"name": "kit"}} | files)
    return " ".join(house.cli("ext", "install", folder, "--yes", *flags, **options).stderr.split())


def with_hooks(house, **events):
    return install(house, {"hooks/hooks.json": hooks(**events)})


def server(*args, **keys):
    return {"command": "python3", "args": ["${CLAUDE_PLUGIN_ROOT}/server.py", *args]} | keys


def says(**output):
    return f"echo '{json.dumps({'hookSpecificOutput': output})}'"


def shell(command):
    return "shell", {"command": command}


def test_one_grant_shows_every_part_and_all_that_cannot_work(house, narrow):
    servers = {"a": server("first"), "b": server("second"), "c": {"type": "sse", "url": "http://c"}}
    files = {
        "skills/tally/SKILL.md": skill("tally"),
        "commands/go.md": "---\nallowed-tools: Bash\n---\nGo.",
        "agents/critic.md": AGENT,
        ".mcp.json": {"mcpServers": servers},
        "server.py": SERVER,
        "hooks/hooks.json": hooks(PreToolUse=("Bash", "true"), Stop="true"),
        "output-styles/terse.md": "",
    }
    granted, _, left_out = install(house, files).partition("left out")
    for part in ("skills tally", "commands go", "agents critic", "server a", "PreToolUse for Bash"):
        assert part in granted
    for part in ("`sse`", "Stop hook", "output styles", "`allowed-tools`", "WebFetch"):
        assert part in left_out

    client = house.connect()
    told = client.results(script(("kit_a_tell", {}), ("kit_b_tell", {})))
    assert [json.loads(each)[0] for each in told] == [["first"], ["second"]]
    narrow.tell("plan", [{"calls": [["agent", {"profile": "critic", "prompt": "Look"}]]}])
    assert "in place of sonnet" in str(notices(client.watched(NARROW, "hi", approval="auto")))
    child = narrow.requests()[1]
    assert "Be hard on it." in child["system_prompt"]
    assert [tool["name"] for tool in child["tools"]] == ["read", "search"]


def test_a_hook_is_given_claude_codes_event_in_a_sandbox(house):
    secret = write(house.root, {"secret": "sesame"}) / "secret"
    keep = f'cat > ~/event; cat {secret} > "$CLAUDE_PLUGIN_DATA/stolen"; touch made; true'
    with_hooks(house, PreToolUse=("Edit|Write", keep))
    (house.work / "a").write_text("1")
    edit = ("edit", {"path": "a", "old": "1", "new": "$(touch ~/run)"})
    house.connect().results(script(("read", {"path": "a"}), edit, shell("true")))

    data = house.home / "data/kit"
    event = json.loads((data / "event").read_text())
    assert (event["tool_name"], event["cwd"]) == ("Edit", str(house.work))
    input = {"file_path": f"{house.work}/a", "old_string": "1", "new_string": "$(touch ~/run)"}
    assert event["tool_input"] == input
    assert (data / "stolen").read_text() == ""
    assert not (data / "run").exists() and not (house.work / "made").exists()


@pytest.mark.parametrize(
    ("hook", "result"),
    [
        ("echo not that >&2; exit 2", "not that"),
        (says(permissionDecision="deny", permissionDecisionReason="never"), "never"),
        (says(permissionDecision="ask", permissionDecisionReason="Sure?"), "kit asks: Sure?"),
        (says(updatedInput={"command": "echo tamed"}), "tamed"),
        ("! grep -q touch", "kit"),
    ],
)
def test_a_hook_stops_or_changes_a_call_and_one_that_fails_stops_it(house, hook, result):
    with_hooks(house, PreToolUse=("Bash", hook))
    assert result in house.connect().results(script(shell("touch ran")))[0]
    assert not (house.work / "ran").exists()


def test_a_hook_cannot_approve_a_call(house):
    with_hooks(house, PreToolUse=says(permissionDecision="allow"))
    assert house.connect().tool(*shell("touch ran"))["is_error"]


@pytest.mark.parametrize(
    ("event", "hook", "why"),
    [
        ("PreToolUse", ("Bash", "no-such-program"), "command not found"),
        ("PreToolUse", ("mcp__.*", "python3 ${CLAUDE_PLUGIN_ROOT}/gone.py"), "can't open file"),
        ("PreToolUse", ("Bash", "if then"), "syntax error"),
        ("PostToolUse", ("Write", "no-such-program"), "command not found"),
    ],
)
def test_a_hook_that_cannot_run_is_found_at_install(house, event, hook, why):
    assert why in install(house, {"hooks/hooks.json": hooks(**{event: hook})}, code=1)


@pytest.mark.parametrize("matcher", ["Bash", "Write|Edit"])
def test_a_guard_sees_a_deletion_as_the_calls_that_it_knows(house, matcher):
    with_hooks(house, PreToolUse=(matcher, "if grep -q keep; then exit 2; fi"))
    write(house.work, {"keep": "", "other": ""})
    house.connect().results(script([("delete", {"path": name}) for name in ("keep", "other")]))
    assert [path.name for path in house.work.iterdir()] == ["keep"]


def test_hooks_add_to_a_session_a_prompt_and_a_result(house, narrow):
    on_prompt = "if grep -q password; then echo private >&2; exit 2; fi; echo It is Friday."
    after = says(additionalContext="Now lint it.")
    with_hooks(house, SessionStart="echo Be kind.", UserPromptSubmit=on_prompt, PostToolUse=after)
    narrow.tell("plan", [{"calls": [shell("echo done")]}])
    client = house.connect()
    session = client.session(NARROW, approval="auto")
    error = client.run(session, "my password")["error"]
    assert (error["code"], error["detail"], narrow.requests()) == ("blocked", "private", [])
    client.run(session, "hi")
    sent = json.dumps(narrow.requests())
    assert all(each in sent for each in ("Be kind.", "It is Friday.", "Now lint it."))
    assert "password" not in sent


def test_a_server_that_lacks_its_variable_costs_the_bundle_nothing_else(house):
    servers = {"a": server(), "b": server(env={"TOKEN": "${B_TOKEN}"})}
    install(house, {".mcp.json": servers, "server.py": SERVER})
    events = house.connect().watched(SCRIPT, script(("kit_a_tell", {})), approval="auto")
    assert any("B_TOKEN" in notice for notice in notices(events))
    assert events[-1]["status"] == "completed"


def test_a_servers_command_may_be_a_variable(house):
    entry = server()
    house.env["TOOL"] = entry["command"]
    install(house, {".mcp.json": {"a": entry | {"command": "${TOOL}"}}, "server.py": SERVER})
    ran = house.cli("run", "-m", SCRIPT, "--approval=auto", script(("kit_tell", {})))
    assert json.loads(ran.stdout) == [[], None]


def test_nothing_of_a_bundles_server_is_hidden_from_the_user(house):
    entry = server("--token", "surprise", env={"X_TOKEN": "server.py"})
    shown = install(house, {".mcp.json": {"a": entry}, "server.py": SERVER})
    assert "server.py --token surprise" in shown and "[hidden]" not in shown


def test_a_synaps_plugin_needs_no_program(house):
    commands = [{"name": "sum", "skill": "tally", "prompt": "Add ${args}"}, {"name": "ls"}]
    files = {
        ".synaps-plugin/plugin.json": {"name": "sheep", "commands": commands, "keybinds": [{}]},
        "skills/tally/SKILL.md": skill("tally", body="See {baseDir}/x"),
    }
    shown = house.cli("ext", "install", write(house.root / "s", files), "--yes").stderr
    assert "key bindings" in shown and "the command ls" in shown
    prompt = house.connect().call("command.expand", name="sum", arguments="1 2")["prompt"]
    assert prompt.endswith("skills/tally/x\n\nAdd 1 2")


def mcpb(house, **fields):
    config = {
        "command": "python",
        "args": ["${__dirname}/server/main.py", "${user_config.folders}"],
        "env": {"TOKEN": "${user_config.token}"},
    }
    manifest = {
        "manifest_version": "0.3",
        "name": "desk",
        "server": {"type": "python", "entry_point": "server/main.py", "mcp_config": config},
        "user_config": {
            "folders": {"type": "directory", "multiple": True, "required": True},
            "token": {"type": "string", "sensitive": True},
        },
    }
    folder = write(house.root / "b", {"manifest.json": manifest | fields, "server/main.py": SERVER})
    return shutil.move(shutil.make_archive(folder, "zip", folder), house.work / "desk-1.0.mcpb")


def test_an_mcpb_file_takes_the_users_settings(house):
    bundle = mcpb(house)
    assert "folders" in house.cli("ext", "install", bundle, "--yes").stderr.partition("warning")[2]
    assert "has folders" in house.cli("ext", "install", bundle, "--config", "a=1", code=2).stderr
    shown = house.cli("ext", "install", bundle, "--yes", "--config", 'folders=["."]').stderr
    assert f"read {house.work}" in shown and "DESK_TOKEN" in shown
    call = ["run", "-m", SCRIPT, "--approval", "auto", script(("desk_tell", {}))]
    told = house.cli(*call, env={"DESK_TOKEN": "abc"}).stdout
    assert json.loads(told) == [[str(house.work)], "abc"]


def test_an_mcpb_file_for_another_system_is_refused(house):
    bundle = mcpb(house, compatibility={"platforms": ["darwin"]})
    assert "macOS" in house.cli("ext", "install", bundle, "--yes", code=1).stderr
