"""What a pool has done so far, in constant memory."""

from __future__ import annotations

from collections import deque

from procpool.scheduling.work import Outcome

_RECENT = 1024
_SAMPLES = 8


class Tally:
    def __init__(self, now: float) -> None:
        self.since = now
        self.succeeded = self.failed = self.cancelled = self.retries = 0
        self.submissions_ended = 0
        self.busy_seconds = 0.0
        # For the latest groups of jobs: how many, their wait, and a sample of their run times.
        self.recent: deque[tuple[int, float, list[float]]] = deque(maxlen=_RECENT)
        self.per_second: deque[list[int]] = deque([[int(now), 0]], maxlen=11)  # second, jobs ended
        self._worker_seconds = 0.0
        self._workers, self._workers_since = 0, now

    def count(self, outcome: Outcome, now: float) -> None:
        count = len(outcome.values)
        if outcome.span.origin is None:
            self.submissions_ended += count
        if outcome.cancelled:
            self.cancelled += count
            return
        self.failed += len(outcome.errors)
        self.succeeded += count - len(outcome.errors)
        if self.per_second[-1][0] == int(now):
            self.per_second[-1][1] += count
        else:
            self.per_second.append([int(now), count])
        if outcome.pid is not None:
            busy = count * outcome.seconds
            self.busy_seconds += busy
            durations = outcome.durations
            sample = durations[:: count // _SAMPLES + 1] if durations else [outcome.seconds]
            self.recent.append((count, now - outcome.span.since - busy, sample))

    def worker_seconds(self, workers: int, now: float) -> float:
        """Note how many workers there now are, and return the time that all have lived."""
        self._worker_seconds += self._workers * (now - self._workers_since)
        self._workers, self._workers_since = workers, now
        return self._worker_seconds
