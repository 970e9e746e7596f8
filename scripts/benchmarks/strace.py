"""Counts a daemon's syncs, and slows them down, with strace."""

import re
import shutil

from .process import Daemon

CALLS = "fsync,fdatasync"
# A call that another thread interrupts takes two lines. This matches only the first.
CALL_START = re.compile(r"^\d+ +([\d.]+) f(?:data)?sync\(", re.MULTILINE)


def is_installed() -> bool:
    return shutil.which("strace") is not None


class SyncTrace:
    """Traces the daemon from its next start."""

    def __init__(self, daemon: Daemon, delay_ms: int = 0) -> None:
        self.log = daemon.root / "strace.log"
        # With -D the tracer steps aside, so signals and /proc still reach the daemon itself.
        options = ["-D", "-f", "--seccomp-bpf", "-ttt", "-e", f"trace={CALLS}", "-o", str(self.log)]
        if delay_ms:
            options += ["-e", f"inject={CALLS}:delay_exit={delay_ms * 1000}"]
        daemon.launcher = [shutil.which("strace") or "strace", *options]

    def counts(self, spans: list[tuple[float, float]]) -> list[int]:
        """How many syncs began in each span of `time.time()`."""
        starts = [float(start) for start in CALL_START.findall(self.log.read_text())]
        if not starts:
            raise RuntimeError("strace saw no sync at all; is ptrace allowed here?")
        return [sum(began <= start < ended for start in starts) for began, ended in spans]
