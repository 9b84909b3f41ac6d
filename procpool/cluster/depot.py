"""A host's copies of the caller's parcels, under the caller's ids, for all its workers to share."""

from __future__ import annotations

import os
import sys
from pickle import dumps
from typing import Any

from procpool.cluster.messages import AS_SEGMENT, AS_WORLD
from procpool.supervisor.routine import Routine
from procpool.wire.parcels import Parcel, Segment
from procpool.wire.system import directory
from procpool.wire.world import World

PARCEL_FIELDS = ("world", "function", "restart_on")


class _HostWorld(World):
    """The host's directory and environment. Its own packages come before the caller's paths."""

    def __init__(self, callers_path: list[str], destination: object) -> None:
        self.environment = dict(os.environ)
        path = [*sys.path, *callers_path]
        Parcel.__init__(self, dumps((directory(), self.environment, path, destination), 5))


class Depot(dict[int, Any]):
    def receive(self, parcel_id: int, form: int, content: Any) -> None:
        if form == AS_WORLD:
            self[parcel_id] = _HostWorld(*content)
        elif form == AS_SEGMENT:
            self[parcel_id] = Segment(memoryview(content))
        else:
            self[parcel_id] = Parcel(content)
        self[parcel_id].id = parcel_id

    def routine(self, fields: dict[str, Any]) -> Routine:
        fields.update({name: self.get(fields[name]) for name in PARCEL_FIELDS})
        return Routine(**fields)
