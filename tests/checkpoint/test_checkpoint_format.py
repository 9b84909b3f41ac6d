"""A checkpoint of format 1 must be replayed by every later release. Never regenerate the file."""

import contextlib
import datetime
import functools
import sqlite3
import traceback
from pathlib import Path

from procpool import Checkpoint, WorkerCrashed
from procpool.checkpoint.ledger import Ledger

FUNCTION = functools.partial(round, ndigits=2)
PARTS = {"star": True, "spread": False, "initializer": None, "env": {"MODE": "exact"}}


def test_format_1_is_replayed_and_added_to(tmp_path, caplog):
    path = tmp_path / "run.db"
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.executescript(Path(__file__).with_name("format-1.sql").read_text())
    checkpoint = Checkpoint(path, version="1", retry_failed=False)
    inputs = [(1.234,), (1.234,), {"number": datetime.date(2030, 1, 2)}, ("bad",), ("crash",), (5,)]

    with contextlib.closing(Ledger(checkpoint, FUNCTION, PARTS)) as book:
        tickets, stored = book.look_up(inputs)
        book.record(tickets[5:], [5], {}, [0.0], 1)
    assert list(stored) == [0, 1, 2, 3, 4]
    assert stored[0] == (1.23, None, 2, 0.5)
    assert [stored[1].value, stored[2].value] == ["twice", {"days": [datetime.timedelta(1)]}]
    error, crash = stored[3].error, stored[4].error
    assert (type(error), error.args, error.detail) == (ValueError, ("bad",), [1])
    assert repr(error.__cause__) == "KeyError('cause')"
    assert [frame[:3] for frame in traceback.extract_tb(error.__traceback__)] == [
        ("work.py", 4, "<module>")
    ]
    assert (type(crash), crash.signal) == (WorkerCrashed, "SIGSEGV")

    with contextlib.closing(Ledger(checkpoint, FUNCTION, PARTS)) as book:
        assert len(book.look_up(inputs)[1]) == len(inputs)
    assert caplog.messages == []
