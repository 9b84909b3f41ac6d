"""Writing from a thread of its own.

A system call for each row would cost more than a small job does, yet a row must not sit in a buffer
while the next job runs. And Ctrl-C lands on the main thread, so it cannot cut a row in two.
"""

from __future__ import annotations

import os
import select
import sys
import threading
import time
from queue import SimpleQueue

from procpool.mailbox import Mailbox

TICK = 0.05
MOST_HELD = 256 * 1024


class Spool:
    def __init__(self, descriptor: int) -> None:
        self.fault: OSError | None = None
        self._descriptor = descriptor
        self._on_terminal = os.isatty(descriptor)
        self._texts: list[str] = []
        self._held = 0
        self._orders = Mailbox[str]()
        self._taken: SimpleQueue[None] = SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="procpool-output", daemon=True)
        self._thread.start()

    def add(self, text: str) -> None:
        """Waits if the reader is behind."""
        self._texts.append(text)
        self._held += len(text)
        if self._held > MOST_HELD:
            self._held = 0
            self._orders.put("take")
            self._taken.get()

    def close(self, patience: float | None) -> None:
        """Write what is left, and close the descriptor."""
        self._orders.put("close")
        self._thread.join(patience)

    def _serve(self) -> None:
        order = None
        while order != "close":
            ordered = self._orders.wait(time.monotonic() + TICK)
            order = self._orders.items.popleft() if ordered else None
            texts = self._texts[:]
            del self._texts[: len(texts)]
            if order == "take":
                self._taken.put(None)
            try:
                if texts and not self.fault:
                    self._show("".join(texts))
                if order == "close":
                    os.close(self._descriptor)
            except OSError as error:
                self.fault = error

    def _show(self, text: str) -> None:
        if not self._on_terminal:
            self._write(text)
            return
        from tqdm import tqdm

        # The progress bar shares the screen, so it is lifted meanwhile.
        with tqdm.external_write_mode(sys.stderr, nolock=True):
            self._write(text)

    def _write(self, text: str) -> None:
        data = memoryview(text.encode("utf-8", "backslashreplace"))
        while data:
            try:
                data = data[os.write(self._descriptor, data) :]
            except BlockingIOError:  # Another program that shares it has made it non-blocking.
                select.select([], [self._descriptor], [])
