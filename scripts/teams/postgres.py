"""A real PostgreSQL server of one's own, on loopback."""

import os
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

UNPACKED = Path(__file__).parents[2] / "target/postgres"
PASSWORD = "admin-secret"


def programs() -> Path:
    """The folder of the installed server, or of the one that `scripts/test` has unpacked."""
    on_path = shutil.which("postgres")
    found = [Path(on_path).resolve()] if on_path else []
    for root in (Path("/"), UNPACKED):
        found += sorted(root.glob("usr/lib/postgresql/*/bin/postgres"), reverse=True)
    if not found:
        raise FileNotFoundError("there is no PostgreSQL; run scripts/test, which unpacks one")
    return found[0].parent


class Postgres:
    """It has the default settings, but for those that it is given, and asks for passwords."""

    def __init__(self, folder: Path, **settings: object) -> None:
        self.folder, self.settings, self.bin = folder, settings, programs()
        libraries = ":".join(map(str, UNPACKED.glob("usr/lib/*-linux-gnu")))
        self.env = {"LD_LIBRARY_PATH": libraries, "PATH": os.environ["PATH"]}
        # It refuses to run as root.
        self.prefix = [] if os.geteuid() else ["unshare", "--map-user=1000", "--map-group=1000"]
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "password").write_text(PASSWORD)
        options = ["-U", "admin", "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8"]
        command = [*self.prefix, str(self.bin / "initdb"), *options, "--no-locale", "-N", "data"]
        subprocess.run(command, cwd=folder, env=self.env, check=True, capture_output=True)
        # Bound and not listening, so that nothing else takes the port while the server is down.
        self.holder = socket.socket()
        self.holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.holder.bind(("127.0.0.1", 0))
        self.port: int = self.holder.getsockname()[1]
        self.start()

    def start(self) -> None:
        fixed = {"port": self.port, "listen_addresses": "127.0.0.1", "unix_socket_directories": ""}
        flags = [f"--{name}={value}" for name, value in (fixed | self.settings).items()]
        with (self.folder / "log").open("a") as log:
            command = [*self.prefix, str(self.bin / "postgres"), "-D", "data", *flags]
            self.process = subprocess.Popen(command, cwd=self.folder, env=self.env, stderr=log)
        while self.psql(self.url("postgres"), "SELECT 1").returncode:
            if self.process.poll() is not None:
                raise RuntimeError((self.folder / "log").read_text())
            time.sleep(0.02)

    def crash(self) -> None:
        """Ends it with no checkpoint, so that its next start has to recover."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()

    def close(self) -> None:
        self.crash()
        self.holder.close()

    def url(self, database: str) -> str:
        return f"postgres://admin:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def create(self, database: str) -> str:
        self.sql(self.url("postgres"), f"CREATE DATABASE {database}")
        return self.url(database)

    def sql(self, url: str, statements: str) -> list[str]:
        """Gives the rows, each with `|` between its columns."""
        done = self.psql(url, statements)
        if done.returncode:
            raise RuntimeError(done.stderr)
        return done.stdout.splitlines()

    def client(self, name: str) -> str:
        """A machine that had only the clients has them apart from the unpacked server."""
        return shutil.which(name, path=f"{self.bin}:{os.environ['PATH']}") or name

    def psql(self, url: str, statements: str) -> subprocess.CompletedProcess[str]:
        command = [self.client("psql"), "-XAtq", "-v", "ON_ERROR_STOP=1", url]
        return subprocess.run(
            command, input=statements, env=self.env, capture_output=True, text=True
        )
