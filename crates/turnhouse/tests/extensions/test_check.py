"""`ext check`, on the kits' examples and on sidecars with known faults."""

import json
import re
import shutil
import signal
import socket
from pathlib import Path

import pytest

from harness import PYTHON, eventually, is_alive
from harness.house import REPOSITORY

HOOKED = {
    "permissions": ["providers.register", "tools.register", "tools.intercept"],
    "hooks": [{"hook": "after_tool_call"}],
}


def check(house, folder, *flags):
    """The report, and its findings as `check: problem; fix`, the failures apart."""
    ran = house.cli("ext", "check", folder, "--json", *flags, code=None)
    report = json.loads(ran.stdout)
    found = {True: "", False: ""}
    for each in report["checks"]:
        for finding in each["findings"]:
            found[finding["is_failure"]] += (
                f"{each['name']}: {finding['problem']}; {finding['fix']}\n"
            )
    assert (ran.returncode, report["ok"]) == ((1, False) if found[True] else (0, True))
    assert not house.home.exists()
    return report | {"failures": found[True], "warnings": found[False]}


def flawed(house, config, /, *flags, **manifest):
    house.write_extension(house.work / "acme", "flawed.py", **HOOKED | manifest)
    settings = [f"--config={key}={json.dumps(value)}" for key, value in config.items()]
    return check(house, "acme", *settings, *flags)


def passed(report):
    return {each["name"] for each in report["checks"] if each["status"] == "ok"}


EXAMPLES = [("hello", "tools"), ("gather", "tools"), ("guard", "hooks"), ("redact", "hooks")]


# The example in TypeScript is checked in test_kits.py, which has compiled it.
@pytest.mark.parametrize(
    ("kit", "name", "has"),
    [(kit, *example) for kit in ("python", "node") for example in EXAMPLES]
    + [("python", "echo", "providers")],
)
def test_the_kits_examples_pass(house, kit, name, has):
    source = REPOSITORY / "extensions/kits" / kit
    folder = shutil.copytree(source / "examples" / name, house.work / name)
    for file in source.glob("turnhouse.*"):
        shutil.copy(file, folder)
    # Not a version manager's shim, which is slow.
    house.env["PATH"] = f"{Path(PYTHON).parent}:{house.env['PATH']}"
    report = check(house, folder)
    assert (report["failures"], report["warnings"]) == ("", "")
    assert passed(report) >= {"handshake", "unknown_method", has, "cancel", "shutdown", "framing"}


def test_version_1_passes_with_no_cancel(house):
    house.write_extension(house.work / "old", "classic.py", protocol_version=1)
    report = check(house, "old")
    assert (report["failures"], report["warnings"]) == ("", "")
    assert passed(report) >= {"providers", "tools", "shutdown"} and "cancel" not in passed(report)


FAULTS = {
    "byte_by_byte": "^$",
    "exits_early": "start: .* ended, with exit status: 7",
    "silent": "handshake: .* did not answer within",
    "slow_to_start": "handshake: .* did not answer within",
    "wrong_version": "handshake: it speaks protocol version 9, but its manifest says 2",
    "crash_loop": "ended, with exit status: 7",
    "stops_reading": "cancel: .*keep reading stdin",
    "noisy": "framing: stray text .* Welcome!",
    "oversized_frame": "framing: .* more than 32 MiB",
    "not_json": "framing: .* not JSON",
    "dies_in_mid_stream": "providers: during provider.stream .* exit status: 7",
    "dies_in_a_tool_call": "tools: during the call work .* exit status: 7",
    "ignores_cancel": "cancel: it did not answer a canceled provider.stream",
    "ignores_sigterm": "shutdown: it still ran",
    "floods_stdout": "framing: .* flooded its stdout",
    "floods_stdout_without_a_newline": "framing: .* flooded its stdout",
    "floods_stderr": "framing: .* flooded its stderr",
    "floods_requests": "framing: .* flooded the host with requests",
    "floods_requests_and_reads_nothing": "framing: .* flooded the host",
}
# These are found by waiting.
TIMEOUTS_MS = {"silent": 100, "slow_to_start": 100, "stops_reading": 1500, "ignores_cancel": 1500}


@pytest.mark.parametrize("mode", FAULTS)
def test_each_fault_is_named(house, mode):
    house.write_extension(house.work / "faulty", "faulty.py", args=["faulty.py", mode])
    report = check(house, "faulty", f"--timeout-ms={TIMEOUTS_MS.get(mode, 10_000)}")
    assert re.search(FAULTS[mode], report["failures"])


# Faults that do not hide each other share a run.
@pytest.mark.parametrize(
    "faults",
    [
        [
            (
                "tool",
                {"input_schema": {"type": "objekt"}},
                "schemas: .* of work is not a JSON Schema",
            ),
            ("unknown", {"result": {}}, "unknown_method: .* with a result"),
            (
                "provider.complete",
                {"content": "hi"},
                "providers: .* acme:p:m .* content: invalid type",
            ),
            (
                "hook.handle",
                {"action": "replace", "output": ""},
                "hooks: .* tools.transform_output",
            ),
            ("exit", 3, "shutdown: .* exit status: 3"),
        ],
        [
            ("unknown", {"error": {"code": 1}}, "unknown_method: .* the error 1; .* -32601"),
            ("provider.models", [1], "providers: the answer to provider.models .* wrong shape"),
            ("tool.call", {"text": "hi"}, "tools: .* missing field `content`"),
            ("progress", True, "framing: it sent a tool.progress that names no request"),
        ],
        [
            (
                "tool",
                {"input_schema": {"type": "string"}, "resource": "a"},
                "(?s)an object.*pointer",
            ),
            ("provider.complete", {"content": [{"type": "text"}]}, "providers: .* malformed block"),
            ("lacks", "hook.handle", "hooks: .* handle hook.handle"),
        ],
        [("tool", {"description": ""}, "handshake: .* needs a description")],
        [("framing", "characters", "framing: .* counting bytes and not characters")],
    ],
)
def test_a_wrong_answer_is_named_with_its_fix(house, faults):
    failures = flawed(house, {key: value for key, value, _ in faults})["failures"]
    for _, _, says in faults:
        assert re.search(says, failures)


def test_lines_in_place_of_frames_are_named(house):
    failures = flawed(house, {"framing": "lines"}, "--timeout-ms", "1500")["failures"]
    assert re.search("framing: stray text .* send each message as `Content-Length", failures)


@pytest.mark.parametrize(
    ("manifest", "says"),
    [
        ({"permissions": ["tools.regster"]}, "manifest: .* the nearest is `tools.register`"),
        ({"command": "./absent"}, "start: it needs the program `./absent`"),
        ({"config": [{"key": "k", "required": True}]}, "start: .* --config k=VALUE"),
        ({"permissions": ["tools.register"], "hooks": []}, 'permissions: .* "providers.register"'),
    ],
)
def test_a_wrong_manifest_is_named_with_its_fix(house, manifest, says):
    assert re.search(says, flawed(house, {}, **manifest)["failures"])


def test_what_does_no_harm_is_only_a_warning(house):
    schema = {"properties": {"a": {"pattern": "^1$"}}, "required": ["a", "b"]}
    permissions = [*HOOKED["permissions"], "session.lifecycle"]
    report = flawed(house, {"tool": {"input_schema": schema}}, permissions=permissions, sandbx={})
    assert report["failures"] == ""
    for says in [
        "nearest is `sandbox`",
        "session.lifecycle, and has no",
        "`b`",
        "work was not called",
    ]:
        assert says in report["warnings"]


def test_a_tool_is_called_with_what_its_schema_asks_for(house):
    properties = {
        "n": {"type": "integer", "minimum": 3},
        "l": {"$ref": "#/$defs/l"},
        "optional": {},
    }
    definitions = {"l": {"type": "array", "items": {"enum": ["a", "b"]}}}
    schema = {"properties": properties, "required": ["n", "l"], "$defs": definitions}
    assert 'input {"n": 3, "l": ["a"]}' in flawed(house, {"tool": {"input_schema": schema}})["log"]


def test_it_gets_no_more_than_the_base_sandbox_and_leaves_nothing(house):
    file, temporary = house.root / "diary", house.root / "tmp"
    file.write_text("mine")
    temporary.mkdir()
    house.env |= {"TMPDIR": str(temporary), "ACME_TOKEN": "hunter2"}
    with socket.create_server(("127.0.0.1", 0)) as server:
        report = flawed(
            house,
            {"reach": [str(file), server.getsockname()[1]]},
            sandbox={"write": [str(file)], "network": True},
            config=[{"key": "token", "secret_env": "ACME_TOKEN"}],
        )
    assert "denied denied denied None" in report["log"] and file.read_text() == "mine"
    assert report["withheld"] == ["paths", "the network", "secrets"]
    assert list(temporary.iterdir()) == []
    assert len(list((house.work / "acme").iterdir())) == 3


def test_ctrl_c_ends_it_and_leaves_nothing(house):
    house.write_extension(house.work / "faulty", "faulty.py", args=["faulty.py", "silent"])
    process = house.spawn("ext", "check", "faulty", env={"TMPDIR": str(house.root)})
    starts = "turnhouse-check-*/data/faulty/starts.jsonl"
    start = eventually(lambda: "".join(file.read_text() for file in house.root.glob(starts)))
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130
    assert eventually(lambda: not is_alive(json.loads(start)["pid"]))
    assert list(house.root.glob("turnhouse-check-*")) == []


def test_the_report_in_words_keeps_a_sidecars_escapes_inert(house):
    program = r"import sys; print('\x1b[2Jout'); sys.exit('\x1b[2Jlast words')"
    house.write_extension(house.work / "acme", command=PYTHON, args=["-c", program])
    printed = house.cli("ext", "check", "acme", code=1).stdout
    assert re.search(r"ok +manifest\nfailed +start\n.*status: 1\n +fix: .*\nskipped", printed)
    assert r"\u{1b}[2Jlast words" in printed and r"\u{1b}[2Jout" in printed
    assert "not a folder" in house.cli("ext", "check", "absent", code=2).stderr


@pytest.mark.parametrize("kit", ["python", "node"])
def test_a_hook_that_the_manifest_leaves_out_is_named(house, kit):
    folder = shutil.copytree(
        REPOSITORY / "extensions/kits" / kit / "examples/guard", house.work / "g"
    )
    for file in (REPOSITORY / "extensions/kits" / kit).glob("turnhouse.*"):
        shutil.copy(file, folder)
    manifest = json.loads((folder / "extension.json").read_text())
    manifest |= {"hooks": [], "permissions": ["tools.register"]}
    (folder / "extension.json").write_text(json.dumps(manifest))
    assert "before_tool_call hook never runs" in house.cli("ext", "check", folder, code=1).stdout
