"""The progress bar."""

from __future__ import annotations

import sys
import threading
from typing import Any

from tqdm import tqdm


class _Bar(tqdm):  # type: ignore[type-arg]
    # tqdm would otherwise leave a thread and a named semaphore behind.
    monitor_interval = 0
    _lock = threading.RLock()


class Progress:
    """Shows jobs ended, their rate, the time left and the failures, on standard error."""

    def __init__(self, total: int | None, name: str) -> None:
        self._bar: Any = _Bar(
            total=total,
            desc=name,
            unit="job",
            file=sys.stderr,
            dynamic_ncols=True,
            miniters=1,
            smoothing=0.1,
        )

    @property
    def total(self) -> int | None:
        total: int | None = self._bar.total
        return total

    @total.setter
    def total(self, total: int | None) -> None:
        self._bar.total = total

    def update(self, done: int, failed: int) -> None:
        """Both are running totals."""
        if failed:
            self._bar.set_postfix_str(f"{failed} failed", refresh=False)
        self._bar.update(done - self._bar.n)

    def close(self) -> None:
        self._bar.close()
