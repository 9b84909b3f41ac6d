"""The SQLite file: its format, its lock, and the few statements that a run needs."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from procpool.checkpoint.fingerprint import Fingerprint
from procpool.checkpoint.settings import CheckpointError

FORMAT = 1
APPLICATION_ID = int.from_bytes(b"PPcp")
LARGEST_OUTCOME = 900_000_000  # SQLite refuses a row of 10**9 bytes.

_SCHEMA = """
CREATE TABLE fingerprints (
    id INTEGER PRIMARY KEY,
    code TEXT NOT NULL,
    bound TEXT NOT NULL,
    details TEXT NOT NULL,
    indexed_through INTEGER NOT NULL,
    largest_outcome INTEGER NOT NULL DEFAULT 0,
    UNIQUE (code, bound)
);
CREATE TABLE results (
    id INTEGER PRIMARY KEY,
    fingerprint INTEGER NOT NULL REFERENCES fingerprints,
    input BLOB NOT NULL,
    input_code TEXT,
    files TEXT,
    failed INTEGER NOT NULL,
    attempts INTEGER NOT NULL,
    duration REAL NOT NULL,
    outcome BLOB NOT NULL
);
CREATE TABLE by_input (
    fingerprint INTEGER NOT NULL,
    input BLOB NOT NULL,
    failed INTEGER NOT NULL,
    result INTEGER NOT NULL,
    PRIMARY KEY (fingerprint, input, failed, result)
) WITHOUT ROWID
"""
_OF_NEWEST_RESULT = (
    "FROM fingerprints WHERE id = (SELECT fingerprint FROM results ORDER BY id DESC LIMIT 1)"
)
_INDEX_STEP = 1_000_000  # rows a statement, between which Ctrl-C is heard
_LOCK_PATIENCE = 0.5  # seconds


class Row(NamedTuple):
    id: int
    fingerprint: int
    input: bytes
    input_code: str | None
    files: str | None
    failed: int
    attempts: int
    duration: float
    outcome: bytes


class Store:
    """An open, locked checkpoint, seen under one fingerprint. Any thread may use it."""

    def __init__(self, path: str, fingerprint: Fingerprint) -> None:
        self.path = path
        self._pid = os.getpid()
        self.lock = threading.RLock()  # to be held around `ids` and `row`
        if os.path.exists(path) and not os.path.isfile(path):
            raise CheckpointError(f"the checkpoint {path} is not a regular file")
        if not os.path.isdir(os.path.dirname(path)):
            raise CheckpointError(f"the folder of the checkpoint {path} does not exist")
        with self.explaining("open"):
            self._db = sqlite3.connect(
                path, timeout=_LOCK_PATIENCE, isolation_level=None, check_same_thread=False
            )
            try:
                self._take()
                self.adopted = not fingerprint.code_details and self._adopt(fingerprint)
                self._file_under(fingerprint)
                self._index()
                self.other_latest = self._other_latest()
            except BaseException:
                self._db.close()
                raise

    @contextlib.contextmanager
    def explaining(self, action: str) -> Iterator[None]:
        """Turn SQLite's errors into ones that say what to do."""
        try:
            yield
        except sqlite3.Error as error:
            raise self._explain(error, action) from error

    def _explain(self, error: sqlite3.Error, action: str) -> CheckpointError:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code == sqlite3.SQLITE_BUSY:
            return CheckpointError(f"the checkpoint {self.path} is in use by another run")
        if code == sqlite3.SQLITE_NOTADB:
            return self._foreign()
        message = f"cannot {action} the checkpoint {self.path}: {error}"
        if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
            message += ". What it holds is safe; make room on its disk and run again"
        return CheckpointError(message)

    def _foreign(self) -> CheckpointError:
        return CheckpointError(f"{self.path} is not a procpool checkpoint; it was left as it is")

    def _take(self) -> None:
        """Lock the file until it is closed, and check its format or give it one."""
        db = self._db
        db.execute("BEGIN EXCLUSIVE")
        # Only now: two runs that kept their read locks while waiting would both be refused.
        db.execute("PRAGMA locking_mode = EXCLUSIVE")
        if not os.path.getsize(self.path):
            db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            db.execute(f"PRAGMA user_version = {FORMAT}")
            for statement in _SCHEMA.split(";"):
                db.execute(statement)
        if db.execute("PRAGMA application_id").fetchone() != (APPLICATION_ID,):
            raise self._foreign()
        (found,) = db.execute("PRAGMA user_version").fetchone()
        if found != FORMAT:
            raise CheckpointError(
                f"the checkpoint {self.path} has format {found}, and this release of procpool "
                f"reads format {FORMAT}; upgrade procpool"
            )

    def _adopt(self, labelled: Fingerprint) -> bool:
        """Give the file's first label the latest run's results. Each keeps its bound values."""
        db = self._db
        rows = db.execute("SELECT id, code, bound, details FROM fingerprints").fetchall()
        known = {row[0]: _fingerprint(*row[1:]) for row in rows}
        code: str | None = labelled.code  # A digest that is given as a label becomes one.
        if all(each.code_details and each.code != code for each in known.values()):
            code = self._latest_code()
            if not any(
                (each.code, each.bound) == (code, labelled.bound) for each in known.values()
            ):
                return False
        for number, each in known.items():
            if each.code == code and each.code_details:
                db.execute(
                    "UPDATE fingerprints SET code = ?, details = ? WHERE id = ?",
                    (labelled.code, _details(each._replace(code_details={})), number),
                )
        return code != labelled.code

    def _latest_code(self) -> str | None:
        """The code of the last run that stored or replayed results, if the file can tell."""
        # A run that only replays leaves one trace: it indexes through the newest result.
        codes = self._db.execute(
            "SELECT DISTINCT code FROM fingerprints"
            " WHERE largest_outcome AND indexed_through >= (SELECT max(id) FROM results)"
        ).fetchall()
        codes = codes or self._db.execute(f"SELECT code {_OF_NEWEST_RESULT}").fetchall()
        return codes[0][0] if len(codes) == 1 else None

    def _file_under(self, fingerprint: Fingerprint) -> None:
        db = self._db
        # Even after the user has deleted rows, no id that `by_input` holds is given out again.
        self.last_id: int = db.execute(
            "SELECT max((SELECT coalesce(max(id), 0) FROM results),"
            " (SELECT coalesce(max(indexed_through), 0) FROM fingerprints))"
        ).fetchone()[0]
        db.execute(
            "INSERT OR IGNORE INTO fingerprints (code, bound, details, indexed_through)"
            " VALUES (?, ?, ?, ?)",
            (fingerprint.code, fingerprint.bound, _details(fingerprint), self.last_id),
        )
        self.fingerprint_id: int
        self.largest_outcome: int  # 0 while this fingerprint has no results
        self.fingerprint_id, self._indexed_through, self.largest_outcome = db.execute(
            "SELECT id, indexed_through, largest_outcome FROM fingerprints"
            " WHERE code = ? AND bound = ?",
            (fingerprint.code, fingerprint.bound),
        ).fetchone()
        db.execute("COMMIT")

    def _index(self) -> None:
        """Add the last run's results to `by_input`.

        A run only appends. Keeping up an index of random keys as it went would rewrite a page for
        each result; here they are sorted first, and a run that is never resumed pays nothing.
        """
        db = self._db
        new = "FROM results WHERE id > ? AND id <= ? AND fingerprint = ?"
        for start in range(self._indexed_through, self.last_id, _INDEX_STEP):
            end = min(start + _INDEX_STEP, self.last_id)
            span = start, end, self.fingerprint_id
            db.execute("BEGIN")
            db.execute(
                f"INSERT INTO by_input SELECT fingerprint, input, failed, id {new} ORDER BY input",
                span,
            )
            (largest,) = db.execute(f"SELECT max(length(outcome)) {new}", span).fetchone()
            self.largest_outcome = max(self.largest_outcome, largest or 0)
            db.execute(
                "UPDATE fingerprints SET indexed_through = ?, largest_outcome = ? WHERE id = ?",
                (end, self.largest_outcome, self.fingerprint_id),
            )
            db.execute("COMMIT")

    def _other_latest(self) -> Fingerprint | None:
        """The fingerprint of the newest result, unless it is the present one."""
        row = self._db.execute(
            f"SELECT code, bound, details {_OF_NEWEST_RESULT} AND id != ?", (self.fingerprint_id,)
        ).fetchone()
        return _fingerprint(*row) if row else None

    def ids(self, key: bytes, failed: bool, past: int | None) -> sqlite3.Cursor:
        """Earlier runs' results for an input: successes oldest first, failures newest first."""
        select = "SELECT result FROM by_input WHERE fingerprint = ? AND input = ? AND "
        if failed:
            rest, start = "failed = 1 AND result < ? ORDER BY result DESC", self.last_id + 1
        else:
            rest, start = "failed = 0 AND result > ? ORDER BY result", 0
        return self._db.execute(select + rest, (self.fingerprint_id, key, past or start))

    def row(self, result: int) -> Row | None:
        """None if the user has deleted it."""
        row = self._db.execute("SELECT * FROM results WHERE id = ?", (result,)).fetchone()
        return Row._make(row) if row else None

    def append(self, rows: Sequence[Row]) -> None:
        """Commit all of these, or none."""
        width = len(Row._fields)
        marks = f"({','.join('?' * width)})"
        with self.lock, self.explaining("write"), self._db as db:
            most = min(1024, db.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER) // width)
            db.execute("BEGIN")
            start = 0
            while start < len(rows):
                # Not executemany, which gives up the GIL at each row and, beside a busy thread,
                # waits 5 ms to get it back. Powers of two keep the statements few.
                count = 1 << min(most, len(rows) - start).bit_length() - 1
                values = list(itertools.chain.from_iterable(rows[start : start + count]))
                db.execute(f"INSERT INTO results VALUES {','.join([marks] * count)}", values)
                start += count

    def close(self) -> None:
        if os.getpid() == self._pid:
            with self.lock, self.explaining("close"):
                self._db.close()
            return
        # In a forked child, closing would roll back or delete the parent's journal.
        import ctypes

        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._db))


def _details(fingerprint: Fingerprint) -> str:
    return json.dumps({"code": fingerprint.code_details, "bound": fingerprint.bound_details})


def _fingerprint(code: str, bound: str, details: str) -> Fingerprint:
    parts = json.loads(details)
    return Fingerprint(code, bound, parts["code"], parts["bound"])
