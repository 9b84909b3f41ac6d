"""`Stats`: a snapshot of a pool."""

from __future__ import annotations

import dataclasses
import weakref
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate
from time import monotonic
from typing import Any

import psutil

from procpool.supervisor.handle import Supervisor


@dataclass(frozen=True)
class Percentiles:
    """Seconds, over the most recent jobs. None until one has ended."""

    p50: float | None = None
    p90: float | None = None
    p99: float | None = None

    @classmethod
    def of(cls, weighted: Iterable[tuple[float, float]]) -> Percentiles:
        pairs = sorted(weighted)
        totals = list(accumulate(weight for _, weight in pairs))
        shares = (0.5, 0.9, 0.99) if pairs else ()
        return cls(*(pairs[bisect_left(totals, share * totals[-1])][0] for share in shares))


@dataclass(frozen=True)
class WorkerStats:
    index: int
    pid: int
    busy: bool
    cpu_percent: float  # of one core, since the last snapshot
    memory: int  # resident bytes


@dataclass(frozen=True)
class MachineStats:
    cpu_percent: float  # of all cores, since the last snapshot
    memory_total: int
    memory_available: int


@dataclass(frozen=True)
class Stats:
    """Each submitted job has succeeded, failed or been cancelled, or is pending, retrying or
    running."""

    submitted: int
    succeeded: int
    failed: int
    cancelled: int
    retries: int
    crashes: int
    pending: int
    retrying: int
    running: int
    workers: int
    success_rate: float | None  # of the jobs that succeeded or failed
    utilisation: float  # the share of the workers' lives spent in jobs
    throughput: float  # jobs ended a second, over the last ten
    wait_time: Percentiles
    run_time: Percentiles
    worker_details: tuple[WorkerStats, ...]
    machine: MachineStats

    def _repr_html_(self) -> str:
        from procpool.display import stats_table

        return stats_table("Stats", self)

    def as_dict(self) -> dict[str, Any]:
        fields = dataclasses.asdict(self)
        return fields | {"worker_details": list(fields["worker_details"])}


# psutil measures CPU since the last call on the same object.
_processes: weakref.WeakKeyDictionary[Supervisor, dict[int, psutil.Process]] = (
    weakref.WeakKeyDictionary()
)


def take_snapshot(supervisor: Supervisor) -> Stats:
    counts, recent, workers = supervisor.ask(lambda: _count(supervisor), read_only=True) or (
        {},
        [],
        [],
    )
    known = _processes.get(supervisor, {})
    processes, details = {}, []
    if hasattr(supervisor, "crew") and (measure := supervisor.crew.measure_elsewhere):
        details, workers = measure(), []
    for index, pid, busy in workers:
        try:
            process = processes[pid] = known.get(pid) or psutil.Process(pid)
            details.append(
                WorkerStats(index, pid, busy, process.cpu_percent(), process.memory_info().rss)
            )
        except psutil.Error:
            pass  # it has just gone
    _processes[supervisor] = processes
    memory = psutil.virtual_memory()
    return Stats(
        **counts,
        wait_time=Percentiles.of((max(wait, 0.0), count) for count, wait, _ in recent),
        run_time=Percentiles.of(
            (seconds, count / len(sample)) for count, _, sample in recent for seconds in sample
        ),
        worker_details=tuple(details),
        machine=MachineStats(psutil.cpu_percent(), memory.total, memory.available),
    )


def _count(supervisor: Supervisor) -> tuple[dict[str, Any], list[Any], list[tuple[int, int, bool]]]:
    """On the result thread, so that the figures agree with each other."""
    tally, scheduler, now = supervisor.tally, supervisor.scheduler, monotonic()
    slots = sorted(scheduler.roster.slots.values(), key=lambda slot: slot.index)
    busy = [slot for slot in slots if any(batch.spans for batch in slot.batches)]
    finished = tally.succeeded + tally.failed
    lived = tally.worker_seconds(len(slots), now)
    worked = tally.busy_seconds + sum(now - slot.worker.batch_began for slot in busy)
    since = max(int(now) - 10, tally.since)
    lately = sum(count for second, count in tally.per_second if second >= int(since))
    counts = {
        "submitted": finished + tally.cancelled + scheduler.unfinished,
        "succeeded": tally.succeeded,
        "failed": tally.failed,
        "cancelled": tally.cancelled,
        "retries": tally.retries,
        "crashes": supervisor.crew.crashes if hasattr(supervisor, "crew") else 0,
        "pending": scheduler.unfinished - scheduler.backlog.retrying - len(busy),
        "retrying": scheduler.backlog.retrying,
        "running": len(busy),
        "workers": len(slots),
        "success_rate": tally.succeeded / finished if finished else None,
        "utilisation": min(worked / lived, 1.0) if lived else 0.0,
        "throughput": lately / (now - since) if lately else 0.0,
    }
    return (
        counts,
        list(tally.recent),
        [(slot.index, slot.worker.pid, slot in busy) for slot in slots],
    )
