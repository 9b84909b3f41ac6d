"""A joblib back end. Importing this module registers it as "procpool".

    with joblib.parallel_config(backend="procpool", n_jobs=4):
        GridSearchCV(model, grid).fit(X, y)

Further keywords of `parallel_config` or `Parallel` are those of `Pool`.
"""

from __future__ import annotations

import os
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import repeat
from operator import is_, itemgetter
from typing import Any

import joblib
from joblib.parallel import (
    AutoBatchingMixin,
    FallbackToBackend,
    ParallelBackendBase,
    SequentialBackend,
)

from procpool.errors import add_note
from procpool.future import Job
from procpool.pool import Pool
from procpool.wire.arrays import Capturer
from procpool.wire.parcels import Call

__all__ = ["ProcpoolBackend", "close"]

if not hasattr(ParallelBackendBase, "submit"):
    raise ImportError(f"the back end needs joblib 1.5 or later, and this is {joblib.__version__}")

# What joblib passes to every back end. Large arrays need no files or settings here.
_JOBLIBS_OWN = {"context", "max_nbytes", "mmap_mode", "prefer", "require", "temp_folder", "verbose"}
# Options that would mean something else for a batch than for a task.
_PER_TASK = {"retry", "time_limit", "memory_limit", "rate", "max_tasks_per_child"}
_IDLE_TIMEOUT = 300

_warm: dict[int, tuple[dict[str, Any], Pool]] = {}  # by process, since a forked child needs its own


def close() -> None:
    """End the workers that are kept warm between calls. The next call starts others."""
    if kept := _warm.pop(os.getpid(), None):
        kept[1].shutdown()


def _pool_for(settings: dict[str, Any]) -> Pool:
    """The last pool if it fits. One that is replaced ends when the calls that use it do."""
    kept = _warm.get(os.getpid())
    if not kept or not _same(kept[0], settings) or kept[1]._engine.supervisor.refusal:
        kept = _warm[os.getpid()] = settings, Pool(**settings)
    return kept[1]


def _same(old: dict[str, Any], new: dict[str, Any]) -> bool:
    try:
        return old == new
    except (TypeError, ValueError):
        return False  # arrays in initargs


class ProcpoolBackend(ParallelBackendBase):  # type: ignore[misc]
    """One of these may serve many `Parallel` objects at once, so each gets a `ProcpoolCall`."""

    supports_retrieve_callback = True
    supports_inner_max_num_threads = True

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise ValueError("n_jobs == 0 in Parallel has no meaning")
        if n_jobs is None:
            return 1
        return n_jobs if n_jobs > 0 else max(int(joblib.cpu_count()) + 1 + n_jobs, 1)

    def configure(self, n_jobs: int = 1, parallel: Any = None, **given: Any) -> int:
        if self.effective_n_jobs(n_jobs) == 1:
            raise FallbackToBackend(SequentialBackend(nesting_level=self.nesting_level))
        call = ProcpoolCall(
            nesting_level=self.nesting_level,
            inner_max_num_threads=self.inner_max_num_threads,
            **self.backend_kwargs,
        )
        raise FallbackToBackend(call)


class ProcpoolCall(AutoBatchingMixin, ProcpoolBackend):  # type: ignore[misc]
    """The back end of one `Parallel` object, whose messages show this name."""

    # A batch costs little to send, and a short one is less likely to hold all the slow tasks.
    MIN_IDEAL_BATCH_DURATION = 0.02
    MAX_IDEAL_BATCH_DURATION = 0.2

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self._jobs: set[Job[Any]] = set()
        self._changed = threading.Condition()
        self._aborted = False
        self._function: object = None  # of the last task
        self._handle: object = None
        self._capturer = Capturer()

    def configure(self, n_jobs: int = 1, parallel: Any = None, **given: Any) -> int:
        self.parallel, workers = parallel, self.effective_n_jobs(n_jobs)
        settings = {
            "max_workers": workers,
            "min_workers": 0,
            "idle_timeout": _IDLE_TIMEOUT,
            "threads_per_worker": self.inner_max_num_threads,
        }
        settings |= {
            k: v for k, v in (self.backend_kwargs | given).items() if k not in _JOBLIBS_OWN
        }
        if "fallback" in settings:
            raise TypeError("the joblib back end cannot honour fallback; catch errors in the task")
        self._singly = not _PER_TASK.isdisjoint(settings)
        self._pool = _pool_for(settings)
        return workers

    def compute_batch_size(self) -> int:
        return 1 if self._singly else int(super().compute_batch_size())

    def start_call(self) -> None:
        self._aborted = False

    def stop_call(self) -> None:
        self._function = self._handle = None
        self._capturer.clear()

    def terminate(self) -> None:
        self.reset_batch_stats()

    def submit(self, func: Any, callback: Callable[[Any], None]) -> Job[Any] | None:
        try:
            func.items = self._capturer.capture(self._compact(func.items))
            job = self._pool.submit(func)
        except BaseException as error:
            # joblib submits from callbacks, where an exception would leave it waiting for ever.
            if isinstance(error, KeyboardInterrupt):
                raise
            callback(error)
            return None
        with self._changed:
            self._jobs.add(job)
        job.add_done_callback(partial(self._on_done, func, callback))
        if self._aborted:
            job.kill()
        return job

    def _compact(self, tasks: list[Any]) -> object:
        """What loads as these tasks. Most share a function, and columns pickle faster."""
        function = tasks[0][0]
        if not all(map(is_, map(itemgetter(0), tasks), repeat(function))):
            return tasks
        arguments, keywords = (list(map(itemgetter(column), tasks)) for column in (1, 2))
        functions = Call(repeat, self._sent_once(function))
        return Call(zip, functions, arguments, keywords if any(keywords) else Call(repeat, {}))

    def _sent_once(self, function: object) -> object:
        """A function that batch after batch has, with all that is bound to it, travels once."""
        if function is not self._function:
            self._function, self._handle = function, None
            return function
        if self._handle is None:
            try:
                self._handle = self._pool.share(self._capturer.capture(function))
            except Exception:
                self._handle = function  # submitting it says what is wrong
        return self._handle

    def _on_done(self, batch: object, callback: Callable[[Job[Any]], None], job: Job[Any]) -> None:
        """`batch` has had to live until now, for its result to find its classes."""
        try:
            if not job.cancelled():
                job.exception()  # joblib raises the first failure; the others are not to be logged
            if job in self._jobs:
                callback(job)
        finally:
            with self._changed:
                self._jobs.discard(job)
                if self._is_over():
                    self._changed.notify_all()

    def retrieve_result_callback(self, out: Job[Any] | BaseException) -> Any:
        error = out if isinstance(out, BaseException) else out.exception()
        if error is None:
            return out.result()  # type: ignore[union-attr]
        if error.__traceback__:  # joblib drops it
            frames = "".join(traceback.format_tb(error.__traceback__)).rstrip()
            add_note(error, f"It was raised here (most recent call last):\n{frames}")
        raise error

    def _is_over(self) -> bool:
        return not self._jobs or bool(self.parallel._aborting)

    @contextmanager
    def retrieval_context(self) -> Iterator[None]:
        """joblib looks for results every 10 ms. Waiting here for them all saves the last wait."""
        if not self.parallel.return_generator and self.parallel.timeout is None:
            with self._changed:
                self._changed.wait_for(self._is_over)
        yield

    def abort_everything(self, ensure_ready: bool = True) -> None:
        """End this call's tasks. Other calls' go on, and idle workers stay warm."""
        self._aborted = True
        with self._changed:
            jobs, self._jobs = self._jobs, set()
        for job in [job for job in jobs if not job.cancel()]:
            job.kill()


joblib.register_parallel_backend("procpool", ProcpoolBackend)
