"""Marks of files by content, for those that a program may write again in each run, unchanged."""

from __future__ import annotations

import fcntl
import hashlib
import os
from collections.abc import Collection, Mapping
from contextlib import ExitStack, suppress
from typing import Any

from procpool.checkpoint import files, schema

_MOST_READ = 64 << 20  # bytes, for all files together
_KERNEL_FILES = ("/dev/std", "/dev/fd/", "/proc/", "/sys/")

Mark = list[Any]  # size, modification time, and the content's digest if it was read


def by_content(names: Collection[str], seen: Mapping[str, Mark], folder: str) -> dict[str, Mark]:
    """The marks in `seen` with digests added, less those of this program's own output."""
    held = _open_files() if names else {}
    marks, room = {}, _MOST_READ
    for name in sorted(names, key=lambda name: (seen[name][0], name)):
        if name.startswith(_KERNEL_FILES):
            continue
        size, path = seen[name][0], files.resolve(name, folder)
        with suppress(OSError), ExitStack() as stack:
            # Closing a second descriptor would drop the locks that SQLite holds on the file.
            descriptor = held.get(_identity(os.stat(path)))
            if descriptor is None:
                descriptor = stack.enter_context(open(path, "rb", buffering=0)).fileno()
            being_written = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_WRONLY
            if being_written or schema.is_checkpoint(descriptor):
                continue
            marks[name] = [*seen[name]]
            if (room := room - size) >= 0:
                marks[name].append(hashlib.sha256(os.pread(descriptor, size, 0)).hexdigest()[:32])
    return marks


def was_added_to(name: str, old: Mark, new: Mark | None, folder: str) -> bool:
    """Whether the file has grown, and still starts as it did."""
    if new is None or new[0] <= old[0] or len(old) < 3:
        return False
    return by_content([name], {name: old[:2]}, folder).get(name, old) == old


def alike(old: Mark, new: Mark | None) -> bool:
    if new is None:
        return False
    return bool(old[2] == new[2] if len(old) == len(new) == 3 else old[:2] == new[:2])


def _open_files() -> dict[tuple[int, int], int]:
    held = {}
    for descriptor in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):
            held[_identity(os.fstat(descriptor))] = descriptor
    return held


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino
