"""A home of the round's own, and the daemon and commands that run in it."""

import asyncio
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from . import processes

REPOSITORY = Path(__file__).parents[2]
# The same program twice, so that a provider and a tool can fail apart.
MODELS, TOOLS = "models", "tools"
PLANNED = f"{MODELS}:lab:plan"

# Small bounds, so that a short round reaches them.
CONFIG = """\
[tools]
breaker_ms = 100
[shell]
idle_ms = 1000
[daemon]
idle_stop_ms = 1000
relay_bytes = 32768
audit_rotate_bytes = 32768
"""


class BrokenError(Exception):
    """The round cannot go on."""


class House:
    def __init__(self, binary: Path, root: Path) -> None:
        self.binary, self.root = binary, root
        self.home, self.work = root / "home", root / "work"
        self.work.mkdir()
        self.socket, self.output = root / "daemon.sock", root / "daemon.out"
        self.listening = asyncio.Event()
        # How many power cuts there have been.
        self.boot = 0
        # The action and target of each `trust` command that succeeded at its first try.
        self.trust_changes: list[tuple[str, str]] = []
        self._may_run = asyncio.Event()
        self._may_run.set()
        self._daemon: subprocess.Popen[bytes] | None = None
        self._awaited: dict[int, subprocess.Popen[bytes]] = {}
        # The built-in endpoints that are tried unasked lead to a port where nothing can listen.
        self._closed = socket.socket()
        self._closed.bind(("127.0.0.1", 0))
        nowhere = f"http://127.0.0.1:{self._closed.getsockname()[1]}"
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(root / "user"),
            "TURNHOUSE_HOME": str(self.home),
            "TURNHOUSE_SOCKET": str(self.socket),
            "OLLAMA_HOST": nowhere,
            "HF_ENDPOINT": nowhere,
        }

    @property
    def daemon(self) -> subprocess.Popen[bytes]:
        if self._daemon is None:
            raise BrokenError("no daemon was started")
        return self._daemon

    async def furnish(self) -> None:
        self.home.mkdir(mode=0o700, exist_ok=True)
        (self.home / "config.toml").write_text(CONFIG)
        manifest = {
            "protocol_version": 2,
            "command": os.path.realpath(sys.executable),
            "args": ["-S", "witness.py"],
            "permissions": ["providers.register", "tools.register", "tools.invoke"],
        }
        for id in (MODELS, TOOLS):
            folder = self.home / "extensions" / id
            folder.mkdir(parents=True)
            shutil.copy(Path(__file__).with_name("witness.py"), folder)
            shutil.copy(REPOSITORY / "extensions/kits/python/turnhouse.py", folder)
            (folder / "extension.json").write_text(json.dumps(manifest))
            await self.trust("grant", id, "--yes")

    async def attempt(self, *args: str) -> tuple[int, str]:
        """Runs a command, and gives its exit code and output."""
        while not self._may_run.is_set():
            await self._may_run.wait()
        with tempfile.TemporaryFile(dir=self.root) as output:
            process = self._spawn(args, output.fileno(), {})
            code = await self._wait(process)
            output.seek(0)
            return code, output.read().decode()

    async def command(self, *args: str) -> str:
        code, output = await self.attempt(*args)
        if code:
            raise BrokenError(f"`turnhouse {' '.join(args)}` failed: {output}")
        return output

    async def trust(self, action: str, target: str, *flags: str) -> None:
        """Runs a `trust` command, and again if it was halted."""
        was_halted = False
        while (ran := await self.attempt("trust", action, target, *flags))[0] == -signal.SIGKILL:
            was_halted = True
        code, output = ran
        # The try that was halted may have left no grant to revoke.
        if code and not (was_halted and action == "revoke"):
            raise BrokenError(f"`turnhouse trust {action} {target}` failed: {output}")
        if not was_halted:
            self.trust_changes.append((action, target))

    def launch(self, **env: str) -> None:
        with self.output.open("ab") as output:
            self._daemon = self._spawn(("daemon",), output.fileno(), env)

    async def start(self) -> None:
        """The daemon says that it is ready as it would to a service manager."""
        address = self.root / "ready.sock"
        address.unlink(missing_ok=True)
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as ready:
            ready.bind(str(address))
            self.launch(NOTIFY_SOCKET=str(address))
            with open(os.pidfd_open(self.daemon.pid), "rb", buffering=0) as life:
                if await processes.readable(ready.fileno(), life.fileno()) == life.fileno():
                    raise BrokenError(f"the daemon did not start; see {self.output}")
        self.listening.set()

    async def end(self, number: int) -> int:
        self.require_daemon()
        self.listening.clear()
        self.daemon.send_signal(number)
        return await self._wait(self.daemon)

    @asynccontextmanager
    async def halted(self) -> AsyncIterator[None]:
        """Kills the daemon and all commands, and holds back new commands meanwhile."""
        self.require_daemon()
        self.listening.clear()
        self._may_run.clear()
        running = list(self._awaited.values())
        # All are stopped first, so that none outlives another and takes over its locks.
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for process in running:
                process.send_signal(number)
        for process in running:
            await self._wait(process)
        yield
        self._may_run.set()

    def require_daemon(self) -> None:
        if (code := self.daemon.poll()) is not None:
            raise BrokenError(f"the daemon ended by itself, with {code}; see {self.output}")

    def reap(self) -> None:
        """Collects the orphans that have ended."""
        for pid in set(processes.children(os.getpid())) - self._awaited.keys():
            os.waitpid(pid, os.WNOHANG)

    def close(self) -> None:
        for pid in processes.descendants(os.getpid()):
            processes.kill_beneath(os.getpid(), pid)
        self._closed.close()

    def _spawn(
        self, args: tuple[str, ...], output: int, env: dict[str, str]
    ) -> subprocess.Popen[bytes]:
        process = subprocess.Popen(
            [self.binary, *args],
            env=self.env | env,
            cwd=self.work,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
        self._awaited[process.pid] = process
        return process

    async def _wait(self, process: subprocess.Popen[bytes]) -> int:
        if process.returncode is None:
            await processes.ended(process.pid)
        self._awaited.pop(process.pid, None)
        return process.wait()
