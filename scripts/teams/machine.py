"""A team whose machines are homes on this host."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from .postgres import Postgres

Json = dict[str, Any]


class Machine:
    def __init__(self, binary: Path, root: Path, url: str, config: str, nowhere: str) -> None:
        self.binary, self.root, self.name, self.home = binary, root, root.name, root / "home"
        self.home.mkdir(mode=0o700, parents=True)
        (self.home / "config.toml").write_text(f'{config}\n[team]\ndatabase_url = "{url}"\n')
        self.env = {"PATH": os.environ["PATH"], "HOME": str(root / "user")}
        self.env |= {
            "TURNHOUSE_HOME": str(self.home),
            "OLLAMA_HOST": nowhere,
            "HF_ENDPOINT": nowhere,
        }
        self.worker: subprocess.Popen[str] | None = None

    def run(self, *args: str, input: str = "") -> subprocess.CompletedProcess[str]:
        command = [str(self.binary), *args]
        return subprocess.run(command, input=input, env=self.env, capture_output=True, text=True)

    def json(self, *args: str, input: str = "") -> Json:
        """What the command prints, even if it then fails, as `job wait` may."""
        done = self.run(*args, "--json", input=input)
        if not done.stdout:
            raise RuntimeError(f"{' '.join(args)} on {self.name}: {done.stderr}")
        printed: Json = json.loads(done.stdout)
        return printed

    def submit(self, jobs: Iterable[Json], *flags: str) -> Json:
        lines = "\n".join(map(json.dumps, jobs))
        return self.json("job", "submit", "--file", "-", *flags, input=lines)

    def start_worker(self, slots: int) -> None:
        """Returns once it takes jobs."""
        command = [str(self.binary), "worker", "--slots", str(slots)]
        with (self.root / "worker.log").open("a") as log:
            self.worker = subprocess.Popen(
                command, env=self.env, stdout=subprocess.PIPE, stderr=log, text=True
            )
        if not (self.worker.stdout and self.worker.stdout.readline()):
            raise RuntimeError((self.root / "worker.log").read_text())

    def kill_worker(self) -> None:
        if self.worker:
            with self.worker:
                self.worker.kill()
        self.worker = None


class Team:
    """A new server with the schema, and a role for each of `names`."""

    def __init__(self, binary: Path, names: list[str], **settings: object) -> None:
        self.binary, self.root = binary, Path(tempfile.mkdtemp(prefix="team-")).resolve()
        self.postgres = Postgres(self.root / "postgres", **settings)
        self.url = self.postgres.create("team")
        # The endpoints that are tried unasked lead to a port where nothing can listen.
        self.closed = socket.socket()
        self.closed.bind(("127.0.0.1", 0))
        self.machines: list[Machine] = []
        self.admin = self.add("admin", self.url)
        logins = self.admin.json("team", "init", "--machine", *names)["machines"]
        self.urls: dict[str, str] = {login["name"]: login["database_url"] for login in logins}

    def add(self, name: str, url: str, config: str = "") -> Machine:
        nowhere = f"http://127.0.0.1:{self.closed.getsockname()[1]}"
        self.machines.append(Machine(self.binary, self.root / name, url, config, nowhere))
        return self.machines[-1]

    def govern(self, policy: str) -> None:
        (self.root / "policy.toml").write_text(policy)
        self.admin.json("team", "policy", str(self.root / "policy.toml"))

    def sql(self, statements: str) -> list[str]:
        return self.postgres.sql(self.url, f"SET search_path = turnhouse; {statements}")

    def close(self, keep: bool = False) -> None:
        for machine in self.machines:
            machine.kill_worker()
            machine.run("stop")
        self.postgres.close()
        self.closed.close()
        if not keep:
            shutil.rmtree(self.root)
