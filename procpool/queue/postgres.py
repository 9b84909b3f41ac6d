"""The queue in PostgreSQL."""

from __future__ import annotations

import functools
import re
import select
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime
from typing import Any

import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import Loader
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import tuple_row
from psycopg.types.string import TextLoader

from procpool.queue.database import Bell, Database, Row
from procpool.queue.errors import DatabaseError, DatabaseUnavailable

# A URL may override these. They bound how long a dead network can hold up a call.
_DEFAULTS = {
    "application_name": "procpool",
    "connect_timeout": "5",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "tcp_user_timeout": "20000",
}
# A queue goes from empty to huge faster than statistics follow, and a plan made for an empty
# table is kept. So each statement names its rows by an index, and the planner gets no other way.
_SETTINGS = """
    SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_nestloop = off;
    SET jit = off; SET TimeZone = UTC; SET DateStyle = ISO;
    SET default_transaction_isolation = 'read committed'
"""
_PASSING = (
    psycopg.OperationalError,
    psycopg.errors.IdleInTransactionSessionTimeout,
    psycopg.errors.ReadOnlySqlTransaction,  # Met during a failover.
)


class Postgres(Database):
    driver_error = psycopg.Error

    def __init__(self, url: str) -> None:
        super().__init__()
        self._params = _parse(url)
        self._name: list[Row] = []
        user, host, port, name = (self._params.get(p) for p in ("user", "host", "port", "dbname"))
        self.location = "postgresql://{}{}{}/{}".format(
            f"{user}@" if user else "", host or "", f":{port}" if port else "", name or ""
        )

    def has_table(self, name: str) -> bool:
        return self.run("SELECT to_regclass(:name)", name=name) != [(None,)]

    def create_schema(self, statements: list[str]) -> None:
        with self.transaction() as tx:
            tx.lock_order()
            if not self.has_table("procpool_schema"):
                for statement in statements:
                    tx.run(statement)

    def prepare(self) -> None:
        """Each session makes its own."""

    def _ring(self) -> None:
        # Never in a job's transaction: one that notifies holds a lock of the whole server while
        # its commit waits for the disk, and cannot be prepared for a two-phase commit.
        self.run("NOTIFY procpool")

    @contextmanager
    def bell(self) -> Iterator[Bell]:
        def silence() -> None:
            connection.pgconn.consume_input()
            while connection.pgconn.notifies():
                pass

        try:
            with closing(self._connect()) as connection:
                connection.execute("LISTEN procpool")
                yield connection.fileno(), silence
        except psycopg.Error as error:
            raise self._explain(error) from None

    def _connect(self) -> psycopg.Connection[Row]:
        connection = psycopg.connect(autocommit=True, **self._params)
        connection.adapters.register_loader("timestamptz", _UnixTimeLoader)
        connection.adapters.register_loader("json", TextLoader)
        try:
            connection.execute(_SETTINGS)
        except BaseException:
            connection.close()
            raise
        return connection

    def _begin(self, stall_limit: float) -> str:
        return f"BEGIN; SET LOCAL idle_in_transaction_session_timeout = {stall_limit * 1000:.0f}"

    def _execute(
        self, connection: psycopg.Connection[Any], sql: str, params: dict[str, object]
    ) -> list[Row]:
        cursor = psycopg.Cursor(connection, row_factory=tuple_row)
        cursor.execute(_translate(sql), params)
        return cursor.fetchall() if cursor.rownumber is not None else []

    def _is_reusable(self, connection: psycopg.Connection[Any]) -> bool:
        if connection.pgconn.transaction_status != psycopg.pq.TransactionStatus.IDLE:
            return False
        # A server speaks unasked only to say that it has hung up.
        socket = select.poll()
        socket.register(connection.fileno(), select.POLLIN)
        return not socket.poll(0)

    def _check_driver(self, connection: object) -> None:
        if not isinstance(connection, psycopg.Connection):
            kind = type(connection).__name__
            raise TypeError(
                f"connection must be psycopg 3's, or SQLAlchemy's on psycopg 3, not a {kind}"
            )

    def _is_connected_here(self, connection: psycopg.Connection[Any]) -> bool:
        """By the server's word, since a pooler may give one database several names."""
        ask = "SELECT current_database()"
        self._name = self._name or self.run(ask)
        return self.execute(connection, ask, {}) == self._name

    def _explain(self, error: Exception) -> DatabaseError:
        kind = DatabaseUnavailable if isinstance(error, _PASSING) else DatabaseError
        return kind(f"{self.location}: {' '.join(str(error).split())}")


class _UnixTimeLoader(Loader):
    def load(self, data: Buffer) -> float:
        return datetime.fromisoformat(str(data, "ascii")).timestamp()


def _parse(url: str) -> dict[str, Any]:
    """Connection parameters. libpq's messages quote what they cannot read, so none is shown."""
    rest = url.partition("://")[2]
    # With a bare "@", "/" or "?" in a password, libpq takes part of it for the host, port or name.
    if re.fullmatch(r"([^@/?]*@)?[^@]*", rest):
        try:
            given = conninfo_to_dict("postgresql://" + rest)
        except (psycopg.Error, UnicodeError):
            pass
        else:
            # So does a "&password=" with no "?" before it.
            others = " ".join(str(given[name]) for name in given if "password" not in name)
            if re.fullmatch(r"[\d,]*", str(given.get("port", ""))) and "password=" not in others:
                return {**_DEFAULTS, **given, "client_encoding": "UTF8"}
    raise ValueError(
        "the database URL is not of the form postgresql://user:password@host:port/name;"
        " write @ / % ? and spaces inside any part as %40 %2F %25 %3F and %20"
    )


@functools.lru_cache(256)
def _translate(sql: str) -> str:
    # now() stands still during a transaction, and a caller's may be long.
    sql = re.sub(r"(?<!DEFAULT )\bnow\(\)", "statement_timestamp()", sql)
    return re.sub(r"(?<!:):([a-z_]+)", r"%(\1)s", sql)
