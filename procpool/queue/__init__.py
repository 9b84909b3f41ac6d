"""A durable queue: jobs are rows in SQLite or PostgreSQL, and a `Pool` runs them."""

from procpool.queue.client import Queue
from procpool.queue.errors import (
    DatabaseError,
    DatabaseUnavailable,
    JobFailed,
    Postpone,
    UnknownJob,
)
from procpool.queue.records import STATES, JobRecord, Period, RunnerRecord, Schedule

__all__ = [
    "STATES",
    "DatabaseError",
    "DatabaseUnavailable",
    "JobFailed",
    "JobRecord",
    "Period",
    "Postpone",
    "Queue",
    "RunnerRecord",
    "Schedule",
    "UnknownJob",
]
