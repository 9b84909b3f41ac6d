"""`Queue`: everything that a program does with a durable queue."""

from __future__ import annotations

import copy
import math
import os
import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import CancelledError
from typing import TYPE_CHECKING, Any, Self

from procpool import units
from procpool.options import NO_OPTIONS, PARSERS, JobOptions, for_many_jobs
from procpool.queue import adding, editing, periodic, reading
from procpool.queue.encoding import check_text, dumps_exactly
from procpool.queue.errors import DatabaseUnavailable, JobFailed
from procpool.queue.reading import Filter
from procpool.queue.records import JobId, JobRecord, Period, RunnerRecord, Schedule
from procpool.queue.schema import open_database
from procpool.queue.template import Template, make_template

if TYPE_CHECKING:
    from procpool import JobResult

Function = str | Callable[..., Any]


class Queue:
    """Jobs in a SQLite file, or in PostgreSQL by a `postgresql://` URL. Safe from any thread.

    Its tables are made on first use; with `create=False`, their absence is an error.
    """

    def __init__(self, path_or_url: str | os.PathLike[str], *, create: bool = True) -> None:
        self._database = open_database(path_or_url, create)
        self._options = NO_OPTIONS
        self._queue = "default"
        self._unique: bool | str = False
        self._connection: object = None
        self._last_template: tuple[object, Template] | None = None

    @property
    def location(self) -> str:
        """The path or the URL, without its password."""
        return self._database.location

    def options(
        self,
        *,
        queue: str | None = None,
        unique: bool | str | None = None,
        connection: object = None,
        **job_options: object,
    ) -> Self:
        """A view that adds jobs with these options.

        `queue` is a name that runners can choose by. With `unique`, a job is not added while an
        equal one waits: True compares the call, and text compares that text. With `connection`,
        jobs are added in that connection's transaction.
        """
        for name in job_options.keys() - PARSERS.keys():
            hint = units.nearest(name, [*PARSERS, "queue", "unique", "connection"])
            raise TypeError(f"unknown job option {name!r}; {hint}")
        view = copy.copy(self)
        view._options = JobOptions(**job_options).over(self._options)
        view._last_template = None
        if queue is not None:
            view._queue = check_text(queue, "queue", 100)
        if unique is not None:
            view._unique = unique if isinstance(unique, bool) else check_text(unique, "unique", 500)
        if connection is not None:
            view._connection = connection
        return view

    def enqueue(self, function: Function, /, *args: object, **kwargs: object) -> JobId:
        """Add a job and return its id. When this returns, the job is on disk."""
        template, call = self._template(function), _encode(args, kwargs)
        if self._connection is None:
            return adding.add_one(self._database, template, call)
        return adding.add_one(self._database.join(self._connection), template, call)

    def enqueue_many(
        self, function: Function, /, *iterables: Iterable[Any], star: bool = False
    ) -> list[JobId]:
        """Add a job for each item, all or none. Arguments are taken as `Pool.imap` takes them."""
        for_many_jobs(self._options, "enqueue_many")
        if not iterables or (star and len(iterables) > 1):
            raise TypeError("enqueue_many needs an iterable, and with star=True only one")
        template = self._template(function)
        calls: list[adding.Call] = []
        for args in zip(*iterables, strict=False):
            try:
                calls.append(_encode(*_spread(args[0])) if star else _encode(args, {}))
            except (TypeError, ValueError) as error:
                raise type(error)(f"item {len(calls)}: {error}") from None
        if self._connection is not None:
            return adding.add_many(self._database.join(self._connection), template, calls)
        with self._database.transaction() as tx:
            return adding.add_many(tx, template, calls)

    def result(self, id: JobId, timeout: object = None) -> Any:
        """Wait for the job's value. Raises `JobFailed`, `CancelledError` or `TimeoutError`."""
        started = time.monotonic()
        limit = math.inf if timeout is None else units.parse_duration(timeout, "timeout")
        while True:
            try:
                job = self.job(id)
            except DatabaseUnavailable as error:
                situation = f"cannot be read ({error})"
            else:
                if job.finished_at is not None:
                    return _value_of(job)
                situation = f"is still {job.state}"
            waited = time.monotonic() - started
            if waited >= limit:
                raise TimeoutError(f"job {id} {situation} after {limit:g} s")
            time.sleep(min(0.002 + waited / 10, 0.1, limit - waited))

    def cancel(self, id: JobId) -> bool:
        """Cancel a job that is not running or finished. True means that it will not start."""
        return editing.cancel(self._database, id)

    def work(
        self,
        workers: int | None = None,
        *,
        queues: str | Iterable[str] = (),
        lease: object = 30,
        burst: bool = False,
        on_result: Callable[[JobResult], object] | None = None,
        stop: threading.Event | None = None,
        **pool_options: Any,
    ) -> None:
        """Run jobs from `queues`, by default all, on a `Pool(workers, **pool_options)`.

        Returns once `stop` is set and the running jobs have finished, or with `burst` once nothing
        is due or running. SIGTERM does the same and then raises `SystemExit(143)`. `on_result` is
        called on this thread for each job that succeeds or finally fails here, once that is stored.
        """
        from procpool.queue import runner

        runner.work(
            self._database,
            workers,
            [queues] if isinstance(queues, str) else list(queues),
            lease,
            burst,
            on_result,
            stop,
            self._do_chore,
            pool_options,
        )

    def every(
        self,
        every: object,
        function: Function,
        args: Iterable[object] = (),
        kwargs: Mapping[str, object] | None = None,
        *,
        name: str | None = None,
        timezone: str = "UTC",
    ) -> Schedule:
        """Add this job at each tick of an interval or a cron expression.

        `function` may also be "retry-failed", "clear-failed" or "prune", with that method's
        keywords as `kwargs`. A schedule replaces any of the same `name`: by default, the call.
        """
        for_many_jobs(self._options, "a schedule")
        if self._options.run_at is not None:
            raise ValueError("run_at is for a single time, not for a schedule")
        args, kwargs = tuple(args), dict(kwargs or {})
        if isinstance(function, str) and function in periodic.CHORES:
            if vars(self._options) or self._unique:
                raise ValueError(f"{function} is not a job, and takes no job options")
            self._do_chore(function, *args, **{**kwargs, "limit": 0})  # Checks the keywords.
            units.parse_int(kwargs.get("limit") or 0, "limit", 0)
            template = Template(function)
        else:
            template = self._template(function)
        call = _encode(args, kwargs)
        if name is None:
            name = " ".join([template.function, *(text for text in call if len(text) > 2)])
        return periodic.save(self._database, name, every, timezone, template, call)

    def unschedule(self, name: str) -> bool:
        """Remove a periodic job. False means that there was none of this name."""
        return periodic.remove(self._database, name)

    def schedules(self) -> list[Schedule]:
        return periodic.list_all(self._database)

    def job(self, id: JobId) -> JobRecord:
        """One job in full. Raises `UnknownJob`."""
        return reading.get_job(self._database, id)

    def jobs(
        self,
        state: str | None = None,
        *,
        queue: str | None = None,
        function: str | None = None,
        limit: int = 100,
        offset: int = 0,
    ) -> list[JobRecord]:
        """Newest first, but waiting, delayed and running jobs in the order that they start."""
        return reading.list_jobs(self._database, state, Filter(queue, function), limit, offset)

    def counts(self, *, queue: str | None = None, function: str | None = None) -> dict[str, int]:
        """The number of jobs in each of `STATES`."""
        return reading.count_jobs(self._database, Filter(queue, function))

    def runners(self) -> list[RunnerRecord]:
        return reading.list_runners(self._database)

    def history(
        self,
        span: object = "1h",
        periods: int = 60,
        *,
        queue: str | None = None,
        function: str | None = None,
    ) -> list[Period]:
        """What finished in the last `span`, in equal periods, oldest first. The last is open."""
        if not (seconds := units.parse_duration(span, "span")):
            raise ValueError("span must be greater than 0")
        periods = units.parse_int(periods, "periods", 1)
        return reading.history(self._database, Filter(queue, function), seconds, periods)

    def now(self) -> float:
        """The database's clock, as a Unix time."""
        return reading.read_clock(self._database)

    def retry_failed(
        self,
        id: JobId | None = None,
        *,
        queue: str | None = None,
        function: str | None = None,
        limit: int | None = None,
    ) -> int:
        """Put failed jobs back with all their attempts, and return how many."""
        return editing.retry_failed(self._database, Filter(queue, function, id), limit)

    def clear_failed(
        self,
        id: JobId | None = None,
        *,
        queue: str | None = None,
        function: str | None = None,
        limit: int | None = None,
    ) -> int:
        """Delete failed jobs, and return how many."""
        return editing.delete(self._database, ["failed"], Filter(queue, function, id), 0, limit)

    def prune(
        self,
        older_than: object = "7d",
        *,
        states: str | Collection[str] = ("succeeded", "cancelled"),
        queue: str | None = None,
        function: str | None = None,
        limit: int | None = None,
    ) -> int:
        """Delete jobs that ended at least this long ago, and return how many."""
        age = units.parse_duration(older_than, "older_than")
        states = [states] if isinstance(states, str) else states
        return editing.delete(self._database, states, Filter(queue, function), age, limit)

    def close(self) -> None:
        """Close the connections. Using the queue again opens new ones."""
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Queue({self.location!r})"

    def _template(self, function: Function) -> Template:
        last = self._last_template
        if last is None or last[0] != function:
            last = function, make_template(function, self._options, self._queue, self._unique)
            self._last_template = last
        return last[1]

    def _do_chore(self, chore: str, /, *args: object, **keywords: object) -> None:
        if args:
            raise TypeError(f"{chore} takes keywords only")
        getattr(self, chore.replace("-", "_"))(**keywords)


def _encode(args: Iterable[object], kwargs: dict[str, object]) -> adding.Call:
    return dumps_exactly([*args], "args"), dumps_exactly(kwargs, "kwargs") if kwargs else "{}"


def _spread(item: Any) -> tuple[Iterable[object], dict[str, object]]:
    if isinstance(item, Mapping):
        return (), dict(item)
    if isinstance(item, tuple | list):
        return item, {}
    raise TypeError(f"with star=True an item is a tuple or a mapping, not {type(item).__name__}")


def _value_of(job: JobRecord) -> Any:
    if job.state == "succeeded":
        return job.result
    if job.state == "cancelled":
        raise CancelledError(f"job {job.id} was cancelled")
    error = JobFailed(
        f"job {job.id} ({job.name}) failed: {job.last_error}", job.last_error or "", job.traceback
    )
    for note in [*job.errors[:-1], job.traceback]:
        if note:
            error.add_note(note.rstrip())
    raise error
