"""procpool's queue and huey behind one interface, each on a SQLite file synced at every commit."""

import datetime
import multiprocessing
import time
from contextlib import contextmanager

from bench.harness import cores
from bench.queue.corner_jobs import negate

FAILED = "failed"
TOMORROW = 86400


class Ours:
    def __init__(self, path, job):
        from procpool.queue import Queue

        self.queue, self._job = Queue(path), job

    def add(self, value):
        return self.queue.enqueue(self._job, value)

    def result(self, handle):
        from procpool.queue import JobFailed

        try:
            return self.queue.result(handle)
        except JobFailed:
            return FAILED

    def drain(self, count):
        self.queue.work(cores(), burst=True)

    @contextmanager
    def serving(self):
        runner = multiprocessing.get_context("fork").Process(target=self.queue.work, args=[cores()])
        runner.start()
        try:
            yield
        finally:
            runner.terminate()
            runner.join()

    def fill(self, finished, delayed):
        fill_finished(self.queue, finished)
        self.queue.options(delay=TOMORROW).enqueue_many(negate, range(delayed))
        self.queue.close()

    def counts(self):
        counts = self.queue.counts()
        return counts["waiting"], counts["succeeded"], counts["delayed"]

    def soonest(self, count):
        return [job.args[0] for job in self.queue.jobs("delayed", limit=count)]


def fill_finished(queue, count):
    """Jobs that succeeded within the last hour."""
    queue._database.run(
        """
        WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < :count)
        INSERT INTO procpool_jobs
            (function, state, waits_for, created_at, run_at, finished_at, duration, result)
        SELECT :function, 'succeeded', NULL, now(), now(),
            now() - (:count - i) * :gap * interval '1 second', 0.001, '1' FROM n
        """,
        count=count,
        gap=3000 / count,
        function="bench.jobs:increment",
    )


class Huey:
    """With its default polling, which sleeps for 100 ms or more when it finds no job."""

    consumer_polling = result_polling = {}  # noqa: RUF012

    def __init__(self, path, job):
        from huey import SqliteHuey

        self._huey = SqliteHuey(filename=path, fsync=True)  # synchronous=FULL, as ours.
        self.add = self._huey.task()(job)

    def result(self, handle):
        from huey.exceptions import TaskException

        try:
            return handle.get(blocking=True, preserve=True, **self.result_polling)
        except TaskException:
            return FAILED

    def drain(self, count):
        """Returns how to stop the consumer, which is not timed."""
        goal = self._huey.result_count() + count
        stop = self._start()
        while self._huey.pending_count() or self._huey.result_count() < goal:
            time.sleep(0.02)
        return stop

    @contextmanager
    def serving(self):
        stop = self._start()
        try:
            yield
        finally:
            stop()

    def fill(self, finished, delayed):
        huey, due = self._huey, time.time() + TOMORROW
        task = self.add.s(0)
        task.eta = datetime.datetime.fromtimestamp(due)
        data = huey.serialize_task(task)
        with huey.storage.db(commit=True) as cursor:
            rows = ((huey.name, f"{n:036}", b"1") for n in range(finished))
            cursor.executemany("INSERT INTO kv VALUES (?, ?, ?)", rows)
            rows = ((huey.name, data, due + n) for n in range(delayed))
            cursor.executemany("INSERT INTO schedule VALUES (NULL, ?, ?, ?)", rows)
        huey.storage.close()

    def counts(self):
        return self._huey.pending_count(), self._huey.result_count(), self._huey.scheduled_count()

    def soonest(self, count):
        return [task.args[0] for task in self._huey.scheduled(count)]

    def _start(self):
        self._huey.storage.close()
        consumer = self._huey.create_consumer(
            workers=cores(), worker_type="process", **self.consumer_polling
        )
        consumer.start()
        return consumer.stop


class EagerHuey(Huey):
    """Tuned for latency, at the cost of a thousand polls a second in each process."""

    consumer_polling = {"initial_delay": 0.001, "backoff": 1}  # noqa: RUF012
    result_polling = {"max_delay": 0.001}  # noqa: RUF012


ENTRANTS = {"procpool": Ours, "huey": Huey, "huey, 1 ms polls": EagerHuey}
