"""Getting batches to one host, with the parcels that it does not have yet."""

from __future__ import annotations

import functools
import os
import sys
import weakref
from collections.abc import Callable, Iterable
from pickle import PickleBuffer, loads
from typing import Any

from procpool.cluster.depot import PARCEL_FIELDS
from procpool.cluster.line import Line
from procpool.cluster.messages import (
    AS_PICKLE,
    AS_SEGMENT,
    AS_WORLD,
    BATCH,
    FORGET,
    OPEN,
    PARCEL,
    Brief,
    Message,
    Shipment,
)
from procpool.scheduling.work import Batch
from procpool.supervisor.courier import cargo_of
from procpool.supervisor.routine import Setup
from procpool.wire import segments
from procpool.wire.parcels import Parcel, Segment
from procpool.wire.world import World


def _what_travels(world: World) -> tuple[list[str], tuple[Any, ...]]:
    """Its `sys.path`, and its wish for output. Its environment stays: it may hold secrets."""
    directory, _, path, (_, *logging) = loads(world.data)
    path = [os.path.normpath(os.path.join(directory or "", entry)) for entry in path]
    return path, ((True, True), *logging)


class Shipper:
    """Runs on the result thread. What is sent in one turn of its loop leaves as one task."""

    def __init__(self, line: Line, post: Callable[[Callable[[], None]], None]) -> None:
        self._line, self._post = line, post
        self._packet: list[Message] = []
        self._sent: dict[int, weakref.ref[Parcel]] = {}
        self._closed = False

    def open(self, workers: list[int], setup: Setup, settings: dict[str, Any]) -> None:
        initializer = setup.initializer
        [world], needs = self._supply([setup.world]), self._supply([initializer])
        first = initializer.id if initializer else None
        self.add((OPEN, Brief(workers, world, sys.argv, settings, first, needs)))

    def ship(self, batch: Batch, number: int, seconds: float) -> None:
        spans, routine = batch.spans, batch.routine._asdict()
        parcels = [routine[name] for name in PARCEL_FIELDS]
        routine |= {name: routine[name] and routine[name].id for name in PARCEL_FIELDS}
        items, pickled, for_items = cargo_of(batch)
        items = items[:]  # a span's own list is cut up if the batch is recalled
        parcels += for_items
        weight, needs = max(span.weight for span in spans), self._supply(parcels)
        shipment = Shipment(
            number, items, pickled, weight, needs, routine, seconds, batch.rate_pending
        )
        self.add((BATCH, batch.slot.index, shipment))

    def _supply(self, parcels: Iterable[Parcel | None]) -> list[int]:
        """Send those that are new, and return the ids of them all and of all that they need."""
        found: dict[int, Parcel] = {}
        waiting = list(filter(None, parcels))
        while waiting:
            if (parcel := waiting.pop()).id not in found:
                found[parcel.id] = parcel
                waiting += parcel.needs
        for parcel_id in found.keys() - self._sent.keys():
            self._send_parcel(found[parcel_id])
        return list(found)

    def _send_parcel(self, parcel: Parcel) -> None:
        if isinstance(parcel, Segment):
            [memory] = segments.load(parcel.descriptor, [parcel.size])
            self.add((PARCEL, parcel.id, AS_SEGMENT, PickleBuffer(memory)))
        elif isinstance(parcel, World):
            self.add((PARCEL, parcel.id, AS_WORLD, _what_travels(parcel)))
        else:
            self.add((PARCEL, parcel.id, AS_PICKLE, bytes(parcel.data)))
        forget = functools.partial(self._forget, parcel.id)
        self._sent[parcel.id] = weakref.ref(parcel, lambda _: self._post(forget))

    def _forget(self, parcel_id: int) -> None:
        if self._sent.pop(parcel_id, None):
            self.add((FORGET, parcel_id))

    def add(self, message: Message) -> None:
        self._packet.append(message)
        if len(self._packet) == 1:
            self._post(self._flush)

    def _flush(self) -> None:
        packet, self._packet = self._packet, []
        if not self._closed:
            self._line.send(packet)

    def close(self) -> None:
        self._closed = True
        self._sent.clear()
