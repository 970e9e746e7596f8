"""The Python and Node.js kits, their examples, `ext new`, and the tutorial."""

import json
import os
import re
import shutil
import socket
import subprocess
from importlib.metadata import distribution
from typing import NamedTuple
from zipfile import ZipFile

import pytest

from harness import PYTHON, SCRIPT, TARGET, eventually, of_type, script
from harness.house import REPOSITORY, TESTS
from harness.plugins import write

LAB = "kit:lab:m"


class Kit(NamedTuple):
    name: str
    command: str
    suffix: str

    @property
    def folder(self):
        return REPOSITORY / "extensions/kits" / self.name

    def copy_into(self, folder):
        for file in self.folder.glob("turnhouse.*"):
            shutil.copy(file, folder)


PYTHON_KIT, NODE_KIT = Kit("python", PYTHON, "py"), Kit("node", "node", "mjs")


@pytest.fixture(params=[PYTHON_KIT, NODE_KIT], ids=lambda kit: kit.name)
def kit(request):
    return request.param


@pytest.fixture
def client(house, kit):
    """A client of a daemon that has the kit's test sidecar as `kit`."""
    house.configure('[extensions.kit]\nconfig = { region = "eu" }')
    installed = house.install(
        "kit",
        grant=False,
        script=f"kitted.{kit.suffix}",
        command=kit.command,
        permissions=[
            "providers.register",
            "tools.register",
            "tools.invoke",
            "tools.intercept",
            "memory.read",
            "memory.write",
            "config.write",
        ],
        commands=["note"],
        hooks=[{"hook": "before_tool_call", "tool": "kit:give"}],
    )
    kit.copy_into(installed.folder)
    house.cli("trust", "grant", "kit", "--yes")
    client = house.connect()
    assert client.call("extension.get", id="kit", start=True)["sandboxed"]
    yield client
    details = client.call("extension.get", id="kit")
    assert (details["starts"], details.get("stray_output")) == (1, None), details["log"]


@pytest.fixture
def example(house, kit):
    def install(name):
        folder = shutil.copytree(kit.folder / "examples" / name, house.root / name)
        kit.copy_into(folder)
        if typescript := next(folder.glob(f"{name}.mts"), None):
            tools = REPOSITORY / "target/node/node_modules"
            options = ["--strict", "--module", "nodenext", "--target", "es2024"]
            subprocess.run([tools / ".bin/tsc", *options, typescript], cwd=folder, check=True)
            house.cli("ext", "check", folder)
        house.cli("ext", "install", folder, "--yes")
        client = house.connect()
        client.call("extension.get", id=name, start=True)
        return client

    return install


def use(client, name, /, **input):
    return client.tool(f"kit_{name}", input, approval="auto")


def logged(client, text):
    return eventually(lambda: text in client.call("extension.get", id="kit")["log"])


def begin(client, model, prompt):
    session = client.session(model, approval="auto")
    client.subscribe(session)
    return client.start(session, prompt)


def shell(house, commands):
    """Runs commands as a user would, with the binary on the path."""
    env = house.env | {"PATH": f"{TARGET}:{house.env['PATH']}"}
    ran = subprocess.run(
        ["bash", "-ec", commands], cwd=house.work, env=env, capture_output=True, text=True
    )
    assert ran.returncode == 0, ran.stderr
    return ran.stdout


def test_a_tool_is_told_its_call_its_config_and_what_it_may_invoke(house, client):
    params = {"approval": "auto", "tools": ["kit_describe", "read"]}
    session = client.once(SCRIPT, "tool kit_describe", **params)["session_id"]
    seen = json.loads(client.tool_results(session)[0]["content"])
    data = house.home / "data/kit"
    assert seen == [{"region": "eu"}, str(data), str(house.work), session, ["read"]]


def test_the_list_of_tools_is_whole_past_one_page(client):
    names = json.loads(use(client, "describe")["content"])[-1]
    assert {f"kit_spare{number}" for number in range(70)} <= set(names)


def test_a_result_is_text_or_has_fields(client):
    assert use(client, "give", result="é😀")["content"] == "é😀"
    result = {"content": "done", "display": {"rows": 2}, "terminate": True}
    prompt = script(("kit_give", {"result": result}), "say more")
    events = client.watched(SCRIPT, prompt, approval="auto")
    [finished] = of_type(events, "tool_finished")
    assert (finished["display"], events[-1]["rounds"]) == ({"rows": 2}, 1)


def test_calls_run_at_the_same_time(client):
    calls = [("kit_meet", {"as": name}) for name in "abc"]
    assert client.results(script(calls)) == ["a", "b", "c"]


def test_a_tool_reports_progress_and_is_stopped_by_a_cancel(client):
    turn = begin(client, SCRIPT, "tool kit_hang")
    assert client.until("tool_progress")[-1]["message"] == "hanging"
    client.call("turn.cancel", turn_id=turn)
    assert client.wait(turn)["status"] == "canceled"
    assert logged(client, "hang was stopped")
    assert use(client, "give", result="alive")["content"] == "alive"


def test_stray_output_goes_to_the_log_even_if_it_looks_like_a_frame(client):
    assert use(client, "noisy")["content"] == "heard"
    assert logged(client, "from print") and logged(client, "from a child")


def test_a_failure_or_a_mistake_fails_only_its_call(client):
    expected = use(client, "fail", how="expected")
    assert (expected["content"], expected["is_error"]) == ("no such city", True)
    for result, says in [
        (use(client, "fail", how="bug"), "a bug"),
        (use(client, "fail", how="abrupt"), "abruptly"),
        (use(client, "give", result=7), "must return a string"),
        (use(client, "fail", how="huge"), "send less"),
    ]:
        assert result["is_error"] and says in result["content"]
    assert logged(client, "kitted."), "a bug's traceback names the file"


def test_half_a_surrogate_pair_is_replaced(client):
    assert re.fullmatch("a[?\ufffd]b", use(client, "fail", how="surrogate")["content"])


def test_more_nested_calls_than_there_are_handles_wait_their_turn(client):
    words = [str(number) for number in range(40)]
    result = use(client, "relay", name="kit_give", inputs=[{"result": word} for word in words])
    assert result["content"] == ",".join(words)


def test_a_nested_call_that_fails_or_is_late_raises(client):
    failed = use(client, "relay", name="kit_fail", inputs=[{"how": "expected"}])
    assert (failed["content"], failed["is_error"]) == ("no such city", True)
    late = use(client, "relay", name="kit_hang", inputs=[{}], timeout_ms=200)
    assert late["is_error"] and "200" in late["content"]


def test_a_cancel_reaches_a_nested_call(client):
    prompt = script(("kit_relay", {"name": "kit_hang", "inputs": [{}]}))
    turn = begin(client, SCRIPT, prompt)
    assert logged(client, "hang began")
    client.call("turn.cancel", turn_id=turn)
    assert client.wait(turn)["status"] == "canceled"
    assert logged(client, "hang was stopped")
    assert use(client, "give", result="alive")["content"] == "alive"


def test_a_nested_call_can_be_canceled_alone(client):
    turn = begin(client, SCRIPT, "tool kit_abandon")
    assert logged(client, "hang was stopped")
    client.call("turn.cancel", turn_id=turn)
    assert client.wait(turn)["status"] == "canceled"


def test_a_result_by_reference_is_paged_and_released(client):
    assert json.loads(use(client, "measure")["content"]) == [2_000_000, 1_000_000, True]


def test_a_hook_changes_a_call_and_one_that_fails_blocks_it(client):
    assert use(client, "give", result="before")["content"] == "after"
    assert use(client, "give", result="crash")["is_error"]


def test_a_provider_streams_pieces_that_join_into_its_reply(client):
    call = {"type": "tool_use", "id": "c1", "name": "kit_give", "input": {"result": "given"}}
    pieces = [
        {"type": "progress", "delta": "loading", "done": 1, "total": 2},
        {"type": "thinking", "thinking": "h"},
        {"type": "thinking", "thinking": "m", "signature": "signed"},
        {"type": "thinking", "thinking": "so", "signature": "apart"},
        "one ",
        "two",
        call,
        {"usage": {"input_tokens": 3, "output_tokens": 4}, "stop_reason": "tool_use"},
    ]
    events = client.watched(LAB, json.dumps({"pieces": pieces}), approval="auto")
    reply = of_type(events, "message")[1]
    assert reply["content"] == [
        {"type": "thinking", "thinking": "hm", "signature": "signed"},
        {"type": "thinking", "thinking": "so", "signature": "apart"},
        {"type": "text", "text": "one two"},
        call,
    ]
    assert (reply["stop_reason"], reply["usage"]["output_tokens"]) == ("tool_use", 4)
    assert "".join(each["text"] for each in of_type(events, "thinking_delta")) == "hmso"
    assert "".join(each["text"] for each in of_type(events, "text_delta")).startswith("one two")
    assert of_type(events, "model_progress")[0]["task"] == "loading"
    assert "given" in events[-1]["text"]


def test_a_model_that_does_not_stream_takes_and_gives_a_large_message(client):
    text = "é😀" * 30_000
    assert client.once("kit:lab:whole", json.dumps({"pieces": [text, "!"]}))["text"] == text + "!"


def test_an_errors_kind_decides_whether_it_is_tried_again(client):
    events = client.watched(LAB, json.dumps({"kind": "rate_limited", "pieces": ["at last"]}))
    [retrying] = of_type(events, "retrying")
    assert retrying["delay_ms"] >= 1234 and events[-1]["text"] == "at last"
    error = client.once(LAB, json.dumps({"kind": "auth", "pieces": ["never"]}))["error"]
    assert error["code"] == "provider_error" and "not now" in error["detail"]


def test_a_cancel_closes_a_provider_that_never_waits(client):
    _, turn = client.hold(LAB, json.dumps({"pieces": ["on"], "endless": True}))
    client.call("turn.cancel", turn_id=turn)
    assert client.wait(turn)["status"] == "canceled"
    assert logged(client, "the reply was closed")


def test_a_command_keeps_notes_and_config(house, client):
    assert house.cli("ext", "invoke", "kit", "note", "one").stdout.endswith("after none\n")
    printed = house.cli("ext", "invoke", "kit", "note", "two").stdout
    assert printed.lower().split() == ["note", "two", "one", "after", "one"]


def test_a_provider_lists_its_models(house, client):
    assert "kit:shelf:found" in house.cli("models").stdout


def test_a_question_that_nobody_answers_gives_nothing(client):
    assert use(client, "inquire")["content"] == "null"


def test_over_a_socket_it_refuses_an_unknown_method_and_ends_with_stdin(tmp_path, kit):
    program = shutil.copy(TESTS / f"sidecars/kitted.{kit.suffix}", tmp_path)
    kit.copy_into(tmp_path)
    ours, theirs = socket.socketpair()
    with subprocess.Popen([kit.command, program], stdin=theirs, stdout=theirs) as process, ours:
        theirs.close()
        for id in ({}, {"id": 1}):
            body = json.dumps({"jsonrpc": "2.0", "method": "from.the.future"} | id).encode()
            ours.sendall(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
        with ours.makefile("rb") as answers:
            length = int(answers.readline().split()[1])
            answer = json.loads(answers.read(2 + length))
            assert (answer["id"], answer["error"]["code"]) == (1, -32601)
            ours.shutdown(socket.SHUT_WR)
            assert (process.wait(), answers.read()) == (0, b"")


@pytest.mark.parametrize(
    ("definition", "says"),
    [("def f(call): ...", "use `async def`"), ("async def f(call): ...", "registered twice")],
)
def test_python_refuses_a_handler_that_blocks_or_repeats(definition, says):
    source = (
        "import turnhouse\ne = turnhouse.Extension()\n" + f"@e.tool('', {{}})\n{definition}\n" * 2
    )
    ran = subprocess.run([PYTHON, "-Bc", source], cwd=PYTHON_KIT.folder, capture_output=True)
    assert says in ran.stderr.decode()


def test_the_redact_example(house, example):
    key = "-----BEGIN EC PRIVATE KEY-----\nabc\n-----END EC PRIVATE KEY-----"
    (house.work / "keys").write_text(f"a sk-{'x' * 24} b AKIA{'Z' * 16} c {key} d {key[:34]}")
    (house.work / "plain").write_text("a task-list-with-a-very-long-name")
    reads = script([("read", {"path": "keys"}), ("read", {"path": "plain"})])
    keys, plain = example("redact").results(reads)
    assert "a [redacted] b [redacted] c [redacted] d [redacted]" in keys and "abc" not in keys
    assert "a task-list-with-a-very-long-name" in plain


def test_the_guard_example(house, example):
    (house.work / "kept").mkdir()
    commands = ["git push -f", "rm -f -r kept", "echo git push --force-with-lease"]
    calls = [("shell", {"command": command}) for command in commands]
    pushed, _, echoed = example("guard").results(script(calls))
    assert "a forced push loses commits" in pushed and "git push --force-with-lease" in echoed
    assert (house.work / "kept").exists(), "nobody was there to confirm"


def test_the_gather_example(house, example):
    (house.work / "a").write_text("first")
    (house.work / "b").write_text("second")
    client = example("gather")
    found = client.tool("gather_files", {"paths": ["a", "b"]})
    assert re.search("In order: a, b.*first.*second", json.dumps(found["content"]))
    missing = client.tool("gather_files", {"paths": ["a", "gone"]})
    assert missing["is_error"] and "gone" in missing["content"]


def test_the_echo_example(example):
    events = example("echo").watched("echo:parrot:words", "one two three")
    assert "".join(each["text"] for each in of_type(events, "text_delta")) == "one two three"
    assert (events[-1]["text"], events[-1]["usage"]["output_tokens"]) == ("one two three", 3)


def test_the_hosted_example(house, example, openai_mock):
    house.configure(openai_mock.config("api").replace('"openai"', '"hosted"'))
    openai_mock.say("Hello")
    result = example("hosted").once("hosted:api:default", "Hi", env={"LAB_KEY": "sk-1"})
    assert (result["text"], openai_mock.requests[0]["key"]) == ("Hello", "Bearer sk-1")
    assert [record["decided_by"] for record in house.audit("egress")] == ["endpoint"]


def test_the_client_example(house, kit):
    run = f"{kit.command} {kit.folder}/examples/client.{kit.suffix}"
    assert shell(house, f"{run} {SCRIPT} 'say hi there'") == "hi there\n"
    assert "nope" in shell(house, f"! {run} nope:a:b hi 2>&1")
    assert "usage" in shell(house, f"! {run} 2>&1")


def test_a_new_extension_runs_by_the_commands_that_it_prints(house, kit):
    printed = house.cli("ext", "new", "my-tools", "--lang", kit.name).stdout
    install, call = printed.splitlines()[1:]
    assert shell(house, f"{install} --yes\n{call}").endswith("Hello, Ada!\n")


@pytest.mark.timeout(600)
def test_a_new_rust_extension_builds_from_its_own_folder(house):
    build, install, call = house.json("ext", "new", "acme", "--lang", "rust")["next"]
    # Cargo needs the real home, where the workspace's build has left every crate.
    env = os.environ | {
        "CARGO_TARGET_DIR": str(TARGET.parent / "kit"),
        "CARGO_PROFILE_DEV_DEBUG": "0",
    }
    subprocess.run([*build.split(), "--debug", "--offline"], cwd=house.work, env=env, check=True)
    assert shell(house, f"{install} --yes\n{call}").endswith("Hello, Ada!\n")


@pytest.mark.parametrize(
    ("name", "says"),
    [("taken", "exists already"), ("../up", "letters, digits"), ("script", "bundled")],
)
def test_ext_new_refuses_a_name_and_changes_nothing(house, name, says):
    (house.work / "taken").mkdir()
    assert says in house.cli("ext", "new", name, "--lang", "python", code=2).stderr
    assert list(house.work.rglob("*")) == [house.work / "taken"]
    assert not (house.root / "up").exists()


def test_the_tutorial(house):
    page = (REPOSITORY / "docs/guide/writing-an-extension.md").read_text()
    (house.work / "extensions").symlink_to(REPOSITORY / "extensions")
    blocks = re.findall(r"```sh\n(.*?)```", page, re.DOTALL)
    assert len(blocks) == 4
    # The real package, made into a wheel again from the tests' own copy.
    package = distribution("PyJWT")
    (wheels := house.root / "wheels").mkdir()
    with ZipFile(wheels / f"pyjwt-{package.version}-py3-none-any.whl", "w") as wheel:
        for file in package.files:
            wheel.write(file.locate(), file)
    house.env |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(wheels)}
    write(house.root / "user", {".gitconfig": "[user]\nname = Test\nemail = test@example.com"})
    for block in blocks:
        assert shell(house, block).strip().endswith(re.findall("# prints: (.*)", block)[-1])
