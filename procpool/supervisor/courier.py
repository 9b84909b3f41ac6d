"""Getting batches to workers, with the parcels that they need, and their results back."""

from __future__ import annotations

import os
import weakref
from _pickle import loads
from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any

from procpool.scheduling.work import Batch, Outcome
from procpool.supervisor.process import WorkerProcess
from procpool.supervisor.routine import Routine
from procpool.wire import segments
from procpool.wire.channel import BATCH, CALL, FORGET, PARCEL
from procpool.wire.parcels import Bundle, Parcel, Segment, load_with_buffers
from procpool.wire.pickling import cannot_unpickle

if TYPE_CHECKING:
    from procpool.wire.channel import Message


def explain(error: BaseException) -> BaseException:
    from procpool.wire.failures import frames_of, traceback_of

    # The real frames lead back to this thread's, and would keep other jobs' results alive.
    error.__traceback__, error.__context__ = traceback_of(frames_of(error)), None
    return cannot_unpickle(error, "the result in the calling process")


class Courier:
    def __init__(self, post: Callable[[Callable[[], None]], None]) -> None:
        self._post = post
        self._holders: dict[int, tuple[weakref.ref[Parcel], weakref.WeakSet[WorkerProcess]]] = {}

    def send_parcels(self, worker: WorkerProcess, parcels: Iterable[Parcel | None]) -> None:
        for parcel in parcels:
            if parcel is None or parcel.id in worker.parcels:
                continue
            self.send_parcels(worker, parcel.needs)
            if isinstance(parcel, Segment):
                worker.send((PARCEL, parcel.id, parcel.size), parcel)
            else:
                worker.send((PARCEL, parcel.id, bytes(parcel.data)))
            worker.parcels.add(parcel.id)
            if parcel.id not in self._holders:
                forget = partial(self._forget, parcel.id)
                watch = weakref.ref(parcel, lambda _, forget=forget: self._post(forget))  # type: ignore[misc]
                self._holders[parcel.id] = watch, weakref.WeakSet()
            self._holders[parcel.id][1].add(worker)

    def _forget(self, parcel_id: int) -> None:
        for worker in self._holders.pop(parcel_id, (None, ()))[1]:
            worker.parcels.remove(parcel_id)
            worker.send((FORGET, parcel_id))

    def close(self) -> None:
        self._holders.clear()

    def send_batch(self, worker: WorkerProcess, batch: Batch) -> None:
        routine: Routine = batch.routine
        spans = batch.spans
        self.send_parcels(worker, (routine.world, routine.function, routine.restart_on))
        items = spans[0].items
        if len(spans) > 1:
            items = list(chain.from_iterable([span.items for span in spans]))
        pickled = routine.mode == CALL or any(span.origin.pickled for span in spans)
        if routine.mode == CALL:
            if any(span.weight for span in spans):
                items = [(code, self._unbundle(worker, data)) for code, data in items]
        elif pickled and Bundle in map(type, items):
            items = [self._unbundle(worker, item) for item in items]
        queued = batch is not batch.slot.batches[0]
        worker.journal.lanes[batch.lane].prepare(batch.size)
        worker.send((BATCH, batch.lane, queued, routine.on_the_wire(), pickled, items))

    def _unbundle(self, worker: WorkerProcess, item: Any) -> Any:
        if type(item) is not Bundle:
            return item
        self.send_parcels(worker, item.needs)
        return bytes(item)


def keep_large_result(worker: WorkerProcess, message: Message) -> None:
    _, lane, position, sizes, parts = message
    if sizes:
        descriptor = worker.channel.take_descriptor()
        try:
            parts = segments.load(descriptor, sizes)
        except (OSError, MemoryError) as error:
            parts = error.with_traceback(None)
        if descriptor >= 0:
            os.close(descriptor)
    worker.large_results[lane, position] = parts


def read_results(
    worker: WorkerProcess,
    batch: Batch,
    stop: int,
    seconds: float,
    load: Callable[[memoryview], Any] = loads,
    load_parts: Callable[..., Any] = load_with_buffers,
) -> tuple[Outcome, int]:
    """What the journal has on jobs not yet reported, up to `stop`, and its size in bytes."""

    def load_sent(position: int) -> Any:
        parts = worker.large_results.pop((batch.lane, position))
        if isinstance(parts, BaseException):
            raise parts
        return load_parts(*parts)

    lane, start = worker.journal.lanes[batch.lane], batch.reported
    values, errors, size = lane.read(start, stop, load_sent, explain, load)
    durations: Any = lane.durations[start:stop].tolist() if batch.routine.timed else None
    return Outcome(values, errors, worker.pid, seconds, durations), size
