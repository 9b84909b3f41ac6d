"""The sizes and modification times of the files that inputs name."""

from __future__ import annotations

import itertools
import json
import os
import stat
from collections.abc import Sequence

from procpool.checkpoint.keys import Key

_WORTH_A_LISTING = 32
_Found = dict[str, os.stat_result]
_encode = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


def stamps(
    keys: Sequence[Key], folder: str, inner: Sequence[str] = (), began: int = 0
) -> list[str | None]:
    """For each input, a JSON object of name: [size, nanoseconds], or None if it names no file.

    Its text is also tried as a name in each of the `inner` folders. What was written there since
    the run `began` is left out, as several jobs may be adding to it.
    """
    names = {name for key in keys for name in key.names}
    found = existing(names, folder)
    for each in inner:
        inside = existing_in(each, names, folder).items()
        found |= {path: status for path, status in inside if status.st_mtime_ns < began}
    if not found:
        return [None] * len(keys)
    return [_stamp(key, found, folder, inner) for key in keys]


def changed(stored: str | None, stamp: str | None, folder: str) -> str | None:
    """A file that is not as it was stored, given the input's present stamp."""
    before, now = json.loads(stored or "{}"), json.loads(stamp or "{}")
    if others := before.keys() - now.keys():
        now |= sizes_and_times(existing(others, folder))
    return next((name for name in before | now if before.get(name) != now.get(name)), None)


def existing(names: set[str], folder: str) -> _Found:
    return {name: status for name in _plausible(names, folder) if (status := _stat(name, folder))}


def existing_in(inner: str, names: set[str], folder: str) -> _Found:
    paths = [f"{inner}/{name}" for name in _plausible(names, resolve(inner, folder))]
    return {path: status for path in paths if (status := _stat(path, folder))}


def folders_among(found: _Found, folder: str) -> list[str]:
    """Those below `folder` are named from there, so that a project may move."""
    names = [name for name, status in found.items() if stat.S_ISDIR(status.st_mode)]
    # Dots and slashes alone are most often what text is split at.
    tidy = {
        os.path.normpath(name) for name in names if os.path.basename(name.rstrip("/")).strip(".")
    }
    return sorted({name.removeprefix(f"{folder}/") for name in tidy} - {folder})


def sizes_and_times(found: _Found) -> dict[str, list[int]]:
    return {
        name: [status.st_size, status.st_mtime_ns]
        for name, status in found.items()
        if stat.S_ISREG(status.st_mode)
    }


def _stamp(key: Key, found: _Found, folder: str, inner: Sequence[str]) -> str | None:
    named = {name: found[name] for name in key.names if name in found}
    # Among other values a folder is most often where every job writes, and always changing.
    whole = named.get(key.names[-1]) if key.whole and named else None
    if whole and stat.S_ISDIR(whole.st_mode):
        named = _files_in(key.names[-1], folder)
    for each in inner:
        named |= {path: found[path] for name in key.names if (path := f"{each}/{name}") in found}
    marks = sizes_and_times(named)
    return _encode(marks) if marks else None


def _files_in(name: str, folder: str) -> _Found:
    try:
        paths = [os.path.join(name, entry) for entry in os.listdir(resolve(name, folder))]
    except OSError:
        return {}
    return {path: status for path in paths if (status := _stat(path, folder))}


def resolve(name: str, folder: str) -> str:
    if name.startswith("~/"):
        return os.path.expanduser(name)
    return name if name[0] == "/" else f"{folder}/{name}"


def _stat(name: str, folder: str) -> os.stat_result | None:
    try:
        return os.stat(resolve(name, folder))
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
