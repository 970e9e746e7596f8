import json
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

from .client import Client

TESTS = Path(__file__).parents[1]
REPOSITORY = TESTS.parents[2]
TARGET = REPOSITORY / os.environ.get("CARGO_TARGET_DIR", "target") / "debug"
BINARY = TARGET / "turnhouse"
PYTHON = os.path.realpath(sys.executable)

SCRIPT = "script:mock:default"
PROBE = "acme:lab:m1"
NARROW = "narrow:lab:m"
# In the order that a model is shown them. `command` and `workflow` are offered only if configured.
FILE_TOOLS = ["read", "list", "search", "write", "edit", "delete"]
BUILT_IN = [*FILE_TOOLS, "shell", "process", "remember", "recall", "agent", "code"]
READ_ONLY = {"read", "list", "search", "recall"}


def rounds(*steps):
    """A prompt that tells the probe what to do in each round."""
    return json.dumps(steps)


def script(*steps):
    """A prompt for the script provider. A step is a call, or a list of the calls of one round."""

    def calls(step):
        each = step if isinstance(step, list) else [step]
        return " && ".join(f"tool {name} {json.dumps(input)}" for name, input in each)

    return " ;; ".join(step if isinstance(step, str) else calls(step) for step in steps)


def of_type(events, kind):
    return [event for event in events if event["type"] == kind]


def notices(events):
    return [event["message"] for event in of_type(events, "notice")]


def eventually(condition):
    """For a change that no event announces, such as a file's return."""
    deadline = time.monotonic() + 30
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.01)
    return result


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def read_lines(path):
    whole_lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in whole_lines]


class Installed:
    def __init__(self, house, id):
        self.folder = house.home / "extensions" / id
        self.data = house.home / "data" / id

    def tell(self, word, content=""):
        self.data.mkdir(parents=True, exist_ok=True)
        (self.data / word).write_text(json.dumps(content))

    def starts(self):
        return read_lines(self.data / "starts.jsonl")

    def requests(self):
        return [message["params"] for message in self.received("provider.stream")]

    def received(self, prefix=""):
        messages = read_lines(self.data / "received.jsonl")
        return [message for message in messages if message.get("method", "").startswith(prefix)]


class House:
    """A private home and a workspace. It cleans up the processes that were started in it."""

    def __init__(self, root):
        self.root = root
        self.work = root / "work"
        self.work.mkdir()
        self.env = {"PATH": os.environ["PATH"], "HOME": str(root / "user")}
        # The built-in endpoints that are tried unasked lead to a port where nothing can listen.
        self.closed = socket.socket()
        self.closed.bind(("127.0.0.1", 0))
        self.nowhere = f"http://127.0.0.1:{self.closed.getsockname()[1]}"
        self.env |= {"OLLAMA_HOST": self.nowhere, "HF_ENDPOINT": self.nowhere}
        self.move_home(root / "home")
        self.prefix = [BINARY]
        self.clients, self.processes = [], []

    def move_home(self, home):
        self.home = home
        self.env["TURNHOUSE_HOME"] = str(home)

    def spawn(self, *args, env=None, cwd=None, **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen(
            [*self.prefix, *args],
            env=self.env | (env or {}),
            cwd=cwd or self.work,
            **{"encoding": "utf-8"} | pipes | options,
        )
        self.processes.append(process)
        return process

    def cli(self, *args, code=0, input=None, **options):
        if input is not None:
            options["stdin"] = subprocess.PIPE
        process = self.spawn(*args, **options)
        stdout, stderr = process.communicate(input)
        assert code is None or process.returncode == code, (stdout, stderr)
        return subprocess.CompletedProcess(args, process.returncode, stdout, stderr)

    def json(self, *args, **options):
        return json.loads(self.cli(*args, "--json", **options).stdout)

    def events(self, *args, **options):
        lines = self.cli(*args, "--json", **options).stdout.split("\n")[:-1]
        return [json.loads(line) for line in lines]

    def connect(self):
        client = Client(self.json("start")["socket"], self.work)
        self.clients.append(client)
        return client

    def pid(self):
        return self.json("status")["pid"]

    def kill(self, number=signal.SIGKILL):
        """Signals the daemon, and waits for it to end."""
        handle = os.pidfd_open(self.pid())
        signal.pidfd_send_signal(handle, number)
        assert select.select([handle], [], [], 60)[0]
        os.close(handle)

    def freeze(self, seconds):
        """Suspends the daemon, so that it wakes to find several deadlines passed."""
        pid = self.pid()
        os.kill(pid, signal.SIGSTOP)
        time.sleep(seconds)
        os.kill(pid, signal.SIGCONT)

    def memory(self, field="VmRSS"):
        status = Path(f"/proc/{self.pid()}/status").read_text()
        return int(status.partition(field + ":")[2].split()[0]) * 1024

    def configure(self, text):
        self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        (self.home / "config.toml").write_text(text)

    def govern(self, text):
        """Writes the policy. Call it once before the daemon starts."""
        policy = self.root / "policy.toml"
        self.env["TURNHOUSE_POLICY"] = str(policy)
        policy.with_suffix(".new").write_text(text)
        return policy.with_suffix(".new").replace(policy)

    def write_extension(self, folder, script="probe.py", **manifest):
        folder.mkdir(parents=True, exist_ok=True)
        for name in (script, "wire.py"):
            shutil.copy(TESTS / "sidecars" / name, folder)
        defaults = {
            "protocol_version": 2,
            "command": PYTHON,
            "args": [script],
            "permissions": ["providers.register", "tools.register"],
        }
        (folder / "extension.json").write_text(json.dumps(defaults | manifest))

    def install(self, id, grant=True, **manifest):
        """`grant` may be a list of further flags."""
        installed = Installed(self, id)
        self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.write_extension(installed.folder, **manifest)
        if grant:
            self.cli("trust", "grant", id, "--yes", *([] if grant is True else grant))
        return installed

    def await_state(self, id, state):
        return eventually(lambda: (found := self.extension(id))["state"] == state and found)

    def extension(self, id):
        return next(each for each in self.json("ext", "list")["extensions"] if each["id"] == id)

    def audit(self, event=None):
        files = [*sorted(self.home.glob("audit.0*.jsonl")), self.home / "audit.jsonl"]
        records = [record for file in files for record in read_lines(file)]
        return [record for record in records if event in (None, record["event"])]

    def close(self):
        for client in self.clients:
            client.close()
        stopped = self.cli("stop", code=None)
        for process in self.processes:
            process.kill()
            with process:
                pass
        self.closed.close()
        assert stopped.returncode == 0, stopped.stderr
        log = self.home / "logs" / "daemon.log"
        assert not log.exists() or "panicked" not in log.read_text()
