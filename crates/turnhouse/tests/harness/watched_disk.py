"""A house whose writes, syncs and output are journaled, by the shim of `scripts/chaos`."""

import sys
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

from .house import REPOSITORY, House

sys.path.append(str(REPOSITORY / "scripts"))

from faults.disk import Disk, write_records
from faults.journal import Journal, Kind


class WatchedDisk:
    """It must be made before the house runs anything. A moment is a place in the journal."""

    def __init__(self, house, sync_ms):
        self.house = house
        self.journal = Journal(house.root, house.home, sync_ms, with_output=True)
        house.env |= self.journal.env

    def now(self):
        return len(self.journal.read())

    def moments(self, *texts, since=0):
        """When something with all of these texts left for a client, a sidecar or the workspace."""
        found = [
            moment
            for moment, entry in enumerate(self.journal.read()[since:], since)
            if entry.kind == Kind.OUTPUT
            and not entry.path.startswith(str(self.house.home))
            and all(text.encode() in entry.data for text in texts)
        ]
        assert found, f"nothing was sent with {texts}"
        return found

    def syncs(self, since, until=None):
        entries = self.journal.read()[since:until]
        return [entry for entry in entries if entry.kind == Kind.SYNC_START]

    @contextmanager
    def cut_at(self, moment):
        """Gives a second house, with only what had been synced by then."""
        disk = Disk(self.house.home)
        disk.replay(self.journal.read()[:moment])
        with closing(House(Path(tempfile.mkdtemp(dir=self.house.root)))) as survivor:
            survivor.home.mkdir(mode=0o700)
            write_records(survivor.home, disk.synced())
            survivor.cli("start")
            yield survivor
            survivor.cli("audit", "verify")
