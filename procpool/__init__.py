"""A fast process pool in which one bad input costs one result."""

# Every worker imports this file, so each name is imported only when it is first used.

import sys

__version__ = "0.1.0"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from procpool.checkpoint import Checkpoint, CheckpointError
    from procpool.errors import (
        JobKilled,
        MemoryLimitExceeded,
        PoolClosed,
        ProcpoolError,
        QueueFull,
        TimeLimitExceeded,
        WorkerCrashed,
        WorkerStartError,
    )
    from procpool.future import Job
    from procpool.options import Priority, Retry, job
    from procpool.pool import Pool
    from procpool.result import JobResult
    from procpool.shared import imap, map, results, submit
    from procpool.stats import Stats
    from procpool.wire.identity import worker_index

_HOMES = {
    "Checkpoint": "checkpoint",
    "CheckpointError": "checkpoint",
    "Job": "future",
    "JobKilled": "errors",
    "JobResult": "result",
    "MemoryLimitExceeded": "errors",
    "Pool": "pool",
    "PoolClosed": "errors",
    "Priority": "options",
    "ProcpoolError": "errors",
    "QueueFull": "errors",
    "Retry": "options",
    "Stats": "stats",
    "TimeLimitExceeded": "errors",
    "WorkerCrashed": "errors",
    "WorkerStartError": "errors",
    "imap": "shared",
    "job": "options",
    "map": "shared",
    "results": "shared",
    "submit": "shared",
    "worker_index": "wire.identity",
}

__all__ = [
    "Checkpoint",
    "CheckpointError",
    "Job",
    "JobKilled",
    "JobResult",
    "MemoryLimitExceeded",
    "Pool",
    "PoolClosed",
    "Priority",
    "ProcpoolError",
    "QueueFull",
    "Retry",
    "Stats",
    "TimeLimitExceeded",
    "WorkerCrashed",
    "WorkerStartError",
    "imap",
    "job",
    "map",
    "results",
    "submit",
    "worker_index",
]

if sys.platform == "win32":
    raise ImportError("procpool needs POSIX processes and signals. On Windows, run it in WSL.")

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'procpool' has no attribute {name!r}")
        value = globals()[name] = getattr(
            __import__(f"procpool.{_HOMES[name]}", fromlist=[name]), name
        )
        return value

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
