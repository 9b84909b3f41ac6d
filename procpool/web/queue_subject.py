"""A durable queue, as the dashboard sees it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from os.path import basename
from typing import Any, Literal

from procpool.queue import JobRecord, Queue, UnknownJob
from procpool.web import text
from procpool.web.subject import PERIODS, Listing, Period, Row, Summary


class QueueSubject:
    kind: Literal["pool", "queue"] = "queue"
    default_span = "1h"

    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self.location = queue.location if "://" in queue.location else basename(queue.location)
        self.actions: Mapping[str, Callable[[Any], int]] = {
            "retry": queue.retry_failed,
            "clear": queue.clear_failed,
            "cancel": self._cancel,
        }

    def now(self) -> float:
        return self._queue.now()

    def summary(self) -> Summary:
        runners, now = self._queue.runners(), self.now()
        last_minute = self._queue.history(60, PERIODS)
        return Summary(
            counts=self._queue.counts(),
            workers=sum(runner.workers for runner in runners),
            throughput=sum(period.succeeded + period.failed for period in last_minute) / 60,
            runners=[
                {
                    "Host": runner.host,
                    "Process": str(runner.pid),
                    "Queues": ", ".join(runner.queues) or "all",
                    "Busy": f"{runner.running} of {runner.workers}",
                    "Up": text.roughly(now - runner.started_at),
                    "Seen": f"{text.roughly(now - runner.seen_at)} ago",
                }
                for runner in runners
            ],
            details={"runners": [runner.as_dict() for runner in runners]},
            totals={},  # rows are retried and pruned, so every count can fall
        )

    def history(self, span: int) -> list[Period]:
        return [
            Period(each.succeeded, each.failed, each.mean_duration or 0, each.max_duration or 0)
            for each in self._queue.history(span, PERIODS)
        ]

    def rows(self, listing: Listing, offset: int, limit: int) -> list[Row]:
        return [_row(job) for job in self._queue.jobs(listing, offset=offset, limit=limit)]

    def tidy(self) -> None:
        """The database holds everything."""

    def close(self) -> None:
        """The queue is the caller's."""

    def _cancel(self, id: str) -> int:
        try:
            return self._queue.cancel(id)
        except UnknownJob:
            return 0


def _row(job: JobRecord) -> Row:
    return Row(
        id=str(job.id),
        call=text.call(job.function, job.args, job.kwargs),
        at=job.finished_at or job.run_at,
        attempts=job.attempts,
        error=job.last_error or "",
        traceback=job.traceback or "",
        queue="" if job.queue == "default" else job.queue,
        cancellable=job.state == "delayed",
    )
