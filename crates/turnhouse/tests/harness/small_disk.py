import shutil
import subprocess
from pathlib import Path

import pytest

from .house import BINARY


class SmallDisk:
    """The home on a real file system of a few MiB, mounted in a namespace of the test's own."""

    def __init__(self, house, mib=6):
        house.home.mkdir()
        self.size = mib << 20
        mount = f'mount -t tmpfs -o size={mib}m,mode=700 small "$0" && echo mounted && exec cat'
        command = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", mount, house.home]
        self.holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        house.processes.append(self.holder)
        assert self.holder.stdout.readline() == b"mounted\n", "this needs user namespaces"
        enter = ["nsenter", f"--target={self.holder.pid}", "--user", "--mount"]
        house.prefix = [*enter, "--preserve-credentials", BINARY]
        house.env["TURNHOUSE_SOCKET"] = str(house.root / "daemon.sock")
        house.home = Path(f"/proc/{self.holder.pid}/root{house.home}")
        self.filler = house.home / "filler"
        self.filler.write_bytes(bytes(2 << 20))

    def fill(self):
        with pytest.raises(OSError, match="No space left"), self.filler.open("ab") as filler:
            filler.write(bytes(self.size))

    def free_bytes(self):
        return shutil.disk_usage(self.filler).free
