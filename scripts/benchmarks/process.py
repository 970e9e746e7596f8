"""What the two products' drivers share: a daemon in a temporary folder, and a socket to it."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

Json = dict[str, Any]
SIDECAR = Path(__file__).with_name("sidecar.py")
PYTHON = [os.path.realpath(sys.executable), "-I", "-S"]
PATIENCE = 120


def wait_until(what: str, condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {PATIENCE} s until {what}")
        time.sleep(0.05)


class Link:
    """Lines of JSON. They are parsed only after the clock has stopped."""

    def __init__(self, path: Path) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(PATIENCE)
        self.socket.connect(str(path))
        self.unread = bytearray()

    def send(self, message: Json) -> None:
        self.socket.sendall(json.dumps(message).encode() + b"\n")

    def through(self, marker: bytes) -> bytes:
        """Reads up to the end of the first line that holds `marker`."""
        searched = 0
        while (at := self.unread.find(marker, searched)) < 0 or b"\n" not in self.unread[at:]:
            searched = at if at >= 0 else max(0, len(self.unread) - len(marker))
            if not (chunk := self.socket.recv(1 << 16)):
                raise ConnectionError(f"the daemon hung up after {self.unread[-300:]!r}")
            self.unread += chunk
        end = self.unread.index(b"\n", at) + 1
        lines = bytes(self.unread[:end])
        del self.unread[:end]
        return lines


class Session(ABC):
    @abstractmethod
    def turn(self, orders: str) -> tuple[float, str]:
        """Gives the seconds until its end was read, and its text."""

    @abstractmethod
    def close(self) -> None: ...


class Daemon(ABC):
    def __init__(self, binary: Path) -> None:
        self.binary = binary
        self.root = Path(tempfile.mkdtemp(prefix="bench-"))
        self.socket = self.root / "socket"
        self.work = self.root / "work"
        self.work.mkdir()
        self.env = {"PATH": os.defpath, "HOME": str(self.root / "user")}
        # A command that ends by becoming the daemon, so that the process id is the daemon's.
        self.launcher: list[str] = []
        self.links: list[Link] = []
        self.process: subprocess.Popen[bytes] | None = None

    @abstractmethod
    def arguments(self) -> list[str]: ...

    @abstractmethod
    def ping(self) -> None: ...

    @abstractmethod
    def session(self, model: str = "plain") -> Session: ...

    def start(self) -> float:
        """Gives the seconds from the start of the process to its first reply."""
        began = time.perf_counter()
        self.process = subprocess.Popen(
            [*self.launcher, self.binary, *self.arguments()],
            env=self.env,
            cwd=self.work,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        while self.process.poll() is None:
            try:
                self.ping()
                return time.perf_counter() - began
            except (FileNotFoundError, ConnectionRefusedError):
                time.sleep(0.0003)
        raise RuntimeError(f"{self.binary} ended with {self.process.returncode}")

    def stop(self) -> None:
        while self.links:
            self.links.pop().socket.close()
        if self.process:
            self.process.terminate()
            self.process.wait()
            self.process = None

    def kill(self) -> None:
        assert self.process
        self.process.kill()
        self.stop()

    def connect(self) -> Link:
        self.links.append(Link(self.socket))
        return self.links[-1]

    def memory(self, field: str) -> float:
        """In MiB, of the daemon's own process."""
        assert self.process
        file = "smaps_rollup" if field.startswith("Pss") else "status"
        text = Path(f"/proc/{self.process.pid}/{file}").read_text()
        return int(text.partition(f"\n{field}:")[2].split()[0]) / 1024

    def descriptors(self) -> int:
        assert self.process
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))

    def cpu_seconds(self) -> float:
        assert self.process
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        user, system = map(int, fields[11:13])
        return (user + system) / os.sysconf("SC_CLK_TCK")

    def wait_until_quiet(self) -> None:
        def is_quiet() -> bool:
            before = self.cpu_seconds()
            time.sleep(0.5)
            return self.cpu_seconds() - before < 0.025

        wait_until("the daemon is quiet", is_quiet)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        shutil.rmtree(self.root)
