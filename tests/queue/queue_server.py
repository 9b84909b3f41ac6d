"""A throwaway PostgreSQL server on loopback, from the system's package."""

import glob
import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import psutil
import psycopg


def find_programs():
    """The directory of the newest server programs, or None."""
    packaged = glob.glob("/usr/lib/postgresql/*/bin/initdb")
    newest = max(packaged, key=lambda path: float(Path(path).parts[-3]), default=None)
    initdb = newest or shutil.which("initdb")
    return initdb and Path(initdb).resolve().parent


class Server:
    def __init__(self, **settings):
        self.password = "pw" + secrets.token_hex(8)
        self._settings = {
            "listen_addresses": "127.0.0.1",
            "unix_socket_directories": "",
            **settings,
        }
        self._programs = find_programs()
        self._home = Path(tempfile.mkdtemp(prefix="procpool-postgres-"))
        self._as_owner = {"cwd": self._home}
        self._process = None
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            os.chown(self._home, nobody.pw_uid, nobody.pw_gid)
            self._as_owner |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]

    def __enter__(self):
        try:
            (self._home / "password").write_text(self.password)
            (self._home / "password").chmod(0o644)
            flags = "-D data -U procpool --pwfile password -A scram-sha-256 -E UTF8 --no-locale -N"
            subprocess.run(
                [self._programs / "initdb", *flags.split()],
                check=True,
                stdout=subprocess.DEVNULL,
                **self._as_owner,
            )
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        self.stop()
        shutil.rmtree(self._home)

    def url(self, name="postgres"):
        return f"postgresql://procpool:{self.password}@127.0.0.1:{self.port}/{name}"

    def new_database(self):
        name = "queue_" + secrets.token_hex(4)
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def start(self):
        if self._process:
            return
        flags = [f"--{name}={value}" for name, value in self._settings.items()]
        command = [self._programs / "postgres", "-D", "data", f"--port={self.port}", *flags]
        # Not a child, which each test would count as its own leak, but still in this process group.
        detach = ["sh", "-c", '"$@" >>log 2>&1 & echo $!', "sh"]
        pid = subprocess.check_output([*detach, *command], **self._as_owner)
        self._process = psutil.Process(int(pid))
        while self._is_alive():
            try:
                psycopg.connect(self.url()).close()
                return
            except psycopg.OperationalError:
                time.sleep(0.02)
        raise RuntimeError(f"PostgreSQL did not start:\n{(self._home / 'log').read_text()}")

    def stop(self):
        """Without a checkpoint or a goodbye, so that the next start is a crash recovery."""
        if self._process and self._is_alive():
            self._process.send_signal(signal.SIGQUIT)
            while self._is_alive():
                time.sleep(0.005)
        self._process = None

    def _is_alive(self):
        try:
            return self._process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False
