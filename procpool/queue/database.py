"""Connections and transactions, the same for both databases.

Statements are written once, in PostgreSQL's dialect with `:name` parameters, and `sqlite.py`
rewrites the few phrases that differ. Times cross this boundary as Unix times and JSON as text.
Statements go straight to the driver: a toolkit in between doubles the cost of an `enqueue`.
"""

from __future__ import annotations

import os
import time
import weakref
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

from procpool.queue.errors import DatabaseError

Row = tuple[Any, ...]

Bell = tuple[int, Callable[[], object]]
"""A descriptor that is readable after a ring, and what to call then to silence it."""

RING_GAP = 0.005
"""A ring this soon after another may be left out: whoever heard the first will look again."""


class Database(ABC):
    """A pool of connections that any thread may use, also after a fork."""

    location: str
    """The path or URL, without its password."""

    driver_error: type[Exception]

    serves_one_machine = False

    ring_gap = RING_GAP

    def __init__(self) -> None:
        # By process: a forked child must neither use its parent's connections nor close them.
        self._idle: defaultdict[int, list[Any]] = defaultdict(list)
        self._last_ring = 0.0
        weakref.finalize(self, _close_idle, self._idle)

    def run(self, sql: str, /, **params: object) -> list[Row]:
        """Run one statement as a transaction of its own."""
        connection = self._take()
        try:
            return self.execute(connection, sql, params)
        finally:
            self._give_back(connection)

    @contextmanager
    def transaction(self, stall_limit: float = 10.0) -> Iterator[Transaction]:
        """PostgreSQL ends it, and frees its locks, if this process is silent for `stall_limit`."""
        connection = self._take()
        try:
            self.execute(connection, self._begin(stall_limit), {})
            yield Transaction(self, connection)
            self.execute(connection, "COMMIT", {})
        finally:
            self._give_back(connection)

    def join(self, connection: Any) -> Transaction:
        """The transaction of a caller's own connection, which the caller commits."""
        if type(connection).__module__.startswith("sqlalchemy."):
            if not connection.in_transaction():
                connection.begin()
            if callable(connection.connection):  # A Session.
                connection = connection.connection()
            connection = connection.connection.driver_connection
        self._check_driver(connection)
        # Or the job would go to a queue that nobody may serve, and its id would name another here.
        if not self._is_connected_here(connection):
            raise ValueError(f"connection is to another database than {self.location}")
        return Transaction(self, connection)

    def execute(self, connection: Any, sql: str, params: dict[str, object]) -> list[Row]:
        try:
            return self._execute(connection, sql, params)
        except self.driver_error as error:
            raise self._explain(error) from None

    def ring(self) -> None:
        """Tell idle runners to look for work. It never fails, since they look anyway in the end."""
        if (now := time.monotonic()) >= self._last_ring + self.ring_gap:
            self._last_ring = now
            with suppress(OSError, DatabaseError):
                self._ring()

    def close(self) -> None:
        _close_idle(self._idle)

    def _take(self) -> Any:
        idle = self._idle[os.getpid()]
        while True:
            try:
                connection = idle.pop()
            except IndexError:
                break
            if self._is_reusable(connection):
                return connection
            connection.close()
        try:
            return self._connect()
        except self.driver_error as error:
            raise self._explain(error) from None

    def _give_back(self, connection: Any) -> None:
        if self._is_reusable(connection):
            self._idle[os.getpid()].append(connection)
        else:
            connection.close()  # Which rolls back.

    @abstractmethod
    def has_table(self, name: str) -> bool: ...

    @abstractmethod
    def create_schema(self, statements: list[str]) -> None:
        """Run these unless another process has just done so."""

    @abstractmethod
    def prepare(self) -> None:
        """Make the lasting settings that the queue relies on."""

    @abstractmethod
    def _ring(self) -> None: ...

    @abstractmethod
    def bell(self) -> AbstractContextManager[Bell]:
        """Listen for rings. Raises `OSError` or `DatabaseError`, as may silencing the bell."""

    @abstractmethod
    def _connect(self) -> Any: ...

    @abstractmethod
    def _begin(self, stall_limit: float) -> str: ...

    @abstractmethod
    def _execute(self, connection: Any, sql: str, params: dict[str, object]) -> list[Row]: ...

    @abstractmethod
    def _is_reusable(self, connection: Any) -> bool: ...

    @abstractmethod
    def _check_driver(self, connection: object) -> None: ...

    @abstractmethod
    def _is_connected_here(self, connection: Any) -> bool: ...

    @abstractmethod
    def _explain(self, error: Exception) -> DatabaseError: ...


class Transaction:
    def __init__(self, database: Database, connection: Any) -> None:
        self._database = database
        self._connection = connection
        self._has_order_lock = False

    def run(self, sql: str, /, **params: object) -> list[Row]:
        return self._database.execute(self._connection, sql, params)

    def lock_order(self) -> None:
        """Be the only one to decide on keys and rates, until this transaction ends.

        Take it before locking any job. In SQLite, every transaction is the only one anyway.
        """
        if not self._has_order_lock:
            self.run("SELECT pg_advisory_xact_lock(8102661212399628140)")
            self._has_order_lock = True


def _close_idle(idle: dict[int, list[Any]]) -> None:
    connections = idle.get(os.getpid(), [])
    with suppress(IndexError):  # One at a time, since another thread may be taking one.
        while True:
            connections.pop().close()
