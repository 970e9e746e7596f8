"""What a disk may hold of a home's records, worked out from a journal.

It promises only what POSIX does. A sync covers the changes that preceded its start, through any
descriptor, and counts once it has returned. A file's name needs a sync of the folder.
"""

import os
import random
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Generic, TypeAlias, TypeVar

from .journal import Entry, Kind

T = TypeVar("T")
Contents: TypeAlias = dict[str, bytes]

# The same files as `is_record` in journal.c.
RECORDS = ("sessions.db", "sessions.db-wal", "sessions.db-journal", "audit*.jsonl")
LOST, TORN, HOLES = "writes discarded", "writes torn", "files left with holes"
NAMES, LOSSY = "creations, renamings and removals undone", "cuts that lost something"


class Cached(Generic[T]):
    """Something whose changes are volatile until a sync covers them."""

    def __init__(self) -> None:
        self.unsynced: list[T] = []
        self._synced_count = 0

    @property
    def change_count(self) -> int:
        return self._synced_count + len(self.unsynced)

    def sync(self, change_count: int) -> None:
        covered = max(0, change_count - self._synced_count)
        self.persist(self.unsynced[:covered])
        del self.unsynced[:covered]
        self._synced_count += covered

    def persist(self, changes: list[T]) -> None:
        raise NotImplementedError


class File(Cached[Entry]):
    def __init__(self) -> None:
        super().__init__()
        self.synced = bytearray()

    def persist(self, changes: list[Entry]) -> None:
        _apply(self.synced, changes)

    def content(self) -> bytes:
        return bytes(_apply(self.synced.copy(), self.unsynced))

    def cut(self, dice: random.Random, losses: Counter[str]) -> None:
        """Keeps none of the unsynced changes, a prefix whose last write is torn, or any subset."""
        changes, self.unsynced = self.unsynced, []
        if not changes:
            return
        kept: list[Entry] = []
        match dice.choice(["none", "prefix", "subset"]):
            case "prefix":
                kept = changes[: dice.randint(1, len(changes))]
                if len(data := kept[-1].data) > 1:
                    kept[-1] = kept[-1]._replace(data=data[: dice.randrange(1, len(data))])
                    losses[TORN] += 1
            case "subset":
                share = dice.uniform(0.3, 1)
                kept = [change for change in changes if dice.random() < share]
                losses[HOLES] += kept != changes[: len(kept)]
        losses[LOST] += len(changes) - len(kept)
        self.persist(kept)


class Folder(Cached[dict[str, File]]):
    """Each change is the whole listing after it."""

    def __init__(self) -> None:
        super().__init__()
        self.synced: dict[str, File] = {}

    @property
    def listing(self) -> dict[str, File]:
        return self.unsynced[-1] if self.unsynced else self.synced

    def persist(self, changes: list[dict[str, File]]) -> None:
        if changes:
            self.synced = changes[-1]

    def cut(self, dice: random.Random, losses: Counter[str]) -> None:
        """Keeps a prefix, as a file system that logs its metadata does."""
        kept = dice.randint(0, len(self.unsynced))
        losses[NAMES] += len(self.unsynced) - kept
        self.persist(self.unsynced[:kept])
        self.unsynced = []


class Disk:
    """It starts empty, so it must be given the journal from the home's first use."""

    def __init__(self, home: Path) -> None:
        self._home, self._folder = home, Folder()
        self._by_inode: dict[int, File] = {}
        # By thread: what it is syncing, and the count of its changes when that began.
        self._syncs: dict[int, tuple[File | Folder, int]] = {}

    def replay(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            match entry.kind:
                case Kind.WRITE | Kind.TRUNCATE:
                    self._by_inode[entry.inode].unsynced.append(entry)
                case Kind.OPEN | Kind.RENAME | Kind.UNLINK:
                    self._change_names(entry)
                case Kind.SYNC_START:
                    if target := self._synced_by(entry):
                        self._syncs[entry.thread_id] = target, target.change_count
                case Kind.SYNC_END if entry.thread_id in self._syncs:
                    target, change_count = self._syncs.pop(entry.thread_id)
                    target.sync(change_count)

    def cached(self) -> Contents:
        """What a process would read."""
        return {name: file.content() for name, file in self._folder.listing.items()}

    def synced(self) -> Contents:
        """The least that a power cut may leave."""
        return {name: bytes(file.synced) for name, file in self._folder.synced.items()}

    def cut(self, dice: random.Random) -> Counter[str]:
        """Decides the fate of all that is unsynced, and counts the losses."""
        losses: Counter[str] = Counter()
        self._folder.cut(dice, losses)
        for file in self._folder.listing.values():
            file.cut(dice, losses)
        losses[LOSSY] = int(losses.total() > 0)
        return losses

    def rewrite_home(self) -> None:
        """Makes the real files match. No process may have them open."""
        write_records(self._home, self.cached())
        files = self._folder.listing.items()
        self._by_inode = {(self._home / name).stat().st_ino: file for name, file in files}
        self._syncs.clear()

    def _synced_by(self, entry: Entry) -> File | Folder | None:
        if entry.path == str(self._home):
            return self._folder
        # Some other file may have the inode of a record that was removed.
        is_record = any(Path(entry.path).match(pattern) for pattern in RECORDS)
        return self._by_inode.get(entry.inode) if is_record else None

    def _change_names(self, entry: Entry) -> None:
        listing, name = dict(self._folder.listing), os.path.basename(entry.path)
        if entry.kind == Kind.RENAME:
            listing[os.path.basename(entry.data.decode())] = listing.pop(name)
        elif entry.kind == Kind.UNLINK:
            del listing[name]
        elif self._by_inode.get(entry.inode) in listing.values():
            return
        else:
            listing[name] = self._by_inode[entry.inode] = File()
        self._folder.unsynced.append(listing)


def read_records(home: Path) -> Contents:
    return {path.name: path.read_bytes() for pattern in RECORDS for path in home.glob(pattern)}


def write_records(home: Path, contents: Contents) -> None:
    # SQLite never syncs its shared memory, and rebuilds it from the write-ahead log.
    (home / "sessions.db-shm").unlink(missing_ok=True)
    found = read_records(home)
    for name in found.keys() - contents.keys():
        (home / name).unlink()
    for name, content in contents.items():
        if found.get(name) != content:
            # Not truncated first, which would make ext4 write the file out when it is closed.
            with open(os.open(home / name, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                file.write(content)
                file.truncate()


def _apply(content: bytearray, changes: list[Entry]) -> bytearray:
    for change in changes:
        content.extend(bytes(max(0, change.offset - len(content))))
        if change.kind == Kind.TRUNCATE:
            del content[change.offset :]
        else:
            content[change.offset : change.offset + len(change.data)] = change.data
    return content
