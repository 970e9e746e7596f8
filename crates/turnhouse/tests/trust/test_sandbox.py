"""A sandboxed sidecar can do what its grant says, and no more. Every target is the test's own."""

import errno
import json
import os
import shutil
import socket
import subprocess

import pytest

from harness import PROBE, PYTHON, SCRIPT, rounds

KERNELS = pytest.mark.parametrize("abi", [99, 6, 4, 1], ids=lambda abi: f"Landlock up to {abi}")


def allowed(client, source, **params):
    input = {"python": "import socket, subprocess\n" + source}
    result = client.tool("acme_peek", input, approval="auto", tools=["acme_peek"], **params)
    denials = (errno.EPERM, errno.EACCES, errno.EXDEV, errno.EOPNOTSUPP)
    assert any(each in result["content"] for each in ["done", *(f"[Errno {n}]" for n in denials)])
    return result["content"] == "done"


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"socket.create_connection({server.getsockname()})", server.getsockname()[1]


@KERNELS
def test_what_a_bare_grant_allows(house, probe, listener, abi):
    house.env["TURNHOUSE_LANDLOCK_ABI"] = str(abi)
    secret, trust, own = house.root / "secret", house.home / "trust.json", probe.folder / "probe.py"
    secret.write_text("secret")
    neighbour = house.install("neighbour")
    neighbour.tell("private")
    client, daemon = house.connect(), house.json("status")
    unix = "socket.socket(socket.AF_UNIX)"
    can = [
        f"open('{own}').read()",
        "open('/etc/passwd').read()",
        "(DATA / 'a').touch(); os.chmod(DATA / 'a', 0o700); assert os.access(DATA / 'a', os.X_OK)",
        "import shutil, tempfile; shutil.copy2('probe.py', tempfile.mkdtemp())",
        "subprocess.run(['sh', '-c', 'echo a > $TMPDIR/a && chmod +x $TMPDIR/a'], check=True)",
        "import asyncio; asyncio.run(asyncio.sleep(0))",
        "os.kill(os.getpid(), 0)",
    ]
    cannot = [
        f"open('{secret}')",
        f"os.listdir('{house.work}')",
        f"os.symlink('{secret}', DATA / 'link'); open(DATA / 'link')",
        f"os.link('{trust}', DATA / 'hard')",
        f"open('{neighbour.data}/private')",
        f"open('{house.home}/sessions.db')",
        f"open('{trust}')",
        f"open('{trust}', 'a')",
        f"os.remove('{trust}')",
        f"os.truncate('{trust}', 0)",
        f"os.chmod('{trust}', 0o666)",
        "os.chmod(DATA / 'link', 0o666)",
        f"os.setxattr('{trust}', 'user.a', b'a')",
        f"open('{own}', 'a')",
        f"os.open('{own}', os.O_RDONLY | os.O_TRUNC)",
        f"os.fchmod(os.open('{own}', os.O_RDONLY), 0o777)",
        "open('new.py', 'w')",
        f"{unix}.connect('{daemon['socket']}')",
        listener[0],
        "socket.socket(type=socket.SOCK_DGRAM)",
        f"os.kill({daemon['pid']}, 0)",
        "os.kill(os.getppid(), 0)",
        "os.setpriority(os.PRIO_PROCESS, os.getppid(), 1)",
        "os.sched_setaffinity(os.getppid(), os.sched_getaffinity(0))",
        f"open('/proc/{daemon['pid']}/environ').read()",
        f"import resource; resource.prlimit({daemon['pid']}, resource.RLIMIT_NOFILE)",
    ]
    before = (trust.read_bytes(), trust.stat().st_mode, own.read_bytes(), own.stat().st_mode)
    assert [source for source in can + cannot if allowed(client, source)] == can
    assert (
        trust.read_bytes(),
        trust.stat().st_mode,
        own.read_bytes(),
        own.stat().st_mode,
    ) == before


@KERNELS
def test_a_wider_grant_reads_that_file_and_reaches_that_listener(house, probe, listener, abi):
    house.env["TURNHOUSE_LANDLOCK_ABI"] = str(abi)
    secret, out = house.root / "secret", house.root / "out"
    secret.write_text("secret")
    out.mkdir()
    client = house.connect()
    wanted = [f"open('{secret}').read()", f"open('{out}/a', 'w')", listener[0]]
    assert not any(allowed(client, source) for source in wanted)
    house.cli("trust", "grant", "acme", "--yes", "--read", secret, "--write", out, "--network")
    assert all(allowed(client, source) for source in wanted)
    assert not allowed(client, f"open('{secret}', 'a')")
    assert not allowed(
        client, f"socket.socket(socket.AF_UNIX).connect('{house.json('status')['socket']}')"
    )
    sandbox = {"read": [str(secret)], "write": [str(out)], "network": True}
    assert [each["sandbox"] for each in house.audit("spawn") if "digest" in each] == [{}, sandbox]


def test_a_list_of_ports_allows_only_those(house, listener):
    connect, port = listener
    house.install("acme", sandbox={"network": [port]})
    client = house.connect()
    assert allowed(client, connect)
    with socket.create_server(("127.0.0.1", 0)) as other:
        address = other.getsockname()
        assert not allowed(client, f"socket.create_connection({address})")
        assert not allowed(client, f"socket.socket().sendto(b'a', socket.MSG_FASTOPEN, {address})")
    assert not allowed(client, "socket.socket().listen()")


def test_workspace_access_runs_one_process_for_each_folder(house):
    probe = house.install("acme", sandbox={"workspace": "read"})
    client = house.connect()
    folders = [house.work, house.root / "second"]
    for folder in folders:
        folder.mkdir(exist_ok=True)
        (folder / "a").write_text("a")
    for session_folder in folders * 2:
        can_read = [
            allowed(client, f"open('{each}/a')", cwd=str(session_folder)) for each in folders
        ]
        assert can_read == [each == session_folder for each in folders]
    assert not allowed(client, f"open('{house.work}/a', 'w')")
    assert len(probe.starts()) == 2
    refused = house.cli("run", "-m", SCRIPT, "say hi", cwd=house.root).stderr
    assert f"{house.root} overlaps Turnhouse's own {house.home}" in refused


@pytest.mark.parametrize("path", ["", "home/trust.json", "home/data/acme/link"])
def test_a_root_that_overlaps_turnhouses_own_folder_is_refused_with_the_reason(house, path):
    house.install("acme", grant=False, sandbox={"read": [str(house.root / path)]})
    assert "overlaps Turnhouse's own" in house.cli("trust", "grant", "acme", "--yes", code=3).stderr


@pytest.mark.parametrize(
    ("abi", "sandbox", "words"), [(0, {}, "no Landlock"), (3, {"network": [443]}, "Linux 6.7")]
)
def test_where_it_cannot_be_enforced_only_a_no_sandbox_grant_starts(house, abi, sandbox, words):
    probe = house.install("acme", sandbox=sandbox)
    house.env["TURNHOUSE_LANDLOCK_ABI"] = str(abi)
    for command, code in [
        (["run", "-m", PROBE, "hi"], 3),
        (["trust", "grant", "acme", "--yes"], 3),
        (["ext", "list"], 0),
        (["doctor"], 1),
    ]:
        run = house.cli(*command, code=code)
        assert words in run.stdout + run.stderr
        assert "--no-sandbox" in run.stdout + run.stderr
    assert probe.starts() == []
    house.cli("run", "-m", SCRIPT, "say bundled sidecars still run")

    assert "NO SANDBOX" in house.cli("trust", "grant", "acme", "--yes", "--no-sandbox").stderr
    assert allowed(house.connect(), f"open('{house.home}/trust.json')")
    assert "not sandboxed" in house.cli("ext", "list").stdout
    assert not house.json("tools")["tools"][-2]["read_only"]
    assert house.audit("spawn")[-1]["sandbox"] is None


def test_a_denial_is_easy_to_diagnose(house, probe, listener):
    client = house.connect()
    assert "sandbox seems" not in house.cli("doctor").stdout
    quiet = f"try: {listener[0]}\nexcept OSError: pass"
    for source, shown in [
        (quiet, "denied a network connection"),
        (f"os.listdir('{house.work}')", str(house.work)),
    ]:
        allowed(client, source)
        for command in (["ext", "logs", "acme"], ["doctor"]):
            text = house.cli(*command).stdout
            assert shown in text
            assert "`turnhouse trust grant acme` with --read PATH" in text
    house.cli("trust", "grant", "acme", "--yes", "--read", house.work)
    assert allowed(client, f"os.listdir('{house.work}')")
    assert "sandbox seems" not in house.cli("doctor").stdout


def test_the_environment_is_empty_and_only_declared_secrets_are_sent(house):
    config = [{"key": "token", "secret_env": "ACME_TOKEN", "required": True}]
    probe = house.install("acme", grant=False, config=config)
    assert (
        "be given the secret in $ACME_TOKEN" in house.cli("trust", "grant", "acme", "--yes").stderr
    )
    assert "export ACME_TOKEN" in house.cli("run", "-m", PROBE, "hi", code=1).stderr

    house.cli("ext", "reload", "acme", env={"ACME_TOKEN": "s3cret", "OTHER": "hidden"})
    assert probe.received("initialize")[0]["params"]["config"] == {"token": "s3cret"}
    names = set(probe.starts()[0]["env"]) - {"LC_CTYPE"}
    assert names == {"PATH", "HOME", "TMPDIR", "PYTHONPYCACHEPREFIX"}
    house.cli("run", "-m", PROBE, rounds({"exit": "my token is s3cret"}), code=1)
    assert "my token is [key]" in house.cli("ext", "logs", "acme").stdout


def test_an_extension_cannot_ask_for_a_providers_key(house, openai_mock):
    house.configure(openai_mock.config())
    house.install("a", grant=False, config=[{"key": "k", "secret_env": "OPENAI_API_KEY"}])
    house.install("b", config=[{"key": "k", "secret_env": "LAB_KEY"}])
    assert "not an extension's to have" in house.extension("a")["error"]
    assert "key of another plugin" in house.extension("b")["error"]


def test_bundled_sidecars_are_confined_too(house):
    house.cli("run", "-m", SCRIPT, "say hi")
    with open(f"/proc/{house.extension('script')['pid']}/status") as status:
        assert "Seccomp:\t2" in status.read()


def pyenv(house):
    """The layout of pyenv: a shim that runs a script, which picks the version."""
    root = house.root / "user/.pyenv"
    for name, text in {
        "shims/python3": f'#!/usr/bin/env bash\nexec "{root}/libexec/pyenv" python3 "$@"\n',
        "libexec/pyenv": f'#!/bin/sh\nPATH={root}/versions/$(cat {root}/version)/bin exec "$@"\n',
        "version": "3",
    }.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
        (root / name).chmod(0o755)
    subprocess.run(
        [PYTHON, "-m", "venv", "--without-pip", "--copies", root / "versions/3"], check=True
    )
    house.env["PATH"] = f"{root}/shims:{house.env['PATH']}"
    return "python3"


def venv(place, *flags):
    def make(house):
        folder = house.root / place
        subprocess.run([PYTHON, "-m", "venv", "--without-pip", *flags, folder], check=True)
        (next(folder.glob("lib/*/site-packages")) / "from_the_venv.py").write_text("")
        house.env["PATH"] = "/usr/bin:/bin"
        return str(folder / "bin/python").removeprefix(f"{house.home}/extensions/acme/")

    return make


PYTHONS = {
    "as on PATH": lambda house: "python3",
    "pyenv": pyenv,
    "venv": venv("user/venv"),
    "venv of copies": venv("user/venv", "--copies"),
    "venv in its folder": venv("home/extensions/acme/.venv"),
}


@pytest.mark.parametrize("python", PYTHONS)
def test_python_just_works(house, python):
    house.install("acme", command=PYTHONS[python](house))
    (house.root / "user").mkdir(exist_ok=True)
    (house.root / "user/diary").write_text("")
    client = house.connect()
    assert allowed(client, "import sqlite3, ssl" + (", from_the_venv" if "venv" in python else ""))
    assert not allowed(client, f"open('{house.root}/user/diary')")


def test_node_under_nvm_just_works(house):
    node = shutil.which("node")
    assert node, "this test needs Node.js"
    version = house.root / "user/.nvm/versions/node/v0"
    (version / "bin").mkdir(parents=True)
    shutil.copy(node, version / "bin")
    (version / "lib/node").mkdir(parents=True)
    (version / "lib/node/global.js").write_text("module.exports = 'from nvm'")
    house.env["PATH"] = f"{version}/bin:{house.env['PATH']}"
    installed = house.install("js", grant=False, script="tool.js", command="./tool.js", args=[])
    os.chmod(installed.folder / "tool.js", 0o755)
    assert str(version) in house.cli("trust", "grant", "js", "--yes").stderr
    result = house.connect().tool("js_where", {"path": str(house.home / "trust.json")})
    assert json.loads(result["content"]) == [str(version / "bin/node"), "from nvm", "EACCES"]


def test_a_granted_path_that_became_a_link_is_refused(house):
    notes, private = house.work / "notes", house.root / "private"
    notes.mkdir()
    private.mkdir()
    house.install("acme", sandbox={"write": [str(notes)]})
    notes.rmdir()
    notes.symlink_to(private)
    assert "no longer leads where it did" in house.cli("run", "-m", PROBE, "hi", code=3).stderr


def test_links_made_after_the_grant_do_not_pass_for_an_interpreters_installation(house):
    probe = house.install("acme", grant=False, command="bin/run", args=[])
    (probe.folder / "bin").mkdir()
    (probe.folder / "bin/run").write_text("#!/bin/sh\nexec python3 probe.py\n")
    (probe.folder / "bin/run").chmod(0o755)
    (probe.folder / "pyvenv.cfg").write_text(f"home = {probe.data}/bin\n")
    house.cli("trust", "grant", "acme", "--yes")
    probe.data.mkdir(parents=True)
    (probe.data / "bin").symlink_to(os.path.dirname(shutil.which("python3")))
    (probe.data / "lib").symlink_to(house.work)
    assert not allowed(house.connect(), f"os.listdir('{house.work}')")


def test_flags_add_to_what_earlier_flags_gave(house, probe):
    def sandbox(*flags):
        return house.json("trust", "grant", "acme", "--yes", *flags)["grant"]["sandbox"]

    sandbox("--read", house.work)
    assert sandbox("--network") == sandbox() == {"read": [str(house.work)], "network": True}
    assert sandbox("--fresh") == {}
