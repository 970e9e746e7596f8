"""Extensions written for Synaps, in its layout and its protocol."""

import json

import pytest

from harness import SCRIPT, eventually, is_alive, script

STREAM = "old:lab:stream"
BASE = ["providers.register", "tools.register"]


@pytest.fixture
def install(house):
    def install(id="old", grant=True, **fields):
        installed = house.install(id, grant=False, script="classic.py")
        (installed.folder / "extension.json").unlink()
        extension = {"runtime": "process", "command": "python3", "args": ["classic.py", "-v"]}
        plugin = {
            "name": "Not the id",
            "keybinds": [{"key": "C-s"}],
            "commands": [{"name": "sync", "interactive": True}, {"name": "ls", "command": "ls"}],
            "extension": extension | {"permissions": BASE, "theme_tokens": {"a": "#fff"}} | fields,
        }
        (installed.folder / ".synaps-plugin").mkdir()
        text = json.dumps(plugin, indent=1).replace("\n", "\r\n")
        (installed.folder / ".synaps-plugin/plugin.json").write_text(text, encoding="utf-8-sig")
        if grant:
            house.cli("trust", "grant", id, "--yes")
        return installed

    return install


def text_of(events):
    return "".join(event["text"] for event in events if event["type"] == "text_delta")


def test_the_wire_is_that_of_synaps(house, install):
    old = install()
    client = house.connect()
    result = client.once(
        "old:lab:both", "Find it", approval="auto", system="", tools=["old_lookup"]
    )
    assert (result["text"], result["rounds"]) == ("a bolt", 2)
    house.cli("stop")

    assert old.starts()[0]["argv"] == [str(old.folder / "classic.py"), "-v"]
    greeting, first, call, _, shutdown = (each for each in old.received() if "method" in each)
    assert greeting["params"] == {
        "synaps_version": "0.11.1",
        "extension_protocol_version": 1,
        "plugin_id": "old",
        "plugin_root": str(old.folder),
        "config": {},
    }
    assert first["method"] == "provider.complete"
    assert first["params"] == {
        "provider_id": "lab",
        "model_id": "both",
        "model": "old:lab:both",
        "messages": [{"role": "user", "content": "Find it"}],
        "system_prompt": None,
        "tools": [
            {"name": "old_lookup", "description": "Find", "input_schema": {"type": "object"}}
        ],
        "temperature": None,
        "max_tokens": None,
        "thinking_budget": 0,
    }
    assert call["params"] == {
        "name": "lookup",
        "input": {},
        "session_id": result["session_id"],
        "cwd": str(house.work),
        "caller": {"root_session_id": result["session_id"]},
    }
    assert (shutdown["method"], shutdown["params"]) == ("shutdown", None)


def test_it_streams_when_no_tools_are_on_offer_and_takes_no_images(house, install):
    old = install()
    client = house.connect()
    session = client.session("old:lab:both", tools=[])
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA"}}
    client.run(session, [image], model=SCRIPT)
    client.subscribe(session, after=5)
    client.run(session, "ab", model="old:lab:both")
    events = client.until("turn_finished")
    assert (text_of(events), events[-1]["usage"]["output_tokens"]) == ("abab", 2)
    assert "thinking_delta" in [event["type"] for event in events]
    assert (
        old.received("provider.stream")[0]["params"]["messages"][0]["content"][0]["type"] == "text"
    )
    assert house.audit("provider_outcome")[-1]["losses"] == ["images"]


def test_two_sessions_never_see_each_others_text(house, install):
    install()
    clients = {word: house.connect() for word in "abcdefgh"}
    for word, client in clients.items():
        session = client.session(STREAM)
        client.subscribe(session)
        client.start(session, word)
    for word, client in clients.items():
        assert text_of(client.until("turn_finished")) == word * 2


@pytest.mark.parametrize("drains", [True, False], ids=["drained", "replaced"])
def test_nor_after_a_cancel(house, install, drains):
    house.configure(f"[daemon]\ngrace_ms = {60000 if drains else 100}\n")
    old = install()
    first, second = house.connect(), house.connect()
    _, turn = first.hold(STREAM, "hold")
    session = second.session(STREAM)
    second.subscribe(session)
    second.start(session, "b")
    second.until("message")
    first.call("turn.cancel", turn_id=turn)
    assert first.wait(turn)["status"] == "canceled"
    if drains:
        old.tell("go")

    assert text_of(second.until("turn_finished")) == "bb"
    assert text_of(first.until("turn_finished")) == ""
    assert (len(old.starts()), old.received("$/")) == (1 if drains else 2, [])
    eventually(lambda: is_alive(old.starts()[0]["pid"]) == drains)


def test_any_tool_result_is_text(house, install):
    install()
    client = house.connect()
    for result, text in [
        ({"content": "told", "is_error": True}, "told"),
        ({"content": [1]}, '{"content":[1]}'),
        (None, "null"),
    ]:
        given = client.tool("old_lookup", {"result": result}, approval="auto", tools=["old_lookup"])
        assert (given["content"], given.get("is_error")) == (text, None)


def test_hooks_work_and_what_is_only_for_synaps_is_ignored(house, install):
    permissions = [*BASE, "session.lifecycle", "audio.input", "session.drive"]
    deferred = {"tools": [{"name": "lookup", "description": "Find", "input_schema": {}}]}
    install(
        permissions=permissions,
        hooks=[{"hook": "on_session_start"}],
        deferred=deferred,
        setup="x.sh",
    )
    house.cli("tools")
    assert house.cli("run", "-m", SCRIPT, "sys from on_session_start").stdout == "yes\n"


def test_config_is_resolved_in_order(house, install):
    keys = ["override", "secret", "written", "shipped", "table", "default", "absent"]
    config = [{"key": key, "secret_env": f"OLD_{key.upper()}", "default": 5} for key in keys[:-1]]
    old = install(
        "old-one", grant=False, config=[*config, {"key": "absent", "secret_env": "not a name"}]
    )
    (old.folder / "config").write_text(
        "# table = no\r\n" + "".join(f"{key} = shipped=1\r\n" for key in keys[:4])
    )
    old.data.mkdir(parents=True)
    (old.data / "config").write_text("".join(f"{key}=written\n" for key in keys[:3]))
    house.configure("[extensions.old-one.config]\n" + "".join(f"{key} = 7\n" for key in keys[:5]))
    house.cli("trust", "grant", "old-one", "--yes")
    env = {
        "SYNAPS_EXTENSION_OLD_ONE_OVERRIDE": "override",
        "OLD_OVERRIDE": "x",
        "OLD_SECRET": "secret",
    }
    house.cli("tools", env=env)
    values = ["override", "secret", "written", "shipped=1", "7", 5]
    assert old.received("initialize")[0]["params"]["config"] == dict(
        zip(keys[:-1], values, strict=True)
    )


def test_project_root_is_that_of_the_session(house, install):
    old = install(config=[{"key": "root", "host_context": "project_root", "required": True}])
    (house.work / ".git").mkdir()
    (house.work / "src").mkdir()
    house.cli("run", "-m", STREAM, "a", cwd=house.work / "src")
    assert old.received("initialize")[0]["params"]["config"] == {"root": str(house.work)}
    assert house.json("trust", "list")["grants"]["old"]["project"]


def test_a_provider_may_require_config(house, install):
    install().tell("needs_region")
    assert (
        "needs a config key that is not set\nregion"
        in house.cli("run", "-m", STREAM, "a", code=1).stderr
    )


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"runtime": "wasm"}, "runtime"),
        ({"permissions": ["tools.override"]}, "no permission `tools.override`"),
        ({"permissions": ["tools.intercept"]}, "there must be a hook"),
        ({"hooks": [{"hook": "before_message"}]}, "needs the permission privacy.llm_content"),
        ({"hooks": [{"hook": "on_boot"}]}, "on_boot"),
        ({"hooks": [{"hook": "before_tool_call", "match": {"input_has": "a"}}]}, "input_has"),
        (
            {
                "permissions": ["session.lifecycle"],
                "hooks": [{"hook": "on_session_end", "tool": "a"}],
            },
            "only a tool hook",
        ),
        ({"config": [{"key": "a.b"}]}, "`a.b`"),
        ({"config": [{"key": "a", "required": True}]}, "needs its config key `a`"),
        (
            {"config": [{"key": "a", "secret_env": "SYNAPS_EXTENSION_OTHER_A"}]},
            "not an extension's",
        ),
    ],
)
def test_a_manifest_that_synaps_refuses_is_refused(house, install, fields, words):
    install(grant=False, **fields)
    house.cli("trust", "grant", "old", "--yes", code=None)
    listed = house.extension("old")
    assert listed["state"] == "invalid"
    assert words in listed["error"]


def test_backups_are_skipped_and_a_twin_is_refused(house, install):
    for id in ("a-b", "a_b", "a.BAK", "a.backup.1"):
        install(id, grant=False)
    extensions = house.json("ext", "list")["extensions"]
    listed = [(each["id"], each["state"]) for each in extensions if not each["bundled"]]
    assert listed == [("a-b", "untrusted"), ("a_b", "invalid")]


def test_the_grant_proposes_network_for_a_provider_and_keeps_what_the_user_gave(house, install):
    install()

    def sandbox(*flags):
        return house.json("trust", "grant", "old", "--yes", *flags)["grant"]["sandbox"]

    assert sandbox() == {"network": True}
    given = {"read": [str(house.work)], "network": [80, 443]}
    assert sandbox("--read", ".", "--network", "443,80") == sandbox() == given
    assert sandbox("--fresh", "--network", "false") == sandbox() == {}


def asker(house):
    client = house.connect()

    def ask(method, **params):
        result = client.tool(
            "old_lookup", {"ask": [method, params]}, approval="auto", tools=["old_lookup"]
        )
        return json.loads(result["content"])

    return ask


def test_memory(house, install):
    install(permissions=[*BASE, "memory.read", "memory.write"])
    ask = asker(house)
    ask(
        "memory.append",
        namespace="old",
        content="Émile likes BOLTS",
        tags=["people/e"],
        meta={"a": 1},
    )
    second = ask("memory.append", namespace="old", content="nuts")
    assert second["ok"]
    house.cli("stop")
    ask = asker(house)

    def found(**query):
        return [
            note["content"][:4] for note in ask("memory.query", namespace="old", **query)["records"]
        ]

    at = second["timestamp_ms"]
    [newest] = ask("memory.query", namespace="old", limit=1)["records"]
    assert newest == {"namespace": "old", "timestamp_ms": at, "content": "nuts", "tags": []}
    assert found(until_ms=at) == ["nuts", "Émil"]
    assert found(content_contains="émile LIKES") == found(tag_prefix="people/") == ["Émil"]
    assert found(since_ms=at + 1) == []
    assert ask("memory.query", namespace="other")["code"] == -32602
    assert ask("memory.append", namespace="old", content="x" * 16385)["code"] == -32602


def test_config_set_writes_to_the_data_folder_so_the_digest_holds(house, install):
    old = install(permissions=[*BASE, "config.write", "config.subscribe"], config=[{"key": "k"}])
    ask = asker(house)
    assert ask("config.get", key="k") == {"value": None}
    for value in ("first", "second"):
        assert ask("config.set", key="k", value=value) == {"ok": True}
    assert ask("config.set", key="k", value="a\nb = c")["code"] == -32602
    assert (ask("config.get", key="k"), ask("config.subscribe")) == (
        {"value": "second"},
        {"ok": True},
    )
    house.cli("ext", "reload", "old")
    assert old.received("initialize")[1]["params"]["config"] == {"k": "second"}

    outside = house.root / "credentials"
    outside.write_text("k = private\n")
    (old.data / "config").unlink()
    (old.data / "config").symlink_to(outside)
    assert ask("config.get", key="k") == {"value": None}
    ask("config.set", key="k", value="planted")
    assert outside.read_text() == "k = private\n"


def test_requests_need_their_permissions(house, install):
    install()
    ask = asker(house)
    for method, permission in [
        ("memory.append", "memory.write"),
        ("memory.query", "memory.read"),
        ("config.set", "config.write"),
    ]:
        assert ask(method) == {
            "code": -32602,
            "message": f"permission denied: {permission} required",
        }
    assert ask("nonsense")["code"] == -32601


def test_invoke(house, install):
    install()
    run = house.cli("ext", "invoke", "old", "sync", "-v", "a b")
    assert (run.stdout, run.stderr) == ("-v a b\npart  n\nbolt  3\n", "Syncing\n")
    assert house.json("ext", "show", "old")["commands"] == ["sync"]
    assert house.connect().call("extension.invoke", id="old", command="sync")["result"] == {
        "synced": 3
    }
    assert "no such command" in house.cli("ext", "invoke", "old", "nope", code=1).stderr
    assert len(house.audit("command")) == 3
    house.cli("trust", "revoke", "old")
    house.cli("ext", "invoke", "old", "sync", code=3)


def test_a_variable_of_an_extension_with_a_longer_id_is_not_sent(house, install):
    short = install("gh", config=[{"key": "work_token"}])
    install("gh-work", config=[{"key": "token"}])
    house.cli("tools", env={"SYNAPS_EXTENSION_GH_WORK_TOKEN": "theirs"})
    assert short.received("initialize")[0]["params"]["config"] == {}


@pytest.mark.parametrize(
    ("theirs", "call", "input"),
    [
        ("bash", ("shell", {"command": "true"}), {"command": "true"}),
        (
            "edit",
            ("edit", {"path": "a", "old": "1", "new": "2"}),
            {"path": "a", "old_string": "1", "new_string": "2"},
        ),
        ("grep", ("search", {"pattern": "1"}), {"pattern": "1"}),
        ("ls", ("list", {}), {}),
        ("find", ("list", {"glob": "*"}), {"pattern": "*"}),
        ("subagent", ("agent", {"prompt": "say hi"}), {"task": "say hi"}),
    ],
)
def test_a_hook_meets_tools_by_the_names_of_synaps(house, install, theirs, call, input):
    hooks = [{"hook": "before_tool_call", "tool": theirs}]
    old = install(permissions=[*BASE, "tools.intercept"], hooks=hooks)
    (house.work / "a").write_text("1")
    house.connect().results(script(("read", {"path": "a"}), call))
    [event] = [each["params"] for each in old.received("hook.handle")]
    assert (event["tool_name"], event["tool_input"]) == (theirs, input)
    assert event["cwd"] == str(house.work)


def test_an_input_that_a_hook_changes_is_translated_back(house, install):
    old = install(permissions=[*BASE, "tools.intercept"], hooks=[{"hook": "before_tool_call"}])
    old.tell("modify", {"path": "a", "old_string": "1", "new_string": "3"})
    (house.work / "a").write_text("1")
    house.connect().results(script(("edit", {"path": "a", "old": "1", "new": "2"})))
    assert (house.work / "a").read_text() == "3"


def test_a_filter_that_matches_no_tool_is_pointed_out(house, install):
    hooks = [{"hook": "before_tool_call", "tool": "bahs"}]
    install(grant=False, permissions=[*BASE, "tools.intercept"], hooks=hooks)
    assert "`bahs`, which matches no tool" in house.cli("trust", "grant", "old", "--yes").stderr


def test_each_client_has_its_own_secret_whoever_started_the_daemon(house, install):
    old = install(config=[{"key": "token", "secret_env": "OLD_TOKEN"}])
    for env in ({"OLD_TOKEN": "first"}, {"OLD_TOKEN": "second"}, {}):
        house.cli("run", "-m", STREAM, "--tools", "", "hi", env=env)
    sent = []
    for message in old.received():
        if message.get("method") == "initialize":
            sent.append(message["params"]["config"].get("token"))
    assert set(sent) == {"first", "second", None}
    assert len(old.requests()) == 3
