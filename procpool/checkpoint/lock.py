"""The lock that keeps a checkpoint to one run.

SQLite's own is a POSIX lock, which a process loses when it closes any descriptor of the file, as it
does by copying it. This one belongs to a descriptor, and SQLite's other users respect it.
"""

from __future__ import annotations

import fcntl
import os
import struct
import sys
import time

_PATIENCE = 0.5  # seconds
_PAUSE = 0.01
_held: set[Lock] = set()


class Lock:
    """Creates the file if need be. Raises `BlockingIOError` if it is in use."""

    def __init__(self, path: str) -> None:
        self._file = open(path, "ab", buffering=0)  # noqa: SIM115
        _held.add(self)
        deadline = time.monotonic() + _PATIENCE
        try:
            while not self._try(locked=True):
                if time.monotonic() > deadline:
                    raise BlockingIOError
                time.sleep(_PAUSE)
        except BaseException:
            self._forget()
            raise

    def release(self) -> None:
        if not self._file.closed:
            # Closing is not enough while a child that is being started has the descriptor too.
            self._try(locked=False)
            self._forget()

    def _forget(self) -> None:
        _held.discard(self)
        self._file.close()

    def _try(self, locked: bool) -> bool:
        try:
            if sys.platform == "linux":
                kind = fcntl.F_WRLCK if locked else fcntl.F_UNLCK
                whole_file = struct.pack("hhqqi4x", kind, os.SEEK_SET, 0, 0, 0)
                fcntl.fcntl(self._file, fcntl.F_OFD_SETLK, whole_file)
            else:  # Elsewhere, `flock` and POSIX locks exclude each other.
                fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB if locked else fcntl.LOCK_UN)
        except (BlockingIOError, PermissionError):
            return False
        return True


def _forget_all() -> None:
    """A forked child must not keep the file locked after its parent has gone."""
    for lock in list(_held):
        lock._forget()


os.register_at_fork(after_in_child=_forget_all)
