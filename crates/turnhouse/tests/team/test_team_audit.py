"""Each machine's audit log, as the team holds it."""

import hashlib
import shutil

import pytest

from harness import SCRIPT, eventually


def run(house, model=SCRIPT):
    house.cli("run", "-m", model, "say hi")


def shipped(crew, house):
    records = crew.admin.events("audit", "list", "--machine", house.name)
    assert {record.pop("machine") for record in records} == {house.name}
    return records


def problems(crew, code):
    return {
        it["name"]: it["problem"]
        for it in crew.admin.json("audit", "verify", "--team", code=code)["machines"]
    }


def test_list_summary_and_verify_work_across_the_team(crew):
    one, two = crew.add("one"), crew.add("two")
    run(one), run(two, "script:mock:other"), run(one)
    one.cli("stop"), two.cli("stop")
    assert shipped(crew, one) == one.audit()
    calls = two.events("audit", "list", "--team", "--event", "provider_intent")
    assert [it["machine"] for it in calls] == [one.name, two.name, one.name]
    summary = two.json("audit", "summary", "--team", "--by", "machine,model")
    rows = [(it["machine"], it["model"], it["calls"]) for it in summary["rows"]]
    assert (
        rows == [(one.name, SCRIPT, 2), (two.name, "script:mock:other", 1)]
        and summary["total"]["calls"] == 3
    )
    verified = two.json("audit", "verify", "--team")
    assert [(it["ok"], it["records"]) for it in verified["machines"]] == [
        (True, len(it.audit())) for it in (one, two)
    ]
    assert all(it["signed"] > 0 for it in verified["machines"])


def test_shipping_resumes_with_no_gap_or_duplicate(crew, cable):
    one = crew.add("one", "[daemon]\naudit_rotate_bytes = 2000", cable=cable)
    run(one)
    eventually(lambda: crew.machine(one)["records"] == len(one.audit()))
    cable.lose_answers()
    run(one)
    cable.cut()
    run(one), one.kill(), one.cli("trust", "disable", "openai")
    cable.mend()
    run(one), one.cli("stop")
    assert list(one.home.glob("audit.0*.jsonl")) and shipped(crew, one) == one.audit()
    assert problems(crew, 0) == {one.name: None}


def test_a_machine_that_has_gone_quiet_is_named(crew):
    one, two = crew.add("one"), crew.add("two")
    run(one), run(two), one.kill()
    crew.sql(
        f"UPDATE machines SET seen_at = seen_at - interval '31 seconds' WHERE name = '{one.name}'"
    )
    assert [crew.machine(it)["state"] for it in (one, two)] == ["quiet", "up"]
    for command in ("list", "summary", "verify"):
        said = two.cli("audit", command, "--team").stderr
        assert f"{one.name} has gone quiet" in said and two.name not in said
    crew.admin.cli("team", "retire", one.name)
    assert two.cli("audit", "verify", "--team").stderr == ""
    assert "has been retired" in one.cli("job", "list", code=1).stderr


def rechained(lines):
    """With a model's name changed, and every later hash made to fit."""
    out = []
    for before, line in zip([None, *lines], lines, strict=False):
        if before:
            line = line.replace(
                *(hashlib.sha256(it.encode()).hexdigest() for it in (before, out[-1]))
            )
        out.append(line.replace('"default"', '"harmless"'))
    return out


REWRITES = {
    "rechained": rechained,
    "cut": lambda lines: lines[:-2],
    "edited": lambda lines: [line.replace("intent", "intend") for line in lines],
}


@pytest.mark.parametrize("how", REWRITES)
def test_a_machine_that_has_rewritten_its_past_is_named_and_its_records_stay(crew, how):
    one, two = crew.add("one"), crew.add("two")
    run(one), run(two), one.cli("stop")
    before, log = one.audit(), one.home / "audit.jsonl"
    log.write_text("".join(f"{line}\n" for line in REWRITES[how](log.read_text().splitlines())))
    # Nothing on the machine itself remembers the old end.
    for file in [*one.home.glob("sessions.db*"), one.home / "audit.tree"]:
        file.unlink()
    run(one), one.cli("stop")
    found = problems(crew, 1)
    assert "has rewritten its past" in found[one.name] and found[two.name] is None
    assert f"{one.name} has rewritten its past" in two.cli("team", "status").stderr
    assert shipped(crew, one)[: len(before)] == before


def test_a_change_in_the_database_itself_is_found(crew):
    one = crew.add("one")
    run(one), one.cli("stop"), one.cli("start"), one.cli("stop")
    assert problems(crew, 0) == {one.name: None}
    crew.sql("CREATE TABLE saved AS TABLE records; CREATE TABLE notes AS TABLE checkpoints")
    restore = "TRUNCATE records, checkpoints; INSERT INTO records TABLE saved;"
    restore += "INSERT INTO checkpoints TABLE notes;"
    lines = rechained((one.home / "audit.jsonl").read_text().splitlines())
    rewrite = "".join(
        f"UPDATE records SET line = '\\x{line.encode().hex()}' WHERE seq = {seq};"
        for seq, line in enumerate(lines, 1)
    )
    # This reader's own copy is a witness, even with the checkpoints gone.
    crew.sql(f"{rewrite} DELETE FROM checkpoints")
    assert "not intact" in problems(crew, 1)[one.name]
    for change, why in [
        (rewrite, "is not what was signed"),
        ("DELETE FROM records WHERE seq = 2", "record 2 was removed"),
        ("DELETE FROM records WHERE seq > 2", "the log was cut"),
        ("DELETE FROM records WHERE seq > 2; DELETE FROM checkpoints", "the log was cut"),
        (
            "UPDATE checkpoints SET note = replace(note, E'\\n' || size, E'\\n1' || size)",
            "has not signed",
        ),
    ]:
        shutil.rmtree(crew.admin.home / "team")
        crew.sql(restore + change)
        assert why in problems(crew, 1)[one.name]
