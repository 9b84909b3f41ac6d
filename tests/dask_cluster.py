"""A real Dask cluster, each member a process."""

import subprocess
import sys
from pathlib import Path

import psutil

_NODE = str(Path(__file__).with_name("dask_node.py"))
LOOPBACK = "127.0.0.1"


class Node:
    def __init__(self, folder, host, *args, inside=()):
        self.log = folder / f"dask-{len(list(folder.glob('dask-*.log')))}.log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [*inside, "env", f"TMPDIR={folder}", sys.executable, "-P", _NODE, host, *args],
                cwd=folder,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                start_new_session=True,
            )
        self.pid, self._address = self.process.pid, ""

    @property
    def address(self):
        """Waits until it is up."""
        self._address = self._address or self.process.stdout.readline().strip()
        assert self._address, self.log.read_text()
        return self._address

    def children(self):
        return psutil.Process(self.pid).children(recursive=True)

    def kill(self):
        with self.process:
            self.process.kill()


class Cluster:
    """`inside` is a command that the member is run by, to put it in a network namespace."""

    def __init__(self, folder, host=LOOPBACK, inside=()):
        self._folder = folder
        self.scheduler = Node(folder, host, inside=inside)
        self.hosts = []

    @property
    def address(self):
        return self.scheduler.address

    def add_host(self, threads=1, code="", host=LOOPBACK, inside=()):
        node = Node(self._folder, host, self.address, str(threads), code, inside=inside)
        self.hosts.append(node)
        return node

    def wait_for_hosts(self):
        return [host.address for host in self.hosts]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for node in [*self.hosts, self.scheduler]:
            node.kill()
