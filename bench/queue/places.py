"""An empty database for each measurement."""

import os
import tempfile
from contextlib import contextmanager


@contextmanager
def empty_database(server_url):
    """A new database on that server, or with None the path of a new SQLite file."""
    if server_url is None:
        with tempfile.TemporaryDirectory() as directory:
            yield os.path.join(directory, "jobs.db")
        return
    import psycopg

    name = "bench_" + os.urandom(4).hex()
    with psycopg.connect(server_url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
        try:
            yield f"{server_url.rpartition('/')[0]}/{name}"
        finally:
            connection.execute(f"DROP DATABASE {name} WITH (FORCE)")
