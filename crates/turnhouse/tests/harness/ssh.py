"""A real sshd on loopback, reached through a relay that a test can cut."""

import contextlib
import os
import socket
import subprocess
import threading
from pathlib import Path

from .house import BINARY, REPOSITORY

UNPACKED = REPOSITORY / "target" / "sshd"
# Its own mounts give it a user, and a folder that the daemon cannot see.
ENTER = """
    mount --bind "$1/passwd" /etc/passwd && mount --bind "$1/disk" "$1/app" && shift &&
    exec unshare --map-user=1000 --map-group=1000 "$@"
"""


class BuildMachine:
    def __init__(self, folder):
        self.folder, self.disk, self.root = folder, folder / "disk", folder / "app"
        for each in (self.disk, self.root):
            each.mkdir(parents=True)
        for key in ("host", "user"):
            subprocess.run(
                ["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", folder / key], check=True
            )
        (folder / "known_hosts").write_text(f"builder {(folder / 'host.pub').read_text()}")
        (folder / "passwd").write_text(f"builder:*:1000:1000::{folder}:/bin/sh\n")
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        (folder / "sshd_config").write_text(f"""
            ListenAddress 127.0.0.1:{self.port}
            HostKey {folder}/host
            AuthorizedKeysFile {folder}/user.pub
            AuthenticationMethods publickey
            SetEnv PATH={BINARY.parent}:/usr/bin:/bin
            StrictModes no
            PidFile none
        """)
        self.sshd = self.start_sshd()
        self.relay, self.links = socket.create_server(("127.0.0.1", 0)), []
        threading.Thread(target=self.accept, daemon=True).start()

    def start_sshd(self):
        sshd = next(
            path for root in (Path("/"), UNPACKED) if (path := root / "usr/sbin/sshd").exists()
        )
        libraries = os.pathsep.join(map(str, UNPACKED.glob("usr/lib/*-linux-*")))
        serve = [sshd, "-De", "-f", self.folder / "sshd_config"]
        process = subprocess.Popen(
            ["unshare", "-rm", "sh", "-c", ENTER, "sh", self.folder, *serve],
            env={"PATH": os.environ["PATH"], "LD_LIBRARY_PATH": libraries},
            stderr=subprocess.PIPE,
        )
        said = process.stderr.readline()
        assert b"Server listening" in said, said
        return process

    def via(self, key="user"):
        options = {
            "Port": self.relay.getsockname()[1],
            "HostKeyAlias": "builder",
            "UserKnownHostsFile": self.folder / "known_hosts",
            "IdentityFile": self.folder / key,
            "IdentitiesOnly": "yes",
        }
        flags = [f"-o{name}={value}" for name, value in options.items()]
        return ["ssh", "-F", "none", *flags, "builder@127.0.0.1"]

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, far = (
                    self.relay.accept()[0],
                    socket.create_connection(("127.0.0.1", self.port)),
                )
                muted = threading.Event()
                self.links.append((near, far, muted))
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=carry, args=(*ends, muted), daemon=True).start()

    def cut(self):
        for end in self.links[-1][:2]:
            # Cutting one end can make the other's peer hang up first.
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def mute(self):
        """As a pulled cable: nothing arrives, and neither end is told."""
        self.links[-1][2].set()

    def close(self):
        for end in [self.relay, *(end for link in self.links for end in link[:2])]:
            with end, contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        with self.sshd:
            self.sshd.terminate()


def carry(source, sink, muted):
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            if not muted.is_set():
                sink.sendall(data)
        if not muted.is_set():
            sink.shutdown(socket.SHUT_WR)
