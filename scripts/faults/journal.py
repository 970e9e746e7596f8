"""Builds the shim `journal.c`, and reads what it wrote."""

import struct
import subprocess
from collections.abc import Iterator
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

HEADER = struct.Struct("=IIQQII16s")
END = b"\xffEND"


class Kind(IntEnum):
    # With O_CREAT, whether or not the file was there.
    OPEN = 0
    WRITE = 1
    TRUNCATE = 2
    RENAME = 3
    UNLINK = 4
    SYNC_START = 5
    SYNC_END = 6
    # A write to anything but a record.
    OUTPUT = 7


class Entry(NamedTuple):
    kind: Kind
    thread_id: int
    thread: str
    inode: int
    path: str
    # For a truncation, the new length.
    offset: int
    # For a renaming, the new path.
    data: bytes


class Journal:
    """What the processes that have `env` did to the records of `home`, in the order they did it."""

    def __init__(self, folder: Path, home: Path, sync_ms: float, with_output: bool = False) -> None:
        library, source = folder / "journal.so", Path(__file__).with_suffix(".c")
        subprocess.run(["cc", "-O1", "-shared", "-fPIC", "-o", library, source], check=True)
        self._path = folder / "journal"
        self.clear()
        self.env = {
            "LD_PRELOAD": str(library),
            "JOURNAL_FILE": str(self._path),
            "JOURNAL_HOME": str(home),
            "JOURNAL_SYNC_US": str(round(sync_ms * 1000)),
        }
        if with_output:
            self.env["JOURNAL_OUTPUT"] = "1"

    def read(self) -> list[Entry]:
        return list(_parse(self._path.read_bytes()))

    def clear(self) -> None:
        self._path.write_bytes(b"")


def _parse(raw: bytes) -> Iterator[Entry]:
    """Stops at an entry that is still being written, or that a kill cut short."""
    at = 0
    while (path_at := at + HEADER.size) <= len(raw):
        kind, id, inode, offset, path_length, data_length, name = HEADER.unpack_from(raw, at)
        data_at = path_at + path_length
        end_at = data_at + data_length
        if not raw.startswith(END, end_at):
            return
        thread, path = name.partition(b"\0")[0].decode(), raw[path_at:data_at].decode()
        yield Entry(Kind(kind), id, thread, inode, path, offset, raw[data_at:end_at])
        at = end_at + len(END)
