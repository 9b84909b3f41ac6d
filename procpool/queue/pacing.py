"""How long a runner waits between looks at the database.

Whoever may have made work for a runner rings the database's bell. A ring is only a hint: it can be
lost, or come before the commit of a caller's own transaction. So a runner looks at once, and then
at ever longer intervals until the next ring.
"""

from __future__ import annotations

import selectors
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from procpool.queue.database import RING_GAP, Database
from procpool.queue.errors import DatabaseError

POLL = 0.025
"""The longest wait of a runner that cannot hear the bell, and the shortest of a busy one."""

REST = 0.5
"""The longest wait of one that can."""

_RING_SPACING = 0.0005  # A flood of rings must not take the runner's time.
_LISTEN_AGAIN = 2.0


class Pace:
    def __init__(self, database: Database, wake: Callable[[], None]) -> None:
        self._database = database
        self._wake = wake
        self._hears_bell = False
        self._stirred = time.monotonic()
        self._closing = threading.Event()

    def stir(self) -> None:
        """Something has happened, so more may follow."""
        self._stirred = time.monotonic()

    def pause(self, next_due: float, has_room: bool) -> float:
        """`next_due` is when a timer in the database runs out, by the monotonic clock."""
        now = time.monotonic()
        pause = min((now - self._stirred) / 2, next_due - now, REST if self._hears_bell else POLL)
        return max(pause, RING_GAP if has_room else POLL)

    @contextmanager
    def listening(self) -> Iterator[None]:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            thread = threading.Thread(
                target=self._keep_listening, args=[theirs], name="procpool-bell", daemon=True
            )
            thread.start()
            try:
                yield
            finally:
                self._closing.set()
                ours.send(b".")
                thread.join()

    def _keep_listening(self, interruption: socket.socket) -> None:
        while True:
            with suppress(OSError, DatabaseError):
                self._listen(interruption)
            self._hears_bell = False
            if self._closing.wait(_LISTEN_AGAIN):
                return

    def _listen(self, interruption: socket.socket) -> None:
        with self._database.bell() as (descriptor, silence), selectors.PollSelector() as selector:
            selector.register(descriptor, selectors.EVENT_READ)
            selector.register(interruption, selectors.EVENT_READ)
            self._hears_bell = True
            while selector.select() and not self._closing.is_set():
                silence()
                self.stir()
                self._wake()
                time.sleep(_RING_SPACING)
