"""`mcp import`, on configs as other clients and their users write them."""

import json
import shlex
import tomllib

import pytest

from harness import PYTHON, script
from harness.house import TESTS

STDIO = {
    "command": "npx",
    "args": ["-y", "pkg"],
    "env": {"TOKEN": "${TOKEN}"},
    "sandbox": {"network": True},
}
WEB = {"url": "https://mcp.invalid/x", "headers": {"Authorization": "Bearer ${TOKEN}"}}
CONFIGS = {
    "claude.json": """{"mcpServers": {
        "a": {"command": "npx", "args": ["-y", "pkg"], "env": {"TOKEN": "${TOKEN}"}}},
      "projects": {"/p": {"mcpServers": {}}, "/q": {"mcpServers": {"b": {"type": "http",
        "url": "https://mcp.invalid/x", "headers": {"Authorization": "Bearer ${TOKEN}"}}}}}}""",
    "cursor.json": """{"mcpServers": { // mine
        "a": {"command": "npx -y pkg", "env": {"TOKEN": "${env:TOKEN}"},},
        "b": {"url": "https://mcp.invalid/x", /* é */
              "headers": {"Authorization": "Bearer ${env:TOKEN}"}},},}""",
    "settings.json": """{"editor.tabSize": 2, "mcp": {"inputs": [], "servers": {
        "a": {"type": "stdio", "command": "npx", "args": ["-y", "pkg",],
              "env": {"TOKEN": "${input:token}"}},
        "b": {"type": "http", "url": "https://mcp.invalid/x",
              "headers": {"Authorization": "Bearer ${input:token}"}}}}}""",
    "opencode.json": """{"mcp": {
        "a": {"type": "local", "command": ["npx", "-y", "pkg"], "enabled": true,
              "environment": {"TOKEN": "{env:TOKEN}"}},
        "b": {"type": "remote", "url": "https://mcp.invalid/x",
              "headers": {"Authorization": "Bearer {env:TOKEN}"}}}}""",
    "codex.toml": """model = "m"
        [mcp_servers.a]
        command = "npx"
        args = ["-y", "pkg"]
        env_vars = ["TOKEN"]
        [mcp_servers.b]
        url = "https://mcp.invalid/x"
        bearer_token_env_var = "TOKEN"
    """,
}


def imported(house):
    return tomllib.loads((house.home / "config.toml").read_text())["mcp"]


def import_servers(house, servers, **options):
    (house.work / "mcp.json").write_text(json.dumps({"servers": servers}))
    return house.json("mcp", "import", "mcp.json", **options)


@pytest.mark.parametrize("name", CONFIGS)
def test_each_clients_spelling_gives_the_same_entries(house, name):
    house.configure("# mine\n[limits]\nmax_rounds = 5")
    (house.work / name).write_text(CONFIGS[name].replace("\n", "\r\n"), encoding="utf-8-sig")
    assert "turnhouse trust grant a" in house.cli("mcp", "import", name).stdout
    assert imported(house) == {"a": STDIO, "b": WEB}
    text = (house.home / "config.toml").read_text()
    assert text.startswith("# mine\n[limits]\nmax_rounds = 5\n")
    assert house.json("mcp", "import", name)["unchanged"] == ["a", "b"]
    assert (house.home / "config.toml").read_text() == text
    assert not house.json("status")["running"]


def test_a_server_may_be_named_url(house):
    import_servers(house, {"url": {"command": "echo"}, "b": {"command": "echo"}})
    assert set(imported(house)) == {"url", "b"}


def test_a_bad_entry_is_named_and_blocks_no_other(house):
    house.configure('[mcp.mine]\ncommand = "old"\n')
    report = import_servers(
        house,
        {
            "empty": {"args": ["x"]},
            "mine": {"command": "new"},
            "number": 7,
            "off": {"command": "x", "disabled": True},
            "openai": {"command": "x"},
            "sse": {"type": "sse", "url": "http://a.invalid"},
            "wrong": {"command": "x", "args": "y"},
            'My "best"/one': {
                "command": "x",
                "args": ["a.js"],
                "env": {"N": 1, "Q": '"\n[x]'},
                "autoApprove": [],
            },
        },
    )
    assert report["imported"] == ["My-best-one"]
    skipped = sorted(each["name"] for each in report["skipped"])
    assert skipped == ["empty", "mine", "number", "off", "openai", "sse", "wrong"]
    assert "`autoApprove`" in report["warnings"][0]["message"]
    assert "a.js will not be found" in report["warnings"][1]["message"]
    assert imported(house)["mine"] == {"command": "old"}
    assert imported(house)["My-best-one"]["env"] == {"N": "1", "Q": '"\n[x]'}


@pytest.mark.parametrize(
    ("name", "text", "why"),
    [
        ("a.json", '{\n"servers": {"sk-secret" ]', "line 2"),
        ("a.toml", "\nkey = sk-secret", "line 2"),
        ("a.json", "[]", "no servers"),
        ("a.json", "", "no servers"),
        ("a.json", '{"servers": {"a": {}}}', "none of its servers"),
    ],
)
def test_a_file_that_is_of_no_use_changes_nothing(house, name, text, why):
    (house.work / name).write_text(text)
    error = house.cli("mcp", "import", name, code=1).stderr
    assert why in error and "sk-secret" not in error
    assert not (house.home / "config.toml").exists()


def test_an_imported_server_runs_with_the_paths_that_it_named(house):
    server = str(TESTS / "sidecars/mcp_awkward.py")
    args = [server, "${workspaceFolder}", str(house.root)]
    report = import_servers(house, {"odd": {"command": PYTHON, "args": args}})
    assert "holds Turnhouse's own files" in report["warnings"][0]["message"]
    sandbox = {"read": [server], "workspace": "read", "network": True}
    assert imported(house)["odd"]["sandbox"] == sandbox
    house.cli("trust", "grant", "odd", "--yes")
    facts = json.loads(house.connect().results(script(("odd_env", {})))[0])
    assert facts["args"][0] == str(house.work)


@pytest.mark.parametrize(
    ("file", "server"),
    [
        (".mcp.json", {"command": "sh", "args": ["bin/serve"]}),
        (".cursor/mcp.json", {"command": "./bin/serve"}),
        (".mcp.json", {"command": "sh", "args": ["serve"], "cwd": "bin"}),
        (".mcp.json", {"command": "sh", "args": ["${CLAUDE_PLUGIN_ROOT}/bin/serve"]}),
    ],
)
def test_a_projects_own_server_runs_from_any_folder(house, file, server):
    project = house.root / "project"
    for folder in ("bin", ".cursor"):
        (project / folder).mkdir(parents=True)
    source = (TESTS / "sidecars/mcp_awkward.py").read_text()
    (project / "bin/serve").write_text(f"#!/bin/sh\nexec {PYTHON} -c {shlex.quote(source)}\n")
    (project / "bin/serve").chmod(0o755)
    (project / file).write_text(json.dumps({"odd": server}))
    assert house.json("mcp", "import", str(project / file))["imported"] == ["odd"]
    house.cli("trust", "grant", "odd", "--yes")
    assert house.connect().results(script(("odd_echo", {}))) == ["echo"]


def test_what_was_switched_off_stays_off(house):
    servers = {
        "codex": {"enabled_tools": ["a", "b"], "disabled_tools": ["b"]},
        "gemini": {"includeTools": [], "excludeTools": ["c"]},
        "roo": {"disabledTools": ["d"]},
        "copilot": {"tools": ["*"]},
        "off": {},
    }
    servers = {name: keys | {"url": "https://mcp.invalid"} for name, keys in servers.items()}
    config = {"mcpServers": servers, "mcp": {"excluded": ["off"]}}
    (house.work / "mcp.json").write_text(json.dumps(config))
    assert house.json("mcp", "import", "mcp.json")["warnings"] == []
    lists = {
        name: (it.get("tools"), it.get("exclude_tools")) for name, it in imported(house).items()
    }
    assert lists == {
        "codex": (["a", "b"], ["b"]),
        "gemini": ([], ["c"]),
        "roo": (None, ["d"]),
        "copilot": (None, None),
    }


def test_a_secret_in_an_entry_is_hidden_only_where_it_is_written(house):
    house.configure('[mcp.a]\ncommand = "echo"\nargs = ["surprise"]\nenv = {X_TOKEN = "surprise"}')
    shown = house.cli("trust", "grant", "a", code=2).stderr
    assert "echo surprise" in shown and "X_TOKEN=[hidden]" in shown
