"""How other threads reach the result thread: a deque and a bell, and no lock.

Each step is atomic, so posting is safe from a signal handler or a finalizer, and a
`KeyboardInterrupt` between any two lines leaves nothing half done.
"""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable
from typing import Any

_LINGER = 0.001
_POURING = 4  # this many jobs, close together, mean that more are coming
_CLOSE_TOGETHER = 0.0002
_SHY = 0.02


class Bell:
    """A pipe that wakes a poller. The last reference closes it: a thread may be ringing it."""

    def __init__(self) -> None:
        self.descriptor, self.write_end = os.pipe()
        os.set_blocking(self.write_end, False)

    @staticmethod
    def silence(descriptor: int) -> None:
        os.read(descriptor, 4096)

    def close(self, close: Callable[[int], None] = os.close) -> None:
        if hasattr(self, "descriptor"):
            close(vars(self).pop("descriptor"))
            close(self.write_end)

    __del__ = close


class Inbox:
    """Entries are `(source, item, tag)` for a submitted job, and `(None, action, None)`."""

    def __init__(self) -> None:
        self.entries: deque[tuple[Any, Any, Any]] = deque()
        self.bell: Bell | None = None
        # Whether a new job needs the bell. While jobs pour in, the thread lingers to let them
        # gather instead, and is hurried only by someone who waits.
        self.listening = False
        self.lingering = False
        self.too_late = False  # the thread may send jobs before it next reads the entries
        self.goes_first = False  # an entry has to be read before any job is sent
        self.linger_until = self._read_at = self._shy_until = 0.0
        self._streak = 0

    def is_due(self, now: float) -> bool:
        """The result thread: whether to read the entries now."""
        if self.lingering and now >= self.linger_until:
            self.lingering = False
            if len(self.entries) < _POURING:
                self._shy_until = now + _SHY  # each job may be waiting for the one before
        return self.goes_first or (not self.lingering and bool(self.entries))

    def was_read(self, jobs: int, now: float) -> None:
        self._streak = jobs + (self._streak if now - self._read_at < _CLOSE_TOGETHER else 0)
        self._read_at = now
        if jobs and self._streak >= _POURING and now >= self._shy_until:
            self.linger_until, self.lingering, self._streak = now + _LINGER, True, 0

    def ring(self) -> None:
        if bell := self.bell:
            try:
                # One line with no call before the write, so that no signal can come between the
                # two and leave the thread asleep while later jobs think that it has been woken.
                self.listening = self.lingering = False; os.write(bell.write_end, b"x")  # noqa: E702  # fmt: skip
            except BlockingIOError:
                pass  # it has rung plenty

    def hurry(self) -> None:
        if self.lingering:
            self.ring()
