"""Signed checkpoints, and copies of the log that are kept elsewhere."""

import json
import shutil
from base64 import b64decode
from hashlib import sha256

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from harness import SCRIPT


def turns(house, count):
    client = house.connect()
    for _ in range(count):
        client.once(SCRIPT, "say hi")
    house.cli("stop")


def files(house):
    return sorted(house.home.glob("audit*.jsonl"))


def lines(house):
    return b"".join(file.read_bytes() for file in files(house)).splitlines()


def root(leaves):
    """As RFC 6962 defines it."""
    if len(leaves) < 2:
        return sha256(b"".join(b"\0" + leaf for leaf in leaves)).digest()
    half = 1 << (len(leaves) - 1).bit_length() - 1
    return sha256(b"\1" + root(leaves[:half]) + root(leaves[half:])).digest()


@pytest.fixture
def kept(house):
    """A checkpoint of seven records, in a log that has grown since."""
    house.configure("[daemon]\naudit_rotate_bytes = 1500\n")
    turns(house, 3)
    (house.work / "kept").write_text(house.cli("audit", "checkpoint").stdout)
    turns(house, 2)
    return house.work / "kept"


def fault(house, *args):
    found = house.json("audit", "verify", *args, code=1)["fault"]
    return found["kind"], found["seq"]


def test_a_checkpoint_verifies_with_other_code_at_every_size(house):
    for size in range(10):
        made = house.json("audit", "checkpoint")
        body, signed = made["checkpoint"].split("\n\n")
        name, key_id, key = made["verifier_key"].split("+", 2)
        origin, count, hash = body.split("\n")
        assert (origin, int(count), b64decode(hash)) == (name, size, root(lines(house)))
        assert signed.startswith(f"— {name} ")
        signature, key = b64decode(signed.split()[2]), b64decode(key)
        assert signature[:4].hex() == key_id == sha256(f"{name}\n".encode() + key).hexdigest()[:8]
        Ed25519PublicKey.from_public_bytes(key[1:]).verify(signature[4:], f"{body}\n".encode())
        house.cli("trust", "disable", f"script:p{size}")
    assert (house.home / "audit.key").stat().st_mode & 0o077 == 0


def test_a_log_and_store_that_were_rewritten_whole_are_found_out(house, kept):
    assert "the first 7 are as" in house.cli("audit", "verify", "--checkpoint", kept).stdout
    for file in [*files(house), *house.home.glob("sessions.db*")]:
        file.unlink()
    turns(house, 5)
    assert house.json("audit", "verify")["ok"]
    assert fault(house, "--checkpoint", kept) == ("rewritten", 7)
    assert "not signed" in house.cli("audit", "checkpoint", code=1).stderr


def test_a_log_that_was_put_back_to_an_earlier_day_is_not_signed(house, kept):
    earlier = shutil.copytree(house.home, house.root / "earlier")
    turns(house, 1)
    house.cli("audit", "checkpoint")
    shutil.copy(house.home / "audit.tree", earlier)
    house.move_home(earlier)
    assert "was cut" in house.cli("audit", "checkpoint", code=1).stderr


def test_a_shipped_copy_is_checked_with_no_home(house, kept):
    copy = house.cli("audit", "tail", "--after", "0", "--json").stdout.splitlines(keepends=True)
    house.move_home(house.root / "elsewhere")
    for name, part in {"early": copy[:5], "late": copy[5:]}.items():
        (house.work / name).write_text("".join(part))
    whole = house.json("audit", "verify", "--file", "late", "early", "--checkpoint", kept)
    assert (whole["records"], whole["signed"]["size"]) == (len(copy), 7)
    assert house.json("audit", "verify", "--file", "early")["ok"]
    assert fault(house, "--file", "early", "--checkpoint", kept) == ("cut_off", 6)
    assert fault(house, "--file", "late", "--checkpoint", kept) == ("out_of_place", 1)
    assert "cannot read gone" in house.cli("audit", "verify", "--file", "gone", code=1).stderr
    assert not house.home.exists()


def test_a_checkpoint_is_read_as_people_save_it_and_refused_if_changed(house, kept):
    note, verify = kept.read_text(), ["audit", "verify", "--checkpoint", kept]
    witnessed = note + "— witness.example AAAAAAAA\n"
    for text in (note.replace("\n", "\r\n"), witnessed, json.dumps({"checkpoint": note})):
        kept.write_text(text, encoding="utf-16")
        house.cli(*verify)
    for text, why in [(note.replace("\n7\n", "\n5\n"), "signature"), ("", "is not what")]:
        kept.write_text(text)
        assert why in house.cli(*verify, code=1).stderr


def test_signing_goes_on_after_signed_files_are_archived(house, kept):
    house.cli("audit", "checkpoint")
    archive = [shutil.move(file, house.work) for file in files(house)[:-1]]
    turns(house, 1)
    kept.write_text(house.cli("audit", "checkpoint").stdout)
    report = house.json("audit", "verify", "--file", *archive, *files(house), "--checkpoint", kept)
    assert archive and report["signed"]["size"] == report["records"]


def test_tail_resumes_from_a_record(house, kept):
    records = house.audit()
    assert house.events("audit", "tail", "--after", "4") == records[4:]
    assert house.events("audit", "tail", "--from", "4") == records[3:]
    assert "has lost record 99" in house.cli("audit", "tail", "--after", "99", code=1).stderr
    tail = house.spawn("audit", "tail", "--after", str(len(records) - 1), "--follow", "--json")
    assert json.loads(tail.stdout.readline()) == records[-1]
    house.cli("trust", "disable", "openai")
    assert json.loads(tail.stdout.readline())["seq"] == len(records) + 1
    files(house)[0].unlink()
    assert "records 1 to" in house.cli("audit", "tail", "--after", "0").stderr
