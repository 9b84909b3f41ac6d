"""Which stored result, if any, answers an input. Each one answers at most once in a run."""

from __future__ import annotations

import pickle
from typing import Any, NamedTuple

from procpool.checkpoint import files
from procpool.checkpoint.keys import Key
from procpool.checkpoint.store import Row, Store

_WORTH_A_BOOKMARK = 32


class Stored(NamedTuple):
    value: Any
    error: BaseException | None
    attempts: int
    duration: float


class Refusal(NamedTuple):
    kind: str
    reason: str


class Replay:
    def __init__(
        self, store: Store, bound: files.BoundFiles, retry_failed: bool, labelled: bool
    ) -> None:
        self._store = store
        self._bound = bound
        self._kinds = (False,) if retry_failed else (False, True)
        self._labelled = labelled
        self._used = bytearray(store.last_id // 8 + 1)  # a bit for each result
        # Where to go on, for an input that occurs so often that starting over would be quadratic.
        self._bookmarks: dict[tuple[bytes, bool], int] = {}

    def claim(self, key: Key, stamp: str | None) -> Stored | Refusal | None:
        refusal = None
        fingerprint = self._store.fingerprint_id
        for failed in self._kinds:
            place = key.digest, failed
            bookmark = self._bookmarks.get(place)
            for passed, (result,) in enumerate(self._store.ids(key.digest, failed, bookmark)):
                if bookmark or passed >= _WORTH_A_BOOKMARK:
                    self._bookmarks[place] = result
                if self._used[result >> 3] & 1 << (result & 7):
                    continue
                row = self._store.row(result)
                # The user may delete rows by hand, and `by_input` would not know.
                if not row or (row.fingerprint, row.input, row.failed) != (fingerprint, *place):
                    continue
                verdict = self._load(row, key, stamp)
                if isinstance(verdict, Stored):
                    self._used[result >> 3] |= 1 << (result & 7)
                    return verdict
                refusal = verdict
        return refusal

    def _load(self, row: Row, key: Key, stamp: str | None) -> Stored | Refusal:
        stamp = self._bound.expected(row.files, stamp)
        if row.files != stamp:
            return Refusal("files", f"the file {files.first_difference(row.files, stamp)} changed")
        if row.input_code != key.code and not self._labelled:
            return Refusal("input code", "a class or function in their inputs changed")
        try:
            outcome = pickle.loads(row.outcome)
        except Exception as error:
            return Refusal("load", f"they no longer load ({error!r})")
        if row.failed and type(outcome) is not str:
            return Stored(None, outcome, row.attempts, row.duration)
        return Stored(outcome, None, row.attempts, row.duration)
