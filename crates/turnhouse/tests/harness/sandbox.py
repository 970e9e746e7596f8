"""What the tests of commands' sandboxes share: kinds of users, a web server, and a session."""

import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from .house import BINARY, PYTHON, SCRIPT, of_type, script

UNPRIVILEGED = ["unshare", "--user", "--map-user=1000", "--map-group=1000"]
# The limit holds only beneath the outer namespace, and the inner one uses it up.
FORBID = 'echo 1 > /proc/sys/user/max_user_namespaces && exec "$@"'
USERS = {
    "as_is": [],
    "not_root": UNPRIVILEGED,
    "no_namespaces": ["unshare", "-Ur", "sh", "-c", FORBID, "sh", *UNPRIVILEGED],
}


def git(folder, line):
    identity = "-c user.name=Test -c user.email=test@example.com"
    done = subprocess.run(f"git {identity} {line}", shell=True, cwd=folder, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode()


class Site(ThreadingHTTPServer):
    """Serves a folder on loopback, and remembers what it was asked for."""

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            self.server.asked.append(self.path)

    def __init__(self, folder):
        folder.mkdir()
        (folder / "page").write_text("served")
        super().__init__(("127.0.0.1", 0), partial(self.Handler, directory=folder))
        self.folder, self.asked, self.port = folder, [], self.server_port
        self.host = f"127.0.0.1:{self.port}"
        self.url = f"http://{self.host}"
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()

    def __exit__(self, *error):
        self.shutdown()
        super().__exit__(*error)


class Session:
    """A session in auto mode, whose client gives `answer` to each request to widen the sandbox."""

    def __init__(self, house, user="as_is", answer=None, env=None, **params):
        house.prefix = [*USERS[user], BINARY]
        self.client = house.connect()
        house.prefix = [BINARY]
        path = f"{Path(sys.executable).parent}:{Path(PYTHON).parent}:{house.env['PATH']}"
        env = {"PATH": path, "HOME": house.env["HOME"]} | (env or {})
        self.id = self.client.session(SCRIPT, env=env, **{"approval": "auto"} | params)
        self.answer, self.asked, self.events = answer, [], []
        self.client.subscribe(self.id, approver=bool(answer), widen=bool(answer))

    def call(self, name, **input):
        """Runs a turn with one call, and gives its `tool_finished`."""
        self.client.start(self.id, script((name, input)))
        self.events = []
        while not of_type(self.events, "turn_finished"):
            self.events += self.client.until("approval_requested", "turn_finished")
            if (request := self.events[-1])["type"] == "approval_requested":
                self.asked.append(request)
                answer = {"approval_id": request["approval_id"], "decision": self.answer}
                self.client.call("approval.answer", **answer)
        return of_type(self.events, "tool_finished")[0]

    def run(self, command, **input):
        return self.call("shell", command=command, **input)["content"]

    def start(self, command, **input):
        """Gives the process's id."""
        started = self.call("shell", command=command, **input or {"background": True})
        return started["display"]["process_id"]

    def read_until(self, process, text):
        seen = ""
        while text not in seen:
            assert "has ended" not in seen, seen
            seen += self.call("process", id=process, action="output", wait_ms=30_000)["content"]
        return seen

    def processes(self):
        return self.client.call("session.processes", session_id=self.id)["processes"]
