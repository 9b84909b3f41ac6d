"""The sizes and modification times of the files that inputs name."""

from __future__ import annotations

import itertools
import json
import os
import stat
from collections.abc import Iterable, Sequence

from procpool.checkpoint.keys import Key

_WORTH_A_LISTING = 32
_Marks = dict[str, tuple[int, int]]


class BoundFiles:
    """Files that bound values name.

    One that changes during the run is taken for the jobs' own, such as a log, and later results are
    stored without it. Otherwise such a run could never be resumed.
    """

    def __init__(self, names: Sequence[str], folder: str) -> None:
        self._folder = folder
        self._at_start = self._look(names)
        self._steady = self._at_start

    def added_to(self, stamps: list[str | None]) -> list[str | None]:
        """The stamps to store for jobs that have just ended."""
        if not self._steady:
            return stamps
        now = self._look(self._steady)
        self._steady = {name: mark for name, mark in now.items() if mark == self._at_start[name]}
        merged = {each: _encode(self._steady | json.loads(each or "{}")) for each in set(stamps)}
        return [merged[each] for each in stamps]

    def expected(self, stored: str | None, stamp: str | None) -> str | None:
        """What `stored` is if nothing has changed, given its input's stamp."""
        if not (stored and self._at_start):
            return stamp
        before = json.loads(stored)
        watched = {name: mark for name, mark in self._at_start.items() if name in before}
        return _encode(watched | json.loads(stamp or "{}"))

    def _look(self, names: Iterable[str]) -> _Marks:
        return _marks({name: status for name in names if (status := _stat(name, self._folder))})


def stamps(keys: Sequence[Key], folder: str) -> list[str | None]:
    """For each input, a JSON object of name: [size, nanoseconds], or None if it names no file."""
    names = {name for key in keys for name in key.names}
    found = {name: status for name in _plausible(names, folder) if (status := _stat(name, folder))}
    if not found:
        return [None] * len(keys)
    return [_stamp(key, found, folder) for key in keys]


def first_difference(old: str | None, new: str | None) -> str:
    before, after = json.loads(old or "{}"), json.loads(new or "{}")
    return str(next(name for name in before | after if before.get(name) != after.get(name)))


def _stamp(key: Key, found: dict[str, os.stat_result], folder: str) -> str | None:
    named = {name: found[name] for name in key.names if name in found}
    # Among other values a folder is most often where every job writes, and always changing.
    whole = named.get(key.names[-1]) if key.whole and named else None
    if whole and stat.S_ISDIR(whole.st_mode):
        named = _files_in(key.names[-1], folder)
    return _encode(_marks(named))


def _marks(named: dict[str, os.stat_result]) -> _Marks:
    return {
        name: (status.st_size, status.st_mtime_ns)
        for name, status in named.items()
        if stat.S_ISREG(status.st_mode)
    }


def _encode(files: _Marks) -> str | None:
    return json.dumps(files, sort_keys=True, separators=(",", ":")) if files else None


def _files_in(name: str, folder: str) -> dict[str, os.stat_result]:
    try:
        paths = [os.path.join(name, entry) for entry in os.listdir(_resolve(name, folder))]
    except OSError:
        return {}
    return {path: status for path in paths if (status := _stat(path, folder))}


def _resolve(name: str, folder: str) -> str:
    if name.startswith("~/"):
        return os.path.expanduser(name)
    return name if name[0] == "/" else f"{folder}/{name}"


def _stat(name: str, folder: str) -> os.stat_result | None:
    try:
        return os.stat(_resolve(name, folder))
    except (OSError, ValueError):
        return None


def _plausible(names: set[str], folder: str) -> Sequence[str] | set[str]:
    """Most text is no path, and one listing of the folder saves a system call for each."""
    if len(names) < _WORTH_A_LISTING:
        return names
    try:
        with os.scandir(folder) as entries:
            listing = [entry.name for entry in itertools.islice(entries, len(names))]
    except OSError:
        return names
    if len(listing) == len(names):
        return names
    # Some file systems ignore letter case, and how an accent is encoded.
    starts = {"", ".", "..", "~", *map(str.lower, listing)}
    accents = not all(map(str.isascii, listing))
    return [
        name
        for name in names
        if name.partition("/")[0].lower() in starts or (accents and not name.isascii())
    ]
