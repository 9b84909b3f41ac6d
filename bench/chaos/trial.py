"""One set of numbered jobs: how the pool says that they ended, against what their ledger shows."""

import tempfile
from collections import defaultdict, namedtuple
from concurrent.futures import CancelledError

from bench.chaos import jobs
from bench.chaos.killer import Violation, require

Record = namedtuple("Record", "number event pid time")


class Trial:
    def __init__(self, pool, killer, random):
        self.pool, self.killer, self.random = pool, killer, random
        self._file = tempfile.NamedTemporaryFile(prefix="chaos-")  # noqa: SIM115
        self.ledger = self._file.name
        self.ended = {}  # Each job's error, or None.

    def close(self):
        self._file.close()

    def submit(self, function, number, *args, **options):
        pool = self.pool.options(**options) if options else self.pool
        return pool.submit(function, self.ledger, number, *args)

    def records(self):
        return map(Record._make, jobs.read(self.ledger))

    def starts(self):
        """Each job's start records, in order."""
        starts = defaultdict(list)
        for record in self.records():
            if record.event == jobs.START:
                starts[record.number].append(record)
        return starts

    def killed(self, number):
        """Whether the job was lost to the killer."""
        return self.killer.explains(self.ended[number], f"job {number} of {self.ledger}")

    def end(self, number, error, right, errors=()):
        """Note a job's end, which must be the `right` value, one of `errors`, or a kill."""
        require(number not in self.ended, f"job {number} ended twice")
        self.ended[number] = error
        if error is None:
            require(right, f"job {number} gave a wrong value, or gave one and should have failed")
        elif not (self.killed(number) or isinstance(error, errors)):
            raise Violation(f"job {number} failed for no reason: {error!r}") from error

    def collect(self, number, job, errors=(), is_right=None):
        """Wait for a submitted job. Unless `is_right` is given, its value must be its number."""
        try:
            error = job.exception()
        except CancelledError as cancelled:
            error = cancelled
        right = error is None and (is_right(job.result()) if is_right else job.result() == number)
        self.end(number, error, right, errors)

    def collect_all(self, submitted, errors=()):
        for number, job in submitted.items():
            self.collect(number, job, errors)

    def check_ran_once(self, numbers):
        """None of these jobs was lost, ran twice, or failed without being the one running."""
        pids, latest = {}, {}
        for number, event, pid, _ in jobs.read(self.ledger):
            if event == jobs.START:
                require(number not in pids, f"job {number} ran twice")
                pids[number], latest[pid] = pid, number
        for number in numbers:
            require(number in self.ended, f"job {number} was lost")
            error = self.ended[number]
            if error is None:
                require(number in pids, f"job {number} gave a value and never ran")
            elif isinstance(error, CancelledError):
                require(number not in pids, f"job {number} was cancelled and still ran")
            elif number in pids and self.killed(number):
                # With no record, it was killed between being taken up and its first line.
                require(latest.get(error.pid) == number, f"job {number} failed, but wasn't running")
