"""Big or many requests take bounded memory and work, and a lack of either is named as such."""

import json
import os
import resource
from pathlib import Path

import pytest

from harness import PROBE, SCRIPT, RpcError, eventually, of_type, rounds, script

MIB = 1 << 20


def bytes_read(house):
    return int(Path(f"/proc/{house.pid()}/io").read_text().split()[1])


def test_turns_past_the_bound_are_accepted_and_wait(house, probe):
    house.configure("[daemon]\nmax_running_turns = 1\n")
    client = house.connect()
    _, running = client.hold(PROBE, rounds({"hold": True}))
    sessions = [client.session(SCRIPT, approval="auto") for _ in range(3)]
    # A child agent needs no place, or it would wait for its parent's.
    prompt = script(("agent", {"prompt": "say child"}), "results")
    canceled, *waiting = (client.start(session, prompt) for session in sessions)
    client.call("turn.cancel", turn_id=canceled)
    assert client.wait(canceled)["status"] == "canceled"
    assert len(house.audit("provider_intent")) == 1

    client.call("turn.cancel", turn_id=running)
    assert all("child" in client.wait(turn)["text"] for turn in waiting)


@pytest.mark.parametrize(
    ("field", "message"),
    [
        ("output_schema", "256 KiB"),
        ("env", "1000000 JSON values"),
        ("prompt", "1000000 JSON values"),
    ],
)
def test_dense_json_is_refused_before_it_is_parsed(house, field, message):
    client = house.connect()
    params = {
        "session_id": client.session(SCRIPT),
        "prompt": "hi",
        field: {"enum": [[]] * 2_000_000},
    }
    request = {"jsonrpc": "2.0", "id": 0, "method": "turn.start", "params": params}
    before = house.memory("VmHWM")
    error = client.exchange(json.dumps(request, separators=(",", ":")))["error"]
    assert message in error["message"]
    assert house.memory("VmHWM") - before < 32 * MIB


def test_memory_is_given_back_after_large_prompts(house):
    client = house.connect()
    client.once(SCRIPT, "say warm")
    before = house.memory("RssAnon")
    for _ in range(2):
        assert client.once(SCRIPT, "say hi ;; " + "x" * (6 * MIB))["text"] == "hi"
    assert house.memory("VmHWM") - before > 20 * MIB
    eventually(lambda: house.memory("RssAnon") - before < 16 * MIB)


def test_editing_one_line_of_a_large_file_takes_a_few_times_its_size(house):
    (house.work / "big").write_text("".join(f"{number}\n" for number in range(1_000_000)))
    client = house.connect()
    client.once(SCRIPT, "say warm")
    before = house.memory("VmHWM")
    edit = ("edit", {"path": "big", "old": "\n500000\n", "new": "\nhalf\n"})
    events = client.watched(SCRIPT, script(("read", {"path": "big"}), edit), approval="auto")
    diff = of_type(events, "tool_finished")[-1]["display"]["diff"]
    assert "@@ -499998,7 +499998,7 @@\n 499997\n 499998\n 499999\n-500000\n+half\n" in diff
    assert house.memory("VmHWM") - before < 48 * MIB


def test_an_extension_that_has_changed_is_hashed_once(house, probe):
    added = probe.folder / "weights"
    added.write_bytes(bytes(8 * MIB))
    client = house.connect()
    assert client.once(PROBE, "hi")["error"]["code"] == "untrusted"
    before = bytes_read(house)
    for _ in range(3):
        assert client.once(PROBE, "hi")["error"]["code"] == "untrusted"
        assert client.once(SCRIPT, script(("list", {}), "say hi"))["text"] == "hi"
    assert bytes_read(house) - before < 8 * MIB
    added.unlink()
    assert client.once(PROBE, rounds({"say": "as granted"}))["text"] == "as granted"


def test_a_page_of_the_audit_log_is_read_without_those_before_it(house):
    client = house.connect()
    client.once(SCRIPT, script([("list", {"glob": str(number)}) for number in range(1000)]))
    records = house.audit()
    for after in (1, len(records) // 2, len(records) - 1, len(records)):
        assert client.call("audit.list", after=after)["records"] == records[after:][:1000]
    before = bytes_read(house)
    client.call("audit.list", after=len(records) - 1)
    assert bytes_read(house) - before < (house.home / "audit.jsonl").stat().st_size / 2


def test_turns_in_one_folder_share_its_descriptor(house, probe):
    client = house.connect()
    client.hold(PROBE, rounds({"hold": True}))
    descriptors = Path(f"/proc/{house.pid()}/fd")
    before = len(list(descriptors.iterdir()))
    for _ in range(40):
        client.hold(PROBE, rounds({"hold": True}))
    assert len(list(descriptors.iterdir())) - before < 20


@pytest.mark.parametrize("needed_for", ["folder", "trust.json"])
def test_running_out_of_descriptors_is_not_blamed_on_a_file(house, probe, needed_for):
    client = house.connect()
    if needed_for != "folder":
        client.hold(PROBE, rounds({"hold": True}))
    session = client.once(SCRIPT, "say warm")["session_id"]
    client.subscribe(session)
    pid = house.pid()
    house.cli("trust", "disable", "openai")
    limit = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, limit[1]))
    message = client.run(session, "say hi")["error"]["message"]
    resource.prlimit(pid, resource.RLIMIT_NOFILE, limit)
    assert needed_for in message
    assert "ulimit -n" in message
    assert "trust reset" not in message
    assert client.run(session, "say back")["text"] == "back"


def test_a_folder_whose_path_is_not_utf8_is_refused_for_that(house):
    folder = house.root / os.fsdecode(b"caf\xe9")
    folder.mkdir()
    assert (
        "current folder" in house.cli("run", "-m", SCRIPT, "say hi", cwd=folder, code=None).stderr
    )
    (house.root / "link").symlink_to(folder)
    with pytest.raises(RpcError, match="not UTF-8; rename"):
        house.connect().session(SCRIPT, cwd=str(house.root / "link"))


def test_a_file_whose_real_path_is_not_utf8_can_be_approved_and_written(house):
    folder = house.work / os.fsdecode(b"caf\xe9")
    folder.mkdir()
    (house.work / "link").symlink_to(folder.name)
    client = house.connect()
    session = client.session(SCRIPT)
    client.subscribe(session, approver=True)
    turn = client.start(session, script(("write", {"path": "link/a", "content": "hi"}), "say done"))
    request = client.until("approval_requested")[-1]
    assert request["path"].endswith("caf\ufffd/a")
    client.call("approval.answer", approval_id=request["approval_id"], decision="allow")
    assert client.wait(turn)["text"] == "done"
    assert (folder / "a").read_text() == "hi"
