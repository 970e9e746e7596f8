"""Every provider call is on record before it is made, and the record shows tampering."""

import hashlib
import json

import pytest

from harness import PROBE, SCRIPT, rounds


def assert_one_outcome_each(house):
    intents = [record["call_id"] for record in house.audit("provider_intent")]
    outcomes = [each for each in house.audit("provider_outcome") if each["outcome"] != "blocked"]
    assert intents
    assert sorted(intents) == sorted(record["call_id"] for record in outcomes)


def test_the_intent_comes_first_and_has_one_outcome(house, probe):
    client = house.connect()
    session, turn = client.hold(PROBE, rounds({"hold": True, "calls": [["x", {}]]}, {"say": "a"}))
    [intent] = house.audit("provider_intent")
    assert house.audit("provider_outcome") == []
    described = {
        "session_id": session,
        "turn_id": turn,
        "plugin_id": "acme",
        "provider_id": "lab",
        "model_id": "m1",
        "tools_exposed": True,
        "streamed": True,
    }
    assert intent.items() >= described.items()

    client.once(PROBE, rounds({"release": 1}))
    client.wait(turn)
    [outcome] = [each for each in house.audit("provider_outcome") if each["tools_requested"]]
    assert outcome.items() >= (described | {"call_id": intent["call_id"], "outcome": "ok"}).items()
    assert outcome["usage"]["input_tokens"] == 3
    assert outcome["first_event_ms"] <= outcome["duration_ms"]
    assert_one_outcome_each(house)


def test_the_log_is_a_hash_chain_across_rotation_and_writers(house):
    house.configure("[daemon]\naudit_rotate_bytes = 1500\n")
    client = house.connect()
    writers = [house.spawn("trust", "disable", f"script:p{n}") for n in range(8)]
    while any(writer.poll() is None for writer in writers):
        client.once(SCRIPT, "say hi")
    client.once(SCRIPT, "say hi")
    assert [writer.returncode for writer in writers] == [0] * 8
    assert len(house.json("trust", "list")["disabled"]) == 8

    rotated = sorted(house.home.glob("audit.0*.jsonl"))
    lines = b"".join(file.read_bytes() for file in [*rotated, house.home / "audit.jsonl"])
    prev = "0" * 64
    for seq, line in enumerate(lines.splitlines(), 1):
        assert (json.loads(line)["seq"], json.loads(line)["prev"]) == (seq, prev)
        prev = hashlib.sha256(line).hexdigest()
    assert house.json("audit", "verify")["records"] == seq
    assert house.events("audit", "list") == house.audit()
    assert house.events("audit", "tail", "-n", "9") == house.audit()[-9:]

    rotated[0].unlink()
    assert house.json("audit", "verify", code=1)["fault"]["seq"] == 1
    house.cli("audit", "verify", "--from", str(house.audit()[0]["seq"]))


def test_nothing_that_was_said_is_in_the_audit_log_or_the_logs(house, probe):
    secret = "swordfish"
    (house.work / secret).write_text(secret)
    client = house.connect()
    calls = [["read", {"path": secret}], ["acme_peek", {"error": secret}], [f"say {secret}", {}]]
    for last in ({"say": secret}, {"error": secret}, {"exit": secret}, {"content": secret}):
        client.once(PROBE, rounds({"calls": calls}, last), system=secret, env={"KEY": secret})
    client.exchange(json.dumps({"jsonrpc": "2.0", "id": 0, "method": secret, "params": [secret]}))
    house.cli("stop")

    assert secret in json.dumps(probe.received())
    for path in [house.home / "audit.jsonl", *(house.home / "logs").iterdir()]:
        assert path.stat().st_size > 0
        assert secret not in path.read_text()
    assert_one_outcome_each(house)


def test_an_outcome_that_could_not_be_written_is_written_later(house, probe):
    client = house.connect()
    _, turn = client.hold(PROBE, rounds({"hold": True}))
    log, kept = house.home / "audit.jsonl", house.root / "kept"
    log.rename(kept)
    log.mkdir()
    client.call("turn.cancel", turn_id=turn)
    client.wait(turn)
    log.rmdir()
    kept.rename(log)

    client.once(SCRIPT, "say hi")
    assert [record["outcome"] for record in house.audit("provider_outcome")] == ["canceled", "ok"]
    house.cli("audit", "verify")


@pytest.fixture
def log(house):
    """A stopped daemon's log of seven records."""
    for _ in range(3):
        house.cli("run", "-m", SCRIPT, "say hi")
    house.cli("stop")
    assert len(house.audit()) == 7
    return house.home / "audit.jsonl"


def edited(line):
    return line.replace(b'"script"', b'"other"')


TAMPERING = {
    "edited": (lambda lines: [*lines[:2], edited(lines[2]), *lines[3:]], 3),
    "last edited": (lambda lines: [*lines[:6], edited(lines[6])], 7),
    "removed": (lambda lines: lines[:2] + lines[3:], 3),
    "first removed": (lambda lines: lines[1:], 1),
    "tail cut": (lambda lines: lines[:5], 6),
    "last replaced": (lambda lines: [*lines[:6], b"x"], 7),
    "emptied": (lambda lines: [], 1),
    "reordered": (lambda lines: [*lines[:2], lines[3], lines[2], *lines[4:]], 3),
    "zeroed": (lambda lines: [*lines[:2], b"\0" * 99 + b"\n", *lines[3:]], 3),
}


@pytest.mark.parametrize("tampering", TAMPERING)
def test_verify_names_the_first_bad_record_even_after_more_are_written(house, log, tampering):
    tamper, seq = TAMPERING[tampering]
    log.write_bytes(b"".join(tamper(log.read_bytes().splitlines(keepends=True))))
    assert f"record {seq} " in house.cli("audit", "verify", code=1).stderr

    house.cli("trust", "disable", "openai")
    house.cli("run", "-m", SCRIPT, "say hi")
    assert house.json("audit", "verify", code=1)["fault"]["seq"] == seq


def test_a_trust_command_checkpoints_its_own_record(house):
    house.cli("trust", "disable", "script")
    (house.home / "audit.jsonl").write_text("")
    assert house.json("audit", "verify", code=1)["fault"]["kind"] == "cut_off"


@pytest.mark.parametrize("tear", [lambda text: text + b'{"seq":8,"time', lambda text: text[:-20]])
def test_a_torn_last_line_is_set_aside_and_said_so(house, log, tear):
    log.write_bytes(tear(log.read_bytes()))
    fragment = log.read_bytes().rpartition(b"\n")[2]
    assert "a torn line" in house.cli("audit", "verify").stdout

    house.cli("run", "-m", SCRIPT, "say hi")
    [aside] = house.home.glob("audit.*.torn")
    assert aside.read_bytes() == fragment
    assert f"was set aside in {aside.name}" in house.cli("audit", "verify").stdout
    assert [record["set_aside"] for record in house.audit("repair")] == [aside.name]
    assert_one_outcome_each(house)


def test_a_cut_at_any_byte_of_the_last_record_loses_no_other(house):
    house.cli("trust", "disable", "script")
    before = {
        path: path.read_bytes() for path in [*house.home.glob("*.*"), *house.home.glob("known/*")]
    }
    house.cli("trust", "enable", "script")
    log = house.home / "audit.jsonl"
    whole = log.read_bytes()
    for cut in range(len(before[log]) + 1, len(whole) - 1):
        # A command may or may not leave a -wal file, which would hold a later checkpoint.
        for path in house.home.glob("sessions.db*"):
            path.unlink()
        for path, content in (before | {log: whole[:cut]}).items():
            path.write_bytes(content)
        house.cli("trust", "disable", "openai")
        [aside] = house.home.glob("audit.*.torn")
        assert before[log] + aside.read_bytes() == whole[:cut]
        assert house.json("audit", "verify")["records"] == 3
        aside.unlink()


def test_a_last_line_that_lacks_only_its_newline_is_kept(house, log):
    log.write_bytes(log.read_bytes()[:-1])
    house.cli("trust", "disable", "script")
    assert house.json("audit", "verify").items() >= {"records": 8, "torn": []}.items()


def test_tail_follows_and_list_filters(house):
    house.cli("trust", "disable", "openai")
    tail = house.spawn("audit", "tail", "--follow")
    assert "trust disable openai" in tail.stdout.readline()
    session = house.connect().once(SCRIPT, "say hi")["session_id"]
    followed = [tail.stdout.readline().split()[2] for _ in range(3)]
    assert followed == ["spawn", "provider_intent", "provider_outcome"]
    assert [record["seq"] for record in house.events("audit", "list", "-s", session)] == [3, 4]


def test_the_api_lists_records_in_pages_across_rotated_files(house):
    house.configure("[daemon]\naudit_rotate_bytes = 50000")
    client = house.connect()
    calls = " && ".join(f'tool list {{"glob": "{number}"}}' for number in range(520))
    sessions = [client.once(SCRIPT, calls)["session_id"] for _ in range(2)]
    first = client.call("audit.list")
    rest = client.call("audit.list", after=first["next"])
    assert first["records"] + rest["records"] == house.audit()
    assert "next" not in rest
    own = [record for record in house.audit() if record.get("session_id") == sessions[1]]
    assert client.call("audit.list", session_id=sessions[1]) == {"records": own}
