"""The file's `fingerprints`: which version ran last, and a first label taking over its results."""

from __future__ import annotations

import json
import sqlite3

from procpool.checkpoint.fingerprint import Fingerprint

_OF_NEWEST_RESULT = (
    "FROM fingerprints WHERE id = (SELECT fingerprint FROM results ORDER BY id DESC LIMIT 1)"
)


def adopt(db: sqlite3.Connection, labelled: Fingerprint) -> bool:
    """Give the file's first label the latest run's results. Each keeps its bound values."""
    rows = db.execute("SELECT id, code, bound, details FROM fingerprints").fetchall()
    known = {row[0]: _fingerprint(*row[1:]) for row in rows}
    code: str | None = labelled.code  # A digest that is given as a label becomes one.
    if all(each.code_details and each.code != code for each in known.values()):
        code = _latest_code(db)
        if not any((each.code, each.bound) == (code, labelled.bound) for each in known.values()):
            return False
    for number, each in known.items():
        if each.code == code and each.code_details:
            db.execute(
                "UPDATE fingerprints SET code = ?, details = ? WHERE id = ?",
                (labelled.code, details(each._replace(code_details={})), number),
            )
    return code != labelled.code


def _latest_code(db: sqlite3.Connection) -> str | None:
    """The code of the last run that stored or replayed results, if the file can tell."""
    # A run that only replays leaves one trace: it indexes through the newest result.
    codes = db.execute(
        "SELECT DISTINCT code FROM fingerprints"
        " WHERE largest_outcome AND indexed_through >= (SELECT max(id) FROM results)"
    ).fetchall()
    codes = codes or db.execute(f"SELECT code {_OF_NEWEST_RESULT}").fetchall()
    return codes[0][0] if len(codes) == 1 else None


def other_latest(db: sqlite3.Connection, present: int) -> Fingerprint | None:
    """The fingerprint of the newest result, unless it is the present one."""
    select = f"SELECT code, bound, details {_OF_NEWEST_RESULT} AND id != ?"
    row = db.execute(select, (present,)).fetchone()
    return _fingerprint(*row) if row else None


def details(fingerprint: Fingerprint) -> str:
    return json.dumps({"code": fingerprint.code_details, "bound": fingerprint.bound_details})


def _fingerprint(code: str, bound: str, details: str) -> Fingerprint:
    parts = json.loads(details)
    return Fingerprint(code, bound, parts["code"], parts["bound"])
