"""`list`, `search`, `write`, `edit` and `delete`."""

import stat

import pytest

from harness import SCRIPT, script


@pytest.fixture
def tool(house):
    client = house.connect()
    return lambda name, **input: client.results(script((name, input)))[0]


@pytest.fixture
def tree(house):
    files = {
        ".gitignore": "target/\n",
        ".git/config": "needle",
        "a.rs": "one\r\nneedle é\r\n",
        "src/b.rs": "\ufeffneedle\n",
        "src/deep/c.py": "needle",
        "target/d.rs": "needle",
        "binary": "\0needle",
        ".env": "needle",
    }
    for name, text in files.items():
        (house.work / name).parent.mkdir(parents=True, exist_ok=True)
        (house.work / name).write_bytes(text.encode())
    (house.root / "outside.rs").write_text("needle")
    (house.work / "link.txt").symlink_to(house.root / "outside.rs")


def test_list(tree, tool):
    assert tool("list").split() == [".gitignore", "a.rs", "binary", "link.txt", "src/"]
    assert tool("list", path="src").split() == ["src/b.rs", "src/deep/"]
    assert tool("list", glob="*.rs").split() == ["a.rs", "src/b.rs"]
    assert (
        tool("list", path="src", glob="src/**/*.py")
        == tool("list", path="src", glob="deep/*")
        == "src/deep/c.py\n"
    )
    assert "outside the workspace" in tool("list", path="..")
    assert "glob is invalid" in tool("list", glob="{")


def test_search(tree, tool):
    assert (
        tool("search", pattern="needle")
        == "a.rs:2:needle é\nsrc/b.rs:1:needle\nsrc/deep/c.py:1:needle\n"
        "[Passed over: binary (it matches, and is binary).]"
    )
    assert tool("search", pattern="^one$") == "a.rs:1:one\n"
    assert tool("search", pattern="(?i)^NEEDLE", path="src/b.rs") == "src/b.rs:1:needle\n"
    assert tool("search", pattern="needle", glob="*.go").startswith("There are no matches")
    assert "pattern is invalid" in tool("search", pattern="(")


def test_an_ignore_file_above_the_repository_does_not_count(house, tree, tool):
    (house.root / ".gitignore").write_text("*\n")
    assert "a.rs" in tool("list")


def test_a_long_listing_stops_and_says_so(house):
    (house.work / "a").write_text("line\n" * 1000)
    [found] = house.connect().results(
        script(("search", {"pattern": "l"})), limits={"max_tool_output_bytes": 500}
    )
    assert len(found) <= 500
    assert found.endswith("[There is more. Narrow the path, the glob or the pattern.]")


def test_write_makes_folders_and_shows_a_diff_and_delete_undoes_it(house, tool):
    events = house.events(
        "run",
        "-m",
        SCRIPT,
        "--approval",
        "auto",
        script(("write", {"path": "d/é", "content": "a\n"})),
    )
    [finished] = [event for event in events if event["type"] == "tool_finished"]
    assert finished["display"] == {"path": "d/é", "diff": "--- d/é\n+++ d/é\n@@ -0,0 +1 @@\n+a\n"}
    assert (house.work / "d/é").read_text() == "a\n"
    (house.root / "ordinary").touch()
    assert (house.work / "d/é").stat().st_mode == (house.root / "ordinary").stat().st_mode
    assert "not empty" in tool("delete", path="d")
    assert [tool("delete", path=path) for path in ("d/é", "d")] == ["Deleted d/é.", "Deleted d."]
    assert "no such file" in tool("delete", path="d")
    assert "Deleted" not in tool("delete", path=".")
    assert list(house.work.iterdir()) == []


BOM = b"\xef\xbb\xbf"
EDITS = {
    "BOM and CRLF": (BOM + b"a\r\nb\r\nc\r\n", "a\nb", "x\ny\nz", BOM + b"x\r\ny\r\nz\r\nc\r\n"),
    "mixed endings": (b"a\nb\r\nc\nd\r\n", "b\n", "x\ny\n", b"a\nx\r\ny\r\nc\nd\r\n"),
    "no final newline": (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
    "Latin-1 elsewhere": (b"a\ncaf\xe9\n", "a\nc", "x\nc", b"x\ncaf\xe9\n"),
    "ends before a CRLF": (b"a\r\nb\r\n", "a", "x", b"x\r\nb\r\n"),
}


@pytest.mark.parametrize("case", EDITS)
def test_an_edit_leaves_every_other_byte_as_it_was(house, tool, case):
    before, old, new, after = EDITS[case]
    (house.work / "a").write_bytes(before)
    assert tool("edit", path="a", old=old, new=new) == "Edited a in 1 place."
    assert (house.work / "a").read_bytes() == after


def test_an_edit_must_be_unambiguous_unless_it_is_for_all(house, tool):
    (house.work / "a").write_bytes(b"k\r\nk\nk")
    assert "3 times" in tool("edit", path="a", old="k", new="x")
    assert "not in the file" in tool("edit", path="a", old="z", new="x")
    assert "input is invalid" in tool("edit", path="a", old="", new="x")
    assert tool("edit", path="a", old="k\n", new="x\ny\n", all=True) == "Edited a in 2 places."
    assert (house.work / "a").read_bytes() == b"x\r\ny\r\nx\ny\nk"


def test_a_write_goes_to_a_links_target_and_keeps_its_mode(house, tool):
    work = house.work
    (work / "dir").mkdir()
    (work / "run.sh").write_text("old")
    (work / "run.sh").chmod(0o755)
    for name, target in {"link": work / "run.sh", "dangling": "made", "dirlink": "dir"}.items():
        (work / name).symlink_to(target)
    tool("edit", path="link", old="old", new="new")
    tool("write", path="dangling", content="new")
    tool("write", path="dirlink/sub/new", content="new")
    assert [(work / name).read_text() for name in ("run.sh", "made", "dir/sub/new")] == ["new"] * 3
    assert all((work / name).is_symlink() for name in ("link", "dangling", "dirlink"))
    assert stat.S_IMODE((work / "run.sh").stat().st_mode) == 0o755
    tool("delete", path="link")
    assert ((work / "run.sh").exists(), (work / "link").is_symlink()) == (True, False)


def test_no_change_leaves_the_workspace(house, tool):
    sibling = house.root / "sibling"
    sibling.mkdir()
    (sibling / "a").write_text("kept")
    for name, target in {
        "file": sibling / "a",
        "dir": sibling,
        "dangling": sibling / "new",
    }.items():
        (house.work / name).symlink_to(target)
    (house.work / "loop").symlink_to("loop")
    for path in (
        "file",
        "dir/a",
        "dir/new",
        "dangling",
        "~/a",
        "../sibling/a",
        "new/../../sibling/a",
    ):
        assert "outside the workspace" in tool("write", path=path, content="x")
    assert "outside the workspace" in tool("delete", path="dir/a")
    assert "symbolic links" in tool("write", path="loop", content="x")
    assert [(path.name, path.read_text()) for path in sibling.iterdir()] == [("a", "kept")]


def test_parallel_edits_of_one_file_all_apply_in_a_round_and_across_sessions(house):
    (house.work / "a").write_text("".join(f"<{n}>\n" for n in range(100)))
    (house.work / "alias").symlink_to("a")
    client = house.connect()

    def edit(n):
        return "edit", {
            "path": ["a", "alias", str(house.work / "a")][n % 3],
            "old": f"<{n}>",
            "new": f"[{n}]",
        }

    prompts = [script([edit(n) for n in range(start, start + 10)]) for start in range(0, 100, 10)]
    turns = [client.start(client.session(SCRIPT, approval="auto"), prompt) for prompt in prompts]
    assert {client.wait(turn)["status"] for turn in turns} == {"completed"}
    assert (house.work / "a").read_text() == "".join(f"[{n}]\n" for n in range(100))


def test_secret_files_are_kept_from_every_file_tool_but_not_from_the_shell(house, tool):
    for name in (".env", "id_ed25519", ".env.example", "plain"):
        (house.work / name).write_text("secret")
    (house.work / "alias").symlink_to(".env")
    (house.work / "server.key").symlink_to("plain")
    for path in (".env", "id_ed25519", "alias", "server.key"):
        for name, more in [
            ("read", {}),
            ("write", {"content": ""}),
            ("edit", {"old": "s", "new": ""}),
        ]:
            assert "secret_files" in tool(name, path=path, **more)
    assert "secret_files" in tool("delete", path=".env")
    assert tool("read", path=".env.example") == tool("shell", command="cat .env") == "secret"


def test_the_list_of_secret_files_is_configurable(house):
    house.configure('[tools]\nsecret_files = ["vault/"]\n')
    (house.work / "vault").mkdir()
    for name in (".env", "vault/a"):
        (house.work / name).write_text("text")
    env, vault = house.connect().results(
        script([("read", {"path": ".env"}), ("read", {"path": "vault/a"})])
    )
    assert (env, "secret_files" in vault) == ("text", True)
