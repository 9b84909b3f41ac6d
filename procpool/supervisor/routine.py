"""What a worker needs besides the items: for every batch, and once at its start."""

from __future__ import annotations

from typing import NamedTuple

from procpool.wire.parcels import Parcel
from procpool.wire.world import World


class Routine(NamedTuple):
    """How to run items. Jobs can share a batch if their routines are equal."""

    world: World
    function: Parcel | None  # None if each item brings its own
    mode: int
    timed: bool
    time_limit: float | None = None
    memory_limit: int | None = None
    restart_on: Parcel | None = None

    def on_the_wire(self) -> tuple[object, ...]:
        world, function, mode, timed, _, memory_limit, restart_on = self
        return (
            world.id,
            function and function.id,
            mode,
            timed,
            memory_limit,
            restart_on and restart_on.id,
        )


class Setup(NamedTuple):
    world: World
    env: dict[str, str | None]  # wins over the caller's
    initializer: Parcel | None
    inherited: list[int]  # descriptors of multiprocessing objects in the initializer's arguments
    keep: object  # those arguments, whose descriptors close with them
    argv: list[str] | None = None  # if not this process's own
