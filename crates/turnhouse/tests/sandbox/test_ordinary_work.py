"""What has to work in a command's sandbox with no settings, and the settings for a project."""

import shutil

import pytest

from harness import SCRIPT, RpcError, eventually, notices, script
from harness.house import REPOSITORY
from harness.sandbox import USERS, Session, git

CPYTHON = [
    "test.test_pty",
    "test.test_httpservers.SimpleHTTPServerTestCase.test_get",
    "test.test_socketserver.SocketServerTest.test_ForkingTCPServer",
    "forked.WithProcessesTestLock forked.WithProcessesTestQueue.test_fork",
]
# From scripts/unpack-python-tests, for a Python that comes without them.
UNPACKED_TESTS = REPOSITORY / "target/python-tests/test"
# Not every build of Python installs the package that does this.
FORKED = """from test._test_multiprocessing import install_tests_in_module_dict
install_tests_in_module_dict(globals(), "fork")"""


@pytest.fixture
def repository(house):
    (house.work / "src").mkdir()
    (house.work / "top").write_text("top\n")
    for line in ("init -q", "add top", "commit -qm First"):
        git(house.work, line)
    (house.root / "user").mkdir()
    (house.root / "user/.gitconfig").write_text("[user]\nname = Test\nemail = test@example.com\n")
    return house.work


@pytest.mark.parametrize("user", USERS)
def test_cpythons_tests_of_sockets_multiprocessing_and_ptys_pass(house, user):
    session = Session(house, user, "allow_session")
    if UNPACKED_TESTS.exists():
        shutil.copytree(UNPACKED_TESTS, house.work / "test")
    (house.work / "forked.py").write_text(FORKED)
    for tests in CPYTHON:
        result = session.call("shell", command=f"python -m unittest {tests}")
        assert not result["is_error"], result["content"]
        assert "Ran 0" not in result["content"]
        assert "skipped" not in result["content"]
    # Shared memory cannot be private there.
    asked = [request["input"] for request in session.asked]
    assert asked == [{"path": "/dev/shm"}] * (user == "no_namespaces")
    assert all("your other programs" in request["reason"] for request in session.asked)


JAVA = """class A { public static void main(String[] a) throws Exception {
    java.nio.file.Files.createTempFile("a", "b"); System.out.println("ok"); } }"""


@pytest.mark.parametrize(
    "command",
    [
        'node -e \'require("os").networkInterfaces(); console.log("ok")\'',
        "python -c 'import os; os.sched_setaffinity(os.getpid(), range(999))'; echo ok",
        f"echo '{JAVA}' > A.java && java A.java 2>/dev/null",
    ],
    ids=["interfaces", "affinity", "java"],
)
def test_ordinary_programs_work(house, command):
    assert Session(house, "not_root").run(command) == "ok\n"


@pytest.mark.parametrize("user", USERS)
def test_git_works_from_a_subfolder_and_a_worktree(house, repository, user):
    git(repository, "worktree add -q ../tree -b side")
    commit = "touch new && git add new && git commit -qm Next && git log --format=%s"
    below = Session(house, user, cwd=str(repository / "src"))
    assert below.run(f"cat ../top && {commit}") == "top\nNext\nFirst\n"
    assert below.call("read", path="../top")["content"] == "top\n"
    assert f"denied writing {repository}/top" in below.run("echo > ../top; true")
    tree = Session(house, user, cwd=str(house.root / "tree"))
    assert tree.run(commit) == "Next\nFirst\n"
    assert "denied access" in tree.run(f"cat {repository}/top")
    assert git(repository, "log side --format=%s") == "Next\nFirst\n"


def test_a_checkout_that_cannot_reach_above_the_folder_says_so(house, repository):
    for line in ("branch old", "mv top other", "commit -qm Moved"):
        git(repository, line)
    shown = Session(house, cwd=str(repository / "src")).run("git checkout old")
    assert f"writing {repository}/other" in shown


def test_a_planted_git_file_or_a_repository_at_home_opens_nothing(house, repository):
    (house.root / "mine").mkdir()
    session = Session(house, cwd=str(house.root / "mine"))
    session.run(f"echo gitdir: {repository}/.git > .git")
    assert "Permission denied" in session.run(f"cat {repository}/.git/HEAD")
    at_home = Session(house, cwd=str(repository / "src"), env={"HOME": str(repository)})
    assert "Permission denied" in at_home.run("cat ../top")


def test_a_command_gains_nothing_by_moving_its_repository(house, repository):
    inner, outside = repository / "src", house.root / "outside"
    outside.mkdir()
    git(inner, "init -q")
    session = Session(house, cwd=str(inner))
    swap = "while True: ctypes.CDLL(None).renameat2(-100, b'.git', -100, b'link', 2)"
    swapping = session.start(f'ln -s {outside} link; echo; python -c "import ctypes\n{swap}"')
    for _ in range(25):
        assert "Permission denied" in session.run(f"touch {outside}/a")
    session.call("process", id=swapping, action="stop")
    session.run("rm -rf .git link")
    assert "Permission denied" in session.run("cat ../top")


def test_a_submodule_works_and_its_hooks_are_watched(house, repository):
    git(house.root, "clone -q work library")
    git(repository, "-c protocol.file.allow=always submodule add -q ../library deep/lib")
    inside = Session(house, cwd=str(repository / "deep/lib"))
    assert inside.run("git commit -q --allow-empty -m Next && git log -1 --format=%s") == "Next\n"
    above = Session(house)
    above.run("echo 'bare=1; echo' > .git/modules/deep/lib/hooks/pre-commit")
    assert "deep/lib/hooks/pre-commit" in notices(above.events)[0]


def test_a_background_change_to_a_hook_is_told_but_not_the_users_own(house, repository):
    session = Session(house)
    session.run("true")
    git(repository, "config core.pager less")
    session.start("echo; until test -e go; do sleep 0.01; done; echo a > .git/hooks/a; touch gone")
    assert notices(session.events) == []
    (repository / "go").touch()
    eventually((repository / "gone").exists)
    session.run("true")
    assert ".git/hooks/a" in notices(session.events)[0]


def test_what_git_will_run_is_always_asked_about_or_told(house, repository):
    house.configure('[approval]\nallow = ["write", "edit"]\n')
    session = Session(house)
    for path in (".git/hooks/pre-commit", ".git/config", "src/../.git/config"):
        assert "needs approval" in session.call("write", path=path, content="")["content"]
    session.run("git status; git commit -q --allow-empty -m a")
    assert notices(session.events) == []
    session.run("git config core.pager less")
    assert f"{repository}/.git/config" in notices(session.events)[0]
    asked = Session(house, answer="allow")
    assert not asked.call("write", path=".git/hooks/pre-commit", content="")["is_error"]
    assert len(asked.asked) == 1


@pytest.mark.parametrize("user", ["as_is", "not_root"])
def test_the_temporary_folder_lasts_for_the_session_and_goes_with_it(house, user):
    session = Session(house, user)
    folder = session.run('cd "$TMPDIR"; mkdir d; echo a > d/a; chmod 500 d; printf %s "$TMPDIR"')
    assert session.run('cat "$TMPDIR/d/a"') == "a\n"
    assert "Permission denied" in Session(house).run(f"cat {folder}/d/a")
    house.cli("session", "delete", session.id)
    assert not (house.root / folder).exists()


def test_a_secret_is_withheld_however_its_name_is_spelled(house):
    names = [
        "npm_config__authToken",
        "accessToken",
        "MYSQL_PWD",
        "PGPASSWORD",
        "SSHPASS",
        "api-key",
    ]
    shown = Session(house, env=dict.fromkeys(names, "sk-1") | {"AUTHOR": "me"}).run("env")
    assert "sk-1" not in shown
    assert "AUTHOR=me" in shown


def test_the_model_is_told_what_it_may_reach(house, probe):
    house.cli("run", "-m", "acme:lab:m1", "--allow-host", "a.example.test", "[{}]")
    [shell] = (tool for tool in probe.requests()[0]["tools"] if tool["name"] == "shell")
    assert "may reach a.example.test" in shell["description"]


def test_add_dir_opens_a_folder_to_commands_and_file_tools(house):
    (house.root / "more").mkdir()
    prompt = script(
        ("write", {"path": "../more/a", "content": "a"}), ("shell", {"command": "cp ../more/{a,b}"})
    )
    house.cli("run", "-m", SCRIPT, "--approval", "auto", "--add-dir", "../more", prompt)
    assert (house.root / "more/b").read_text() == "a"
    assert "exists" in house.cli("run", "--add-dir", "gone", "hi", code=2).stderr
    with pytest.raises(RpcError, match="overlaps Turnhouse's own"):
        house.connect().session(SCRIPT, add_dirs=[str(house.root)])


def test_a_project_has_its_model_approval_and_shell(house):
    for name in ("work/d", "worker", "shared"):
        (house.root / name).mkdir()
    house.configure(f"""
        model = "acme:lab:m1"
        [workspaces.w]
        root = "{house.work}"
        [projects."{house.work}"]
        model = "{SCRIPT}"
        approval.allow = ["shell"]
        shell.write = ["{house.root}/shared"]
        [projects."{house.work}/d"]
        approval = "read_only"
    """)
    prompt = script(("shell", {"command": f"echo > {house.root}/shared/a"}))
    assert house.cli("run", prompt).stdout == "[no output]\n"
    assert "not read-only" in house.cli("run", prompt, cwd=house.work / "d").stdout
    for elsewhere in ({"cwd": str(house.root / "worker")}, {"workspace": "w"}):
        assert "needs approval" in house.connect().results(prompt, approval="ask", **elsewhere)[0]
        assert "denied access" in house.connect().results(prompt, **elsewhere)[0]
