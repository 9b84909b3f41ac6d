"""The caller's working directory, environment and `sys.path`, as they are at one moment."""

from __future__ import annotations

import os
import sys
from _pickle import dumps

from procpool.wire.parcels import Parcel


def directory() -> str | None:
    try:
        return os.getcwd()
    except FileNotFoundError:
        return None  # it has been deleted


def _raw_environment() -> object:
    # Comparing the dict inside os.environ takes 0.5 µs; copying os.environ takes 30.
    return getattr(os.environ, "_data", os.environ)


class World(Parcel):
    def __init__(self) -> None:
        self._raw = dict(_raw_environment())  # type: ignore[call-overload]
        self._directory, self._path = directory(), list(sys.path)
        self.environment = dict(os.environ)
        path = [str(entry) for entry in self._path]
        super().__init__(dumps((self._directory, self.environment, path), 5))

    def is_current(self) -> bool:
        return (
            self._raw == _raw_environment()
            and self._path == sys.path
            and self._directory == directory()
        )


_latest: World | None = None


def current_world() -> World:
    """The same object for as long as nothing has changed."""
    global _latest
    world = _latest
    if world is None or not world.is_current():
        world = _latest = World()
    return world
