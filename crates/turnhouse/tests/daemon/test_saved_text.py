"""The user's files read the same whatever their editor does to them."""

import json

import pytest

from harness import SCRIPT, RpcError, rounds

CONFIG = '''model = "acme:lab:m1"
[extensions.acme.config]
motto = """one
two"""
'''
PROFILE = """---
description: Looks é
tools:
  - read
  - list
---
First line.
Second line.
"""
WORKFLOW = f'''[steps.look]
profile = "scout"
model = "acme:lab:m1"
prompt = \'\'\'[
{{"say": "seen"}}
]\'\'\'

[steps.report]
needs = ["look"]
model = "{SCRIPT}"
prompt = """body
one \\
  two
three"""
'''


@pytest.fixture(
    params=[("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")],
    ids=["clean", "BOM and CRLF", "UTF-16"],
)
def save(house, request):
    def save(name, text):
        (house.home / name).parent.mkdir(exist_ok=True)
        encoding, newline = request.param
        (house.home / name).write_text(text, encoding=encoding, newline=newline)

    return save


def test_the_config_a_manifest_a_profile_and_a_workflow(house, save):
    probe = house.install("acme", grant=False)
    manifest = json.loads((probe.folder / "extension.json").read_text())
    save("extensions/acme/extension.json", json.dumps(manifest, indent=2))
    save("config.toml", CONFIG)
    save("agents/scout.md", PROFILE)
    save("workflows/survey.toml", WORKFLOW)
    house.cli("trust", "grant", "acme", "--yes")

    client = house.connect()
    session = client.session(None)
    assert client.run(session, rounds({"say": "hi"}))["text"] == "hi"
    assert probe.received("initialize")[0]["params"]["config"] == {"motto": "one\ntwo"}
    agent = next(tool for tool in probe.requests()[0]["tools"] if tool["name"] == "agent")
    assert "Looks é" in json.dumps(agent, ensure_ascii=False)

    result = client.call("workflow.run", session_id=session, name="survey")
    assert result["text"].startswith("one two\nthree\n")
    step = probe.requests()[-1]
    assert step["messages"] == [{"role": "user", "content": '[\n{"say": "seen"}\n]'}]
    assert step["system_prompt"] == "First line.\nSecond line."
    assert [tool["name"] for tool in step["tools"]] == ["read", "list"]

    save("workflows/survey.toml", WORKFLOW.replace("needs", "neds"))
    with pytest.raises(RpcError, match=r"\b9\b.*`neds`"):
        client.call("workflow.run", session_id=session, name="survey")


def test_an_import_keeps_the_line_endings_of_the_config(house):
    house.configure("# Mine\r\n")
    (house.work / "mcp.json").write_text('{"mcpServers": {"a": {"command": "sh"}}}')
    house.cli("mcp", "import", "mcp.json")
    saved = (house.home / "config.toml").read_bytes()
    assert saved.startswith(b"# Mine\r\n\r\n[mcp.a]\r\n")
    assert saved.count(b"\n") == saved.count(b"\r\n")
