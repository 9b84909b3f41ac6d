"""`Job`: a `Future` that costs almost nothing until someone waits for it.

In place of a `Condition`, a job has a list, its gate. Whoever wants to hear of the job's end
appends something and then looks whether it has ended; the result thread appends the final state and
then tells all that it finds. Appending is atomic, so one of the two always sees the other.
"""

from __future__ import annotations

import threading
from _thread import allocate_lock
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future
from concurrent.futures._base import CANCELLED_AND_NOTIFIED as CANCELLED
from concurrent.futures._base import FINISHED, PENDING
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any, TypeVar

from procpool.errors import JobKilled
from procpool.result import Uncollected

if TYPE_CHECKING:
    from procpool.submission import Submissions

T = TypeVar("T")

_numbers = count(1)


class _Watch:
    """What `wait` and `as_completed` expect of a future."""

    __slots__ = ("condition", "waiters")

    def __init__(self) -> None:
        self.condition = threading.RLock()  # they only ever acquire and release it
        self.waiters: list[Any] = []


class Job(Future[T]):
    """A submitted call."""

    _exception: BaseException | None = None
    _uncollected: Uncollected | None = None
    _attempts = 1
    _done_callbacks = ()

    def __init__(self, source: Submissions, name: str) -> None:
        self._source = source
        self._gate: list[Any] = []
        self._state = PENDING
        self._result: Any = None
        self._number = next(_numbers)
        self.name = name

    @property
    def id(self) -> str:
        return self._source.options.id or f"job-{self._number}"

    @property
    def attempts(self) -> int:
        """How many times it has been started."""
        supervisor = self._source.supervisor
        so_far = None if self.done() else supervisor.ask(lambda: supervisor.control.attempts(self))
        return self._attempts if self.done() else so_far or 0

    def running(self) -> bool:
        supervisor = self._source.supervisor
        return not self.done() and self in (supervisor.ask(supervisor.control.running) or ())

    def done(self) -> bool:
        return self._final_state() is not None

    def cancelled(self) -> bool:
        return self._final_state() is CANCELLED

    def cancel(self) -> bool:
        """True means that the job never starts."""
        if not self.done():
            supervisor = self._source.supervisor
            supervisor.ask(lambda: supervisor.control.cancel(self))
        return self.cancelled()

    def kill(self) -> bool:
        """End the job now, with `JobKilled`, or cancel it if it has never started.

        Returns False if it had already ended.
        """
        supervisor = self._source.supervisor
        return not self.done() and bool(supervisor.ask(lambda: supervisor.control.kill(self)))

    def result(self, timeout: float | None = None) -> T:
        if self._state is not FINISHED:
            self._wait(timeout)
        if self._exception is None:
            return self._result  # type: ignore[no-any-return]
        try:
            raise self.exception()  # type: ignore[misc]
        finally:
            del self  # or the traceback would hold the job, which holds the exception

    def exception(self, timeout: float | None = None) -> BaseException | None:
        if self._state is not FINISHED:
            self._wait(timeout)
        if self._uncollected:
            self._uncollected.error = None
        return self._exception

    def add_done_callback(self, fn: Callable[[Job[T]], object]) -> None:  # type: ignore[override]
        cell = [fn]
        if not self.done():
            self._source.supervisor.callbacks.start()
            self._gate.append(cell)
        if self.done():
            self._call(cell)

    def __repr__(self) -> str:
        state = "failed" if self._exception is not None else "done" if self.done() else "not done"
        return f"<Job {self.id} {self.name}: {'cancelled' if self.cancelled() else state}>"

    def _final_state(self) -> str | None:
        if self._state is not PENDING:
            return self._state
        gate = self._gate
        return FINISHED if FINISHED in gate else CANCELLED if CANCELLED in gate else None

    def _wait(self, timeout: float | None) -> None:
        lock = allocate_lock()
        lock.acquire()
        self._gate.append(lock)
        try:
            if self._final_state() is None:
                self._source.supervisor.expect_outcome()
                lock.acquire(
                    True, -1 if timeout is None else min(max(timeout, 0), threading.TIMEOUT_MAX)
                )
        finally:
            self._gate.remove(lock)
        state = self._final_state()
        if state is not FINISHED:
            raise CancelledError if state else TimeoutError

    def _call(self, cell: list[Callable[[Job[T]], object]]) -> None:
        """Both threads may get here with one cell; the one that empties it makes the call."""
        try:
            callback = cell.pop()
        except IndexError:
            return
        self._source.supervisor.callbacks.guarded(callback, self)

    def _watch(self) -> _Watch:
        gate = self._gate
        if gate and type(gate[0]) is _Watch:
            return gate[0]
        if not any(type(entry) is _Watch for entry in gate):
            gate.append(_Watch())
        for entry in gate[:]:
            if type(entry) is _Watch:
                return entry
            if type(entry) is str:
                self._state = entry  # it ended before anyone watched, so nobody is to be told
        raise AssertionError

    @property
    def _condition(self) -> Any:  # type: ignore[override]
        return self._watch().condition

    @property
    def _waiters(self) -> list[Any]:  # type: ignore[override]
        return self._watch().waiters

    # The result thread

    def _end(self, error: BaseException | None, attempts: int, collected: bool) -> None:
        """It has failed, or without an error been cancelled."""
        self._exception, self._attempts = error, attempts
        if error is not None and not collected and not isinstance(error, JobKilled):
            self._uncollected = Uncollected(self._source.label(self), error)
        state = CANCELLED if error is None else FINISHED
        self._gate.append(state)
        self._announce(state)

    def _announce(self, state: str) -> None:
        entries = self._gate[:]
        watch = next((each for each in entries if type(each) in (_Watch, str)), None)
        callbacks = self._source.supervisor.callbacks
        if type(watch) is not _Watch:
            self._state = state
        elif not self._tell_watchers(watch, state):
            # `wait` holds it for long with many futures, and for ever if it was interrupted.
            callbacks.notify_later(partial(self._tell_watchers, watch, state))
        for entry in entries:
            if type(entry) is list:
                callbacks.call(partial(self._call, entry))
            elif type(entry) not in (_Watch, str):
                entry.release()

    def _tell_watchers(self, watch: _Watch, state: str) -> bool:
        if not watch.condition.acquire(blocking=False):
            return False
        try:
            self._state = state
            for waiter in watch.waiters:
                if state is CANCELLED:
                    waiter.add_cancelled(self)
                elif self._exception is None:
                    waiter.add_result(self)
                else:
                    waiter.add_exception(self)
        finally:
            watch.condition.release()
        return True


def succeed(jobs: Sequence[Job[Any]], values: Sequence[Any]) -> None:
    for job, value in zip(jobs, values, strict=False):
        job._result = value
        gate = job._gate
        gate.append(FINISHED)
        if gate[0] is FINISHED:
            job._state = FINISHED
        else:
            job._announce(FINISHED)
