"""Listing a turn's changes, and rewinding them. Most tests run here and on a node."""

import os
import random
import shlex
import sqlite3
import stat
import subprocess
import time

import pytest

from harness import BINARY, SCRIPT, House, RpcError, eventually, is_alive, script
from harness.node_house import NodeHouse
from harness.sandbox import UNPRIVILEGED, git

on_a_node_too = pytest.mark.parametrize(
    "house", [House, NodeHouse], ids=["here", "node"], indirect=True
)


def shell(command, **more):
    return "shell", {"command": command} | more


def write(path, content):
    return "write", {"path": path, "content": content}


def snapshot(root):
    """Each path's mode, with its bytes or its link's target."""
    found = {}
    for folder, folders, files in os.walk(root):
        for path in (os.path.join(folder, name) for name in folders + files):
            mode = os.lstat(path).st_mode
            content = os.readlink(path) if stat.S_ISLNK(mode) else None
            if stat.S_ISREG(mode):
                with open(path, "rb") as file:
                    content = file.read()
            found[os.path.relpath(path, root)] = (oct(mode), content)
    return found


class Session:
    def __init__(self, house, **params):
        self.house, self.client = house, house.connect()
        self.id = self.client.session(SCRIPT, approval="auto", **params)

    def run(self, *steps):
        return self.client.run(self.id, script(*steps))

    def diff(self, **params):
        return self.client.call("session.diff", session_id=self.id, **params)

    def rewind(self, **params):
        return self.client.call("session.rewind", session_id=self.id, **params)

    def kept(self, **params):
        return {file["path"]: file["reason"] for file in self.rewind(**params)["kept"]}

    def recalls(self, word):
        """Asks in a fork, so that the session itself has no further turn."""
        fork = self.client.call("session.fork", session_id=self.id)["session_id"]
        return self.client.run(fork, f"find {word}")["text"] == "yes"


def fill(folder, **files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)


PATHS = ["a", "b", "c d", "-é", "s", "s/a", "s/b", "s/t", "s/t/a", "u", "u/a"]
COMMANDS = [
    "echo {text} > {p}",
    "echo {text} >> {p}",
    "printf '\\0\\377{text}' > {p}",
    ": > {p}",
    "rm -rf {p}",
    "mv -T {p} {q}",
    "cp -aT {p} {q}",
    "mkdir -p {p}",
    "rm -rf {p}; mkdir -p {p}/a",
    "ln -sfnT {name} {p}",
    "ln -fT {p} {q}",
    "chmod {mode} {p}",
    # Neither its size nor its time shows this one.
    "cp -p {p} $TMPDIR/t && echo {text} | dd of={p} conv=notrunc && touch -r $TMPDIR/t {p}",
]


def any_call(chance):
    p, q = chance.sample(PATHS, 2)
    text = f"{chance.getrandbits(32):08x}"
    fields = {"p": shlex.quote(f"./{p}"), "q": shlex.quote(f"./{q}"), "text": text}
    fields |= {"name": chance.choice("abs"), "mode": chance.choice(["700", "755", "555", "750"])}
    edit = {"path": p, "old": chance.choice("0123456789"), "new": text, "all": True}
    calls = [write(p, text), ("edit", edit), ("delete", {"path": p})]
    return chance.choice(calls + [shell(command.format(**fields)) for command in COMMANDS])


def edit_as_the_user(chance, root):
    path = root / chance.choice(PATHS)
    if not path.is_dir() and path.parent.is_dir() and os.access(path.parent, os.W_OK):
        command = ["sh", "-c", 'echo "$1" >> "$2"', "sh", f"mine {chance.random()}", path]
        subprocess.run(command, stderr=subprocess.DEVNULL)


@on_a_node_too
@pytest.mark.parametrize("user", [[], UNPRIVILEGED], ids=["as_is", "not_root"])
def test_a_rewind_gives_back_bytes_modes_and_links_and_loses_no_edit_of_the_users(house, user):
    house.prefix = [*user, BINARY]
    fill(house.work, **{"a": "0123", "s/a": "4567", "s/t/a": "89"})
    for seed in range(int(os.environ.get("UNDO_SEEDS", 5))):
        chance, session = random.Random(f"{seed}{type(house)}{user}"), Session(house)
        turns, edits = [], []
        for _ in range(4):
            before = snapshot(house.work)
            result = session.run([any_call(chance) for _ in range(chance.randint(1, 5))])
            turns.append((result["turn_id"], before))
            theirs = snapshot(house.work)
            if chance.random() < 0.5:
                edit_as_the_user(chance, house.work)
            edits.append({p: it for p, it in snapshot(house.work).items() if it != theirs.get(p)})

        first, last = chance.randrange(4), snapshot(house.work)
        mine = {path: state for edit in edits[first:] for path, state in edit.items()}
        turn_id, expected = turns[first]
        kept = {path.rstrip("/") for path in session.kept(turn_id=turn_id)}
        now = snapshot(house.work)
        assert {path: now.get(path) for path in mine} == mine, seed
        for path in now.keys() | expected.keys():
            if now.get(path) != expected.get(path) and path not in mine:
                # It holds a file of the user's, or one of those stands in its way.
                related = [
                    it
                    for it in mine
                    if f"{it}/".startswith(f"{path}/") or path.startswith(f"{it}/")
                ]
                assert related and path in kept, (seed, path)
        session.rewind(redo=True)
        assert snapshot(house.work) == last, seed
    subprocess.run(["chmod", "-R", "u+w", house.work])


def test_a_file_in_a_read_only_folder_is_put_back(house):
    house.prefix = [*UNPRIVILEGED, BINARY]
    fill(house.work, **{"s/a": "1"})
    (house.work / "s").chmod(0o555)
    before, session = snapshot(house.work), Session(house)
    session.run(shell("echo 2 >> s/a"))
    assert (session.rewind()["restored"], snapshot(house.work)) == (["s/a"], before)
    (house.work / "s").chmod(0o755)


@on_a_node_too
def test_each_turn_has_its_list_and_its_diff(house):
    fill(house.work, a="one\n", gone="bye\n", tool="x\n")
    session = Session(house)
    first = session.run(write("new/b", "b\n"), shell("echo two >> a; rm gone; chmod 700 tool"))
    second = session.run(shell("echo three >> a; touch t; rm t"))
    listed = {"a": "modified", "gone": "deleted", "new/b": "created", "tool": "modified"}
    assert {file["path"]: file["change"] for file in first["files"]} == listed
    assert session.diff(turn_id=second["turn_id"])["files"] == [
        {
            "path": "a",
            "change": "modified",
            "diff": "--- a\n+++ a\n@@ -1,2 +1,3 @@\n one\n two\n+three\n",
        }
    ]
    whole = {file["path"]: file["diff"] for file in session.diff()["files"]}
    assert whole["a"].endswith(" one\n+two\n+three\n")
    assert whole["tool"] == "old mode 644\nnew mode 700\n"
    assert "files" not in session.run("say nothing")


@on_a_node_too
def test_undo_walks_back_redo_walks_forth_and_the_log_keeps_everything(house):
    session, file = Session(house), house.work / "f"
    session.run(write("f", "apple"))
    session.run(write("f", "pear"))
    assert session.rewind()["restored"] == ["f"]
    assert (file.read_text(), session.recalls("pear"), session.recalls("apple")) == (
        "apple",
        False,
        True,
    )
    assert "pear" not in str(session.client.messages(session.id))
    assert "pear" in house.cli("session", "export", session.id).stdout
    session.rewind()
    assert not file.exists()
    with pytest.raises(RpcError, match="no turn left"):
        session.rewind()

    house.cli("stop")
    session.client = house.connect()
    assert "restored f" in house.cli("session", "rewind", session.id[:-4], "--redo").stdout
    session.rewind(redo=True)
    assert (file.read_text(), session.run("find pear")["text"]) == ("pear", "yes")
    with pytest.raises(RpcError, match="nothing to redo"):
        session.rewind(redo=True)
    assert [it["name"] for it in house.audit("tool")].count("rewind") == 4


def test_files_and_conversation_rewind_apart(house):
    session, file = Session(house), house.work / "f"
    session.run(write("f", "apple"))
    session.rewind(files=False)
    assert (file.exists(), session.recalls("apple")) == (True, False)
    session.run(write("f", "pear"))
    session.rewind(conversation=False)
    assert (file.read_text(), session.recalls("pear")) == ("apple", True)
    assert "put files back to an earlier state: f" in session.run("body")["text"]


def test_a_rewind_brings_back_what_a_summary_stood_for(house):
    session = Session(house)
    session.run("say " + "filler " * 2000 + "apple " + "filler " * 2000)
    second = session.run("say pear")
    session.client.call("session.compact", session_id=session.id)
    session.rewind(turn_id=second["turn_id"])
    assert [session.run(f"find {word}")["text"] for word in ("summary", "apple")] == ["no", "yes"]


def test_a_redo_takes_both_parts(house):
    session = Session(house)
    session.run("say apple")
    session.rewind(files=False)
    session.rewind(redo=True, conversation=False)
    assert session.run("find apple")["text"] == "yes"


def test_an_edit_of_the_users_between_two_calls_is_not_the_turns(house):
    fill(house.work, ours="0", theirs="0", both="0")
    client = house.connect()
    session = client.session(SCRIPT)
    client.subscribe(session, approver=True)
    client.start(session, script(shell("echo 1 | tee ours both"), shell("echo 2 >> ours")))
    for edits in [{}, {"theirs": "mine", "both": "mine"}]:
        request = client.until("approval_requested")[-1]
        fill(house.work, **edits)
        client.call("approval.answer", approval_id=request["approval_id"], decision="allow")
    client.until("turn_finished")
    rewound = client.call("session.rewind", session_id=session)
    assert rewound["restored"] == ["ours"]
    assert rewound["kept"] == [{"path": "both", "reason": "someone else has changed it since"}]
    assert (house.work / "theirs").read_text() == (house.work / "both").read_text() == "mine"


@on_a_node_too
def test_what_is_not_covered_is_named_and_git_is_left_alone(house):
    house.configure("[undo]\nmax_file_bytes = 100\n")
    fill(house.work, **{".gitignore": "out/\n*.log\n", "out/x": "x", "a.log": "1", "a": "1"})
    fill(house.work, **{".env": "KEY=hunter2", "big": "b" * 101})
    git(house.work, "init -q")
    session = Session(house)
    commit = "git add a && git -c user.name=T -c user.email=t@example.com commit -qm one"
    session.run(shell(f"echo 2 | tee -a a a.log big .env out/x; mkfifo p; {commit}"))
    inside_git = snapshot(house.work / ".git")
    assert "hunter2" not in str(session.diff())

    rewound = session.rewind()
    kept = {file["path"]: file["reason"] for file in rewound["kept"]}
    causes = {".env": "secret_files", "a.log": ".gitignore", "big": "too large", "p": "FIFO"}
    assert (rewound["restored"], kept.keys()) == (["a"], causes.keys())
    assert all(cause in kept[path] for path, cause in causes.items())
    assert "in .git, in out/, or outside" in rewound["notes"][0]
    assert snapshot(house.work / ".git") == inside_git
    assert not any(b"hunter2" in path.read_bytes() for path in (house.home / "undo").iterdir())


@on_a_node_too
def test_the_only_copy_of_something_that_was_renamed_is_not_removed(house):
    fill(house.work, **{".gitignore": "data/\nout/\n", "data/x": "x", "out/o": "o", "a": "1"})
    fill(house.work, **{".env": "KEY=hunter2", "sub/.git/HEAD": "ref"})
    session = Session(house)
    session.run(shell("true"))
    moves = "mv .env env.bak; mv data set; mv out/o o; mv sub/.git old; mv a b; echo 2 >> b"
    session.run(shell(f"{moves}; rm -r out; mkdir new"), shell("echo more >> set/x"))
    assert "hunter2" not in str(session.diff())
    rewound = session.rewind()
    only_copies = [file["path"] for file in rewound["kept"] if "only copy" in file["reason"]]
    assert only_copies == ["env.bak", "o", "old/", "set/"]
    assert (rewound["restored"], rewound["removed"]) == (["a", "b", "new/", "set/x"], ["b", "new/"])
    left = [(house.work / path).read_text() for path in ["env.bak", "o", "old/HEAD", "set/x"]]
    assert left == ["KEY=hunter2", "o", "ref", "x"]


def test_a_change_to_an_ignore_file_makes_nothing_seem_new_or_gone(house):
    fill(house.work, **{".gitignore": "deps/\n", "deps/lib": "precious", "src/a": "1"})
    before, session = snapshot(house.work), Session(house)
    first = session.run(shell("echo src > .gitignore; echo 2 > src/a"))
    session.run(shell("echo changed > deps/lib"))
    assert session.kept(turn_id=first["turn_id"]) == {}
    assert snapshot(house.work) == before


@on_a_node_too
def test_a_command_that_a_crash_cut_short_is_undone_and_a_later_edit_is_kept(house):
    fill(house.work, a="1", b="1", c="1", later="1")
    session = Session(house)
    command = "echo 2 | tee a c; rm b; echo $PPID > pid.part; mv pid.part pid; sleep 600"
    session.client.start(session.id, script(write("w", "w"), shell(command)))
    warden = int(
        eventually(lambda: (house.work / "pid").exists() and (house.work / "pid").read_text())
    )
    house.kill()
    eventually(lambda: not is_alive(warden))
    markers = list((house.home / "undo").glob("*.watch"))
    eventually(lambda: all(marker.stat().st_mtime < time.time() - 0.02 for marker in markers))
    session.client = house.connect()
    fill(house.work, c="mine", later="mine")
    assert "c" in session.kept()
    assert {path: it[1] for path, it in snapshot(house.work).items()} == {
        "a": b"1",
        "b": b"1",
        "c": b"mine",
        "later": b"mine",
    }


def test_what_two_sessions_commands_may_both_have_changed_is_kept(house):
    slow, quick = Session(house), Session(house)
    turn = slow.client.start(
        slow.id, script(shell("touch began; until [ -e end ]; do sleep .01; done"))
    )
    eventually((house.work / "began").exists)
    with pytest.raises(RpcError, match="has not finished"):
        slow.rewind()
    quick.run(write("theirs", "x"), shell("touch end"))
    slow.client.wait(turn)
    assert list(slow.kept()) == ["end"]
    assert sorted(snapshot(house.work)) == ["end", "theirs"]


@pytest.mark.parametrize("slow_is_above", [True, False])
def test_so_it_is_if_one_sessions_folder_is_in_the_others(house, slow_is_above):
    sub = house.work / "sub"
    sub.mkdir()
    above, beneath = Session(house), Session(house, cwd=str(sub))
    slow, quick = (above, beneath) if slow_is_above else (beneath, above)
    wait = f"cd {sub}; touch began; until [ -e end ]; do sleep .01; done"
    turn = slow.client.start(slow.id, script(shell(wait)))
    eventually((sub / "began").exists)
    quick.run(shell(f"touch {sub}/theirs"), write(f"{sub}/end", ""))
    slow.client.wait(turn)
    assert "another session" in slow.kept()["sub/theirs" if slow_is_above else "theirs"]
    assert sorted(snapshot(sub)) == ["end", "theirs"]


def test_child_agents_added_folders_and_extensions_are_covered(house):
    other = house.root / "other"
    fill(other, o="1")
    house.install("acme", sandbox={"workspace": "write"})
    session = Session(house, add_dirs=[str(other)])
    child = {"prompt": script(shell(f"touch by-child; rm {other}/o"))}
    tool = ("acme_poke", {"python": f"open('{house.work}/by-tool', 'w')"})
    assert len(session.run(("agent", child), tool)["files"]) == 3
    assert sorted(session.rewind()["restored"]) == [f"{other}/o", "by-child", "by-tool"]
    assert (snapshot(house.work), (other / "o").read_text()) == ({}, "1")


def test_a_background_command_is_said_not_to_be_covered(house):
    session = Session(house)
    session.run(shell("touch early; echo up; sleep 600", background=True))
    rewound = session.rewind()
    assert (rewound["restored"], "background command" in rewound["notes"][-1]) == (["early"], True)


def test_the_oldest_changes_make_way_and_a_rewind_says_so(house):
    house.configure("[undo]\nmax_bytes = 2_000_000\n")
    session = Session(house)
    turns = [session.run(shell("head -c 400000 /dev/urandom > f")) for _ in range(8)]
    assert sum(path.stat().st_size for path in (house.home / "undo").glob("*.db")) < 2_000_000
    assert session.rewind()["restored"] == ["f"]
    rewound = session.rewind(turn_id=turns[0]["turn_id"])
    assert [file["path"] for file in rewound["kept"]] == ["f"]
    assert "no longer kept" in str(rewound["notes"])


@pytest.mark.parametrize("how", ["deleted", "aged"])
def test_copies_go_with_their_session_or_their_age(house, how):
    def is_kept():
        return any(b"old words" in path.read_bytes() for path in (house.home / "undo").iterdir())

    fill(house.work, f="old words")
    session = Session(house)
    session.run(shell("rm f"))
    assert is_kept()
    if how == "deleted":
        session.client.call("session.delete", session_id=session.id)
        assert not is_kept()
        return
    house.cli("stop")
    database = sqlite3.connect(house.home / "undo/undo.db", isolation_level=None)
    database.execute("UPDATE turns SET at = at - 31 * 86400")
    database.close()
    session.client = house.connect()
    eventually(lambda: not is_kept())
    assert "expired" in session.kept()["f"]


def test_a_record_that_cannot_be_kept_stops_no_work_and_is_told_of(house):
    house.connect().call("session.list")
    fill(house.home / "undo", **{"undo.db": "not a database" * 100})
    flags = ["run", "-m", SCRIPT, "--approval", "auto"]
    assert "cannot be undone" in house.cli(*flags, script(shell("touch a"))).stderr
    assert "changed b (created)" in house.cli(*flags, script(shell("touch b"))).stderr


def test_turned_off_it_keeps_no_copy(house):
    house.configure("[undo]\nenabled = false\n")
    session = Session(house)
    session.run(write("f", "apple"), shell("touch g"))
    assert "turned off" in session.rewind()["notes"][0]
    assert sorted(snapshot(house.work)) == ["f", "g"]
