"""The format of the file, and bringing one of an earlier format up to it."""

from __future__ import annotations

import os
import sqlite3
from typing import NamedTuple

from procpool.checkpoint.settings import CheckpointError

_APPLICATION_ID = b"PPcp"
_APPLICATION_ID_AT = 68  # in SQLite's header

# What each format adds to the one before it.
_STEPS = [
    """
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
""",
    """
CREATE TABLE views (
    fingerprint INTEGER NOT NULL REFERENCES fingerprints,
    after_result INTEGER NOT NULL,
    seen TEXT NOT NULL,
    PRIMARY KEY (fingerprint, after_result)
)
""",
]
FORMAT = len(_STEPS)


class Row(NamedTuple):
    """One of `results`."""

    id: int
    fingerprint: int
    input: bytes
    input_code: str | None
    files: str | None
    failed: int
    attempts: int
    duration: float
    outcome: bytes


# The same fields, where many are made: a plain tuple costs a tenth as much.
PlainRow = tuple[int, int, bytes, str | None, str | None, int, int, float, bytes]


def prepare(db: sqlite3.Connection, path: str) -> None:
    """Check the file's format, or give it one, within the caller's transaction."""
    if not os.path.getsize(path):
        db.execute(f"PRAGMA application_id = {int.from_bytes(_APPLICATION_ID)}")
    if db.execute("PRAGMA application_id").fetchone() != (int.from_bytes(_APPLICATION_ID),):
        raise foreign(path)
    (found,) = db.execute("PRAGMA user_version").fetchone()
    if found > FORMAT:
        raise CheckpointError(
            f"the checkpoint {path} has format {found}, and this release of procpool "
            f"reads formats up to {FORMAT}; upgrade procpool"
        )
    for step in _STEPS[found:]:
        for statement in step.split(";"):
            db.execute(statement)
    db.execute(f"PRAGMA user_version = {FORMAT}")


def foreign(path: str) -> CheckpointError:
    return CheckpointError(f"{path} is not a procpool checkpoint; it was left as it is")


def is_checkpoint(descriptor: int) -> bool:
    return os.pread(descriptor, len(_APPLICATION_ID), _APPLICATION_ID_AT) == _APPLICATION_ID
