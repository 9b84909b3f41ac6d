"""The thread that commits results, so that neither the pool nor the consumer waits for the disk."""

from __future__ import annotations

import atexit
import threading
import time
from collections.abc import Callable

from procpool.checkpoint.schema import PlainRow
from procpool.checkpoint.store import Store
from procpool.mailbox import Mailbox

_GATHER_SECONDS = 0.25
_GATHER_BYTES = 8 << 20
_BACKLOG_BYTES = 16 << 20
_ROW_BYTES = 400  # what a row takes in memory besides its outcome


class Writer:
    """It owns the store, and closes it. After a failed write it writes nothing more."""

    def __init__(self, store: Store, at_end: Callable[[], None]) -> None:
        self._store, self._at_end = store, at_end
        # Rows and their size; an event to set once all before it is written; or None, to stop.
        self._queue = Mailbox[tuple[list[PlainRow], int] | threading.Event | None]()
        self._bytes_put = self._bytes_done = 0
        self._error: BaseException | None = None
        self._error_raised = False
        self._stopped = False
        # A daemon, since Python joins other threads before it runs the hook that stops this one.
        self._thread = threading.Thread(target=self._run, name="procpool-checkpoint", daemon=True)
        self._thread.start()
        atexit.register(self.close)

    def put(self, rows: list[PlainRow]) -> None:
        size = sum([len(row[-1]) for row in rows]) + _ROW_BYTES * len(rows)
        self._bytes_put += size
        self._queue.put((rows, size))

    def fail(self, error: BaseException) -> None:
        self._error = self._error or error

    def keep_up(self) -> None:
        """Wait if the disk has fallen behind, and raise if it has failed."""
        if self._bytes_put - self._bytes_done > _BACKLOG_BYTES and not self._stopped:
            written = threading.Event()
            self._queue.put(written)
            while not written.wait(1) and self._thread.is_alive():
                pass
        if self._error:
            self._error_raised = True
            raise self._error

    def stop(self) -> None:
        """Close without waiting. Safe in a finalizer."""
        self._stopped = True
        self._queue.put(None)

    def close(self) -> None:
        self.stop()
        if threading.current_thread() is self._thread:  # The garbage collector runs anywhere.
            return
        self._thread.join()
        self._store.close()
        atexit.unregister(self.close)
        if self._error and not self._error_raised:
            self._error_raised = True
            raise self._error

    def _run(self) -> None:
        while self._commit_next():
            pass
        try:
            self._at_end()
        except Exception as error:
            self.fail(error)
        self._store.close()
        if not self._error:
            atexit.unregister(self.close)

    def _commit_next(self) -> bool:
        rows: list[PlainRow] = []
        size = 0
        self._queue.wait()
        item = self._queue.items.popleft()
        deadline = time.monotonic() + _GATHER_SECONDS
        while isinstance(item, tuple):
            rows += item[0]
            size += item[1]
            if size > _GATHER_BYTES or not self._queue.wait(deadline):
                break
            item = self._queue.items.popleft()
        try:
            if rows and not self._error:
                self._store.append(rows)
        except Exception as error:
            self.fail(error)
        self._bytes_done += size
        if isinstance(item, threading.Event):
            item.set()
        return item is not None
