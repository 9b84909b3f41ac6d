"""The files and environment variables that all of a run's jobs may read.

They cannot be part of the fingerprint, as some of the files turn out to be the run's own output.
So each run stores what it saw, and a later one passes over the results of those that saw otherwise.
"""

from __future__ import annotations

import bisect
import copy
import time
from collections.abc import Mapping
from typing import Any

from procpool.checkpoint import files, marks
from procpool.checkpoint.content import digest_plain
from procpool.checkpoint.store import Store

_MOST_FOLDERS = 16
_REST = 20  # Looking takes at most one part in so many of the result thread's time.

# By kind and name. The kinds are "given" and "mentioned" files, and "variables".
View = dict[str, dict[str, Any]]


class Watch:
    def __init__(
        self, given: set[str], mentioned: set[str], variables: Mapping[str, object], folder: str
    ) -> None:
        self._folder = folder
        found = files.existing(given | mentioned, folder)
        #: Folders in which an input's text, too, may name a file.
        self.folders: list[str] = []
        waiting = files.folders_among(found, folder)
        parts = {name.lstrip("/") for name in mentioned} - {""} if waiting else set()
        while waiting and len(self.folders) < _MOST_FOLDERS:
            if (inner := waiting.pop(0)) not in self.folders:
                self.folders.append(inner)
                inside = files.existing_in(inner, parts, folder)
                found |= inside
                waiting += files.folders_among(inside, folder)
        self._seen = files.sizes_and_times(found)
        self._view: View = {
            "given": {name: mark for name, mark in self._seen.items() if name in given},
            "mentioned": marks.by_content(self._seen.keys() - given, self._seen, folder),
            "variables": {name: digest_plain(value).hex() for name, value in variables.items()},
        }
        self._watched = {*self._view["given"], *self._view["mentioned"]}
        self._next_look = 0.0

    def begin(self, store: Store, labelled: bool) -> None:
        """Compare with what earlier runs saw, and store what this one does."""
        self._store = store
        earlier = store.views()
        if labelled and earlier:
            # A label stands for whatever the last run saw, and still tells it from those before.
            self._view = earlier[-1][1] | {"given": self._view["given"]}
        self._views = dict(earlier)  # as they are stored, by the id that their results come after
        self._starts = [after for after, _ in earlier]
        self._changes = [self._change_since(view) for _, view in earlier]
        # Results of format 1 have no view, and are watched from now on.
        self._first = self._recorded = store.last_id if earlier else 0
        self._put_view(self._first, replacing=self._first)

    def change_since(self, result: int) -> str | None:
        """What has changed since an earlier run's result was made, if anything."""
        run = bisect.bisect_left(self._starts, result)
        return self._changes[run - 1] if run else None

    def jobs_ended(self, last_result: int) -> None:
        """A file that changes during the run is taken for the jobs' own, such as a log.

        Results from here on are stored without it. Otherwise such a run could never be resumed.
        """
        if self._watched and (start := time.monotonic()) >= self._next_look:
            self._look()
            self._next_look = start + _REST * (time.monotonic() - start)
        self._recorded = max(self._recorded, last_result)

    def forget_logs(self) -> None:
        """One that was only added to counts for no result: its first line may come at any time."""
        with self._store.lock:
            mentioned = self._view["mentioned"]
            now = self._marks_now()
            for name in mentioned.keys() & self._watched:
                if marks.was_added_to(name, mentioned[name], now.get(name), self._folder):
                    self._watched.remove(name)
                    mark = mentioned.pop(name)
                    for after, view in self._views.items():
                        if marks.alike(mark, view["mentioned"].get(name)):
                            del view["mentioned"][name]
                            self._store.amend_view(view, after)

    def _look(self) -> None:
        now, watched = self._marks_now(), self._watched.copy()
        if changed := {name for name in watched if now.get(name) != self._seen[name]}:
            with self._store.lock:
                self.forget_logs()
                for name in changed & self._watched:
                    self._watched.remove(name)
                    del self._view["given" if name in self._view["given"] else "mentioned"][name]
                self._put_view(self._recorded, replacing=min(self._first + 1, self._recorded))

    def _marks_now(self) -> dict[str, marks.Mark]:
        return files.sizes_and_times(files.existing(self._watched.copy(), self._folder))

    def _put_view(self, after: int, replacing: int) -> None:
        self._store.put_view(self._view, after, replacing)
        self._views = {start: view for start, view in self._views.items() if start < replacing}
        self._views[after] = copy.deepcopy(self._view)

    def _change_since(self, old: View) -> str | None:
        for kind in ("given", "mentioned"):
            for name, mark in old[kind].items():
                if not marks.alike(mark, self._view[kind].get(name)):
                    return f"the file {name} changed"
        for name, digest in old["variables"].items():
            if digest != self._view["variables"].get(name):
                return f"{name} changed"
        return None
