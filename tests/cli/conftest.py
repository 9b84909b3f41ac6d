import itertools
import json
import os
import subprocess
import sys
import textwrap
import time
from contextlib import ExitStack

import pytest

from procpool.cli.inputs.feed import Feed
from procpool.cli.inputs.layout import BadRow
from procpool.cli.inputs.signature import Signature
from procpool.cli.inputs.sources import from_feed


@pytest.fixture
def read(tmp_path):
    """Read a file for a function, with no pool: each row's arguments, or its `BadRow`."""

    def read(function, content, name="rows.csv", encoding="utf-8", **notation):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        with path.open("rb") as file:
            feed = Feed(file.fileno(), name, encoding)
            source = from_feed(feed, None, Signature(function, **notation))
            blocks = list(filter(None, source.blocks))
        pairs = itertools.chain(*(zip(rows.jobs, rows.inputs, strict=True) for rows in blocks))
        return [shown if isinstance(shown, BadRow) else named(job, source) for job, shown in pairs]

    def named(job, source):
        return job if isinstance(job, dict) else dict(zip(source.names, job, strict=True))

    return read


class CommandLine:
    """`procpool run` as a process, in a folder of its own."""

    # -P leaves the working directory off sys.path, as it is for the installed command.
    COMMAND = (sys.executable, "-P", "-W", "error", "-m", "procpool", "run")

    def __init__(self, folder, stack):
        self.folder = folder
        self._stack = stack

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def start(self, *arguments, env=None, **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen(
            [*self.COMMAND, *map(str, arguments)],
            cwd=self.folder,
            env={**os.environ, "PYTHONDONTWRITEBYTECODE": "1", **(env or {})},
            encoding="utf-8",
            start_new_session=True,
            **pipes | options,
        )
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return process

    def run(self, *arguments, status=0, input=None, **options):
        process = self.start(*arguments, **options)
        done = subprocess.CompletedProcess(arguments, None, *process.communicate(input))
        assert process.returncode == status, done.stderr
        return done

    def rows(self, *arguments, **options):
        return list(map(json.loads, self.run(*arguments, **options).stdout.splitlines()))

    def values(self, *arguments, **options):
        return [row["value"] for row in self.rows(*arguments, **options)]

    def refusal(self, *arguments, **options):
        done = self.run(*arguments, status=2, **options)
        assert "Traceback" not in done.stderr
        assert not done.stdout
        return done.stderr

    def wait_for(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.002)


@pytest.fixture
def cli(tmp_path):
    with ExitStack() as stack:
        yield CommandLine(tmp_path, stack)
