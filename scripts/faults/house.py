"""A home of the round's own, and the daemon and commands that run in it."""

import asyncio
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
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
[daemon]
idle_stop_ms = 1000
relay_bytes = 32768
audit_rotate_bytes = 131072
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
        self._daemon: subprocess.Popen[bytes] | None = None
        self._awaited: set[int] = set()
        # The built-in endpoints that are tried unasked lead to a port where nothing can listen.
        self._closed = socket.socket()
        self._closed.bind(("127.0.0.1", 0))
        nowhere = f"http://127.0.0.1:{self._closed.getsockname()[1]}"
        self._env = {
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
            await self.command("trust", "grant", id, "--yes")

    async def attempt(self, *args: str) -> tuple[int, str]:
        """Runs a command, and gives its exit code and output."""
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

    async def end(self, signal: int) -> int:
        self.require_daemon()
        self.listening.clear()
        self.daemon.send_signal(signal)
        return await self._wait(self.daemon)

    def require_daemon(self) -> None:
        if (code := self.daemon.poll()) is not None:
            raise BrokenError(f"the daemon ended by itself, with {code}; see {self.output}")

    def reap(self) -> None:
        """Collects the orphans that have ended."""
        for pid in set(processes.children(os.getpid())) - self._awaited:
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
            env=self._env | env,
            cwd=self.work,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
        self._awaited.add(process.pid)
        return process

    async def _wait(self, process: subprocess.Popen[bytes]) -> int:
        await processes.ended(process.pid)
        self._awaited.discard(process.pid)
        return process.wait()
