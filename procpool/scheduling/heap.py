"""A priority queue that is as quick with a million entries as with a thousand."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from heapq import heapify, heappop, heappush
from itertools import chain
from typing import Any

_RUN = 1024


class Heap:
    """Popping from one huge heap misses the cache at every level, which doubles the cost of a job.

    So entries are sorted into runs while they are fresh, and only the least of each run is in the
    heap. `top[0]` is the least entry of all, and `top` is empty only if the whole is.
    """

    def __init__(self) -> None:
        self.top: list[Any] = []
        self._behind: dict[int, list[Any]] = {}  # by the id of a run's least: the rest, descending

    def push(self, entry: Any) -> None:
        top, behind = self.top, self._behind
        heappush(top, entry)
        if len(top) - len(behind) > _RUN:
            run = sorted((each for each in top if id(each) not in behind), reverse=True)
            top[:] = [each for each in top if id(each) in behind]
            top.append(least := run.pop())
            behind[id(least)] = run
            heapify(top)

    def pop(self) -> Any:
        entry = heappop(self.top)
        if run := self._behind.pop(id(entry), None):
            heappush(self.top, least := run.pop())
            if run:
                self._behind[id(least)] = run
        return entry

    def keep(self, wanted: Callable[[Any], object]) -> None:
        entries = list(filter(wanted, self))
        self.top.clear()
        self._behind.clear()
        for entry in entries:
            self.push(entry)

    def __iter__(self) -> Iterator[Any]:
        """In no order."""
        return chain(self.top, *self._behind.values())
