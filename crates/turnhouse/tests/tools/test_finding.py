"""What the file tools do about spellings, near misses, and all that they pass over."""

import os

import pytest

from harness import BINARY, SCRIPT, script
from harness.sandbox import UNPRIVILEGED


def fill(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def results(house, *calls):
    return house.connect().results(script(list(calls)))


def test_a_glob_finds_its_files_however_it_is_spelled(house):
    fill(
        house.work,
        dict.fromkeys(["src/a.ts", "src/[id]/b.ts", "src/i/c.ts", "#d", "x/src/e.ts"], ""),
    )
    expected = {
        "./src/*.ts": "src/a.ts\n",
        "/src/*.ts": "src/a.ts\n",
        f"{house.work}/src/./*.ts": "src/a.ts\n",
        "src/[id]/*.ts": "src/[id]/b.ts\nsrc/i/c.ts\n",
        "#d": "#d\n",
        "!*.ts": "#d\n",
    }
    globs = [*expected, "src/", "../*", "/etc/*"]
    *found, folder, up, out = results(house, *(("list", {"glob": glob}) for glob in globs))
    assert found == list(expected.values())
    assert "nearly matches src/" in folder
    assert up == out and "leads out of the folder" in up


def test_what_a_search_passes_over_is_named(house):
    fill(house.work, {"long": b"x" * (17 << 20) + b"\nneedle\n", "bin": b"\0\nneedle\n"})
    fill(house.work, {"shut/a": "needle", "locked": "needle", ".env": "needle"})
    fill(house.root, {"beyond/a": "needle"})
    (house.work / "link").symlink_to("../beyond")
    for name in ["shut", "locked"]:
        (house.work / name).chmod(0)
    house.prefix = [*UNPRIVILEGED, BINARY]
    [found] = results(house, ("search", {"pattern": "needle"}))
    (house.work / "shut").chmod(0o700)
    for part in ["long (all from", "bin (it matches", "shut (it cannot", "locked (it cannot"]:
        assert part in found
    assert "Links are not followed: link" in found and "1 that may hold secrets" in found


def test_a_long_line_is_shown_around_its_match_and_context_is_an_option(house):
    fill(
        house.work, {"a": "é" * 420 + "needle" + "z" * 900 + "\n", "b": "1\n2\nx\n4\n5\n6\n7\nx\n"}
    )
    cut, around, numbered, bare = results(
        house,
        ("search", {"pattern": "needle"}),
        ("search", {"pattern": "x", "context": 1}),
        ("read", {"path": "b", "offset": 7, "line_numbers": True}),
        ("read", {"path": "b", "offset": 7}),
    )
    assert cut.startswith("a:1:…é") and "éneedlez" in cut and cut.endswith("z…\n")
    assert around == "b-2-2\nb:3:x\nb-4-4\n--\nb-7-7\nb:8:x\n"
    assert (numbered, bare) == ("7\t7\n8\tx\n", "7\nx\n")


def test_a_near_miss_is_named_in_a_text_a_pattern_and_a_path(house):
    fill(house.work, {"a": "one\nit\u2019s 5\u00a0kg\n", "Shot 9\u202fAM.txt": "", ".env": ""})
    edited, searched, read, secret = results(
        house,
        ("edit", {"path": "a", "old": "it's 5 kg", "new": ""}),
        ("search", {"pattern": "5 kg"}),
        ("read", {"path": "shot 9 AM.txt"}),
        ("read", {"path": ".ENV"}),
    )
    assert edited.endswith("at line 2. It has U+00A0, U+2019.\nit\u2019s 5\u00a0kg")
    assert "a:2:it\u2019s 5\u00a0kg" in searched
    assert "There is Shot 9\u202fAM.txt" in read and "U+202F" in read
    assert ".env" not in secret


@pytest.mark.parametrize("blank", [None, ""])
def test_a_placeholder_for_an_optional_input_is_no_input(house, blank):
    fill(house.work, {"a": "x\n"})
    calls = [
        ("read", {"path": "a", "offset": blank, "limit": blank, "line_numbers": blank}),
        ("search", {"pattern": "x", "path": blank, "glob": blank}),
        ("shell", {"command": "echo y", "timeout_ms": blank, "background": blank}),
        ("edit", {"path": "a", "old": "x", "new": "", "all": blank}),
    ]
    assert results(house, *calls) == ["x\n", "a:1:x\n", "y\n", "Edited a in 1 place."]


def test_a_file_keeps_its_traits_or_the_user_is_told(house):
    fill(house.work, {"a": "x", "b": "x"})
    os.setxattr(house.work / "a", "user.note", b"kept")
    groups = [os.getegid(), *os.getgroups()]
    owner = (1234, 5678) if os.geteuid() == 0 else (os.geteuid(), groups[-1])
    os.chown(house.work / "a", *owner)
    os.link(house.work / "b", house.work / "c")
    edits = [("edit", {"path": name, "old": "x", "new": "y"}) for name in "ab"]
    events = house.connect().watched(SCRIPT, script(edits), approval="auto")
    after = (house.work / "a").stat()
    assert (after.st_uid, after.st_gid, os.getxattr(house.work / "a", "user.note")) == (
        *owner,
        b"kept",
    )
    [notice] = [event["message"] for event in events if event["type"] == "notice"]
    assert notice.startswith("b has lost its other hard links")
