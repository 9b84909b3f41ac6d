"""What the queue relies on in SQLite: its locks, its log and its version."""

import multiprocessing
import os
import socket
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest
from queue_helpers import counted

from procpool.queue import DatabaseError, Queue, forking

pytestmark = [
    pytest.mark.parametrize("db", ["sqlite"], indirect=True),
    pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning"),
]
FORK = multiprocessing.get_context("fork")


@contextmanager
def forked(function):
    child = FORK.Process(target=function)
    child.start()
    yield
    child.join()
    assert child.exitcode == 0


@pytest.mark.parametrize("threads", [0, 3])
def test_a_forked_childs_jobs_outlive_its_parents_connections(queue, threads):
    forked_off, (parent, child) = threading.Event(), socket.socketpair()

    def stay_busy():
        while not forked_off.is_set():
            queue.options(queue="parent").enqueue("os:getpid")

    def add_before_and_after():
        queue.enqueue("os:getpid")
        child.send(b".")
        child.recv(1)
        queue.enqueue("os:getpid")

    with parent, child, ThreadPoolExecutor() as pool:
        busy = [pool.submit(stay_busy) for _ in range(threads)]
        with forked(add_before_and_after):
            forked_off.set()
            for each in busy:
                each.result()
            parent.recv(1)
            queue.close()
            parent.send(b".")
    assert counted(queue, queue="default") == {"waiting": 2}


def test_a_child_forked_in_mid_transaction_refuses_the_file(db, queue, monkeypatch):
    def try_to_add():
        with pytest.raises(DatabaseError, match="was forked while"):
            Queue(db)

    monkeypatch.setattr(forking, "PATIENCE", 0)
    with queue._database.transaction(), forked(try_to_add):
        pass
    assert queue.enqueue("os:getpid") == 1


def test_a_reader_holds_up_no_commit_in_a_restored_copy(queue, sql, tmp_path):
    sql(f"VACUUM INTO '{tmp_path}/copy.db'")
    with Queue(tmp_path / "copy.db") as copy, closing(sqlite3.connect(copy.location)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM procpool_jobs").fetchall()
        assert copy.enqueue_many("operator:neg", [1]) == [1]


def test_the_log_shrinks_after_a_large_transaction(db, queue):
    queue.enqueue_many("builtins:len", ["x" * (10 << 20)] * 8)
    largest = os.path.getsize(f"{db}-wal")
    queue.enqueue("os:getpid")
    assert os.path.getsize(f"{db}-wal") <= 64 << 20 < largest


def test_an_equal_job_cannot_be_taken_until_the_caller_commits(db, queue, connect):
    first = queue.options(unique=True).enqueue("os:getpid")
    with connect() as connection, closing(sqlite3.connect(db, timeout=0)) as runner:
        assert queue.options(unique=True, connection=connection).enqueue("os:getpid") == first
        with pytest.raises(sqlite3.OperationalError, match="locked"):
            runner.execute("BEGIN IMMEDIATE")


def test_a_missing_directory_is_an_error(db):
    with pytest.raises(DatabaseError, match="unable to open"):
        Queue(f"{db}.d/jobs.db")


def test_an_old_sqlite_is_refused_by_its_version(db, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(DatabaseError, match=r"needs SQLite 3\.35 or later"):
        Queue(db)
    assert not os.path.exists(db)
