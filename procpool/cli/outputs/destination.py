"""Where results go: standard output or a file, which is left alone until there is a result."""

from __future__ import annotations

import io
import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from typing import Any

from procpool.cli.group import Refusal

STANDARD_OUTPUT = ("-", "/dev/stdout", "/dev/fd/1")


class ReaderGone(Exception):
    """The other end of the pipe was closed, as `head` does."""


@contextmanager
def reserved_stdout() -> Iterator[int]:
    """The real standard output. Meanwhile all else that is printed goes to standard error."""
    try:
        reserved = os.dup(1)
    except OSError as error:
        raise Refusal(f"standard output is not open: {error.strerror}") from error
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield reserved
    finally:
        sys.stdout.flush()
        os.dup2(reserved, 1)
        os.close(reserved)


class _Terminal(io.FileIO):
    """Lifts the progress bar while it writes, since they share the screen."""

    def write(self, data: Any, /) -> int:
        from tqdm import tqdm

        with tqdm.external_write_mode(sys.stderr, nolock=True):
            return super().write(data)


class Destination:
    """One thread may call `flush` while another writes."""

    def __init__(self, path: str, stdout: int) -> None:
        self._path = None if path in STANDARD_OUTPUT else path
        self._name = self._path or "standard output"
        self._created = bool(self._path) and not os.path.lexists(path)
        self._begun = False
        self._fault: OSError | None = None
        try:
            flags = os.O_WRONLY | os.O_CREAT
            descriptor = os.open(path, flags, 0o666) if self._path else os.dup(stdout)
        except OSError as error:
            raise Refusal(f"cannot write to {path}: {error.strerror}") from error
        self._status = os.fstat(descriptor)
        raw = _Terminal if os.isatty(descriptor) else io.FileIO
        self._file = io.BufferedWriter(raw(descriptor, "w"), 1 << 16)

    def refuse_to_be(self, role: str, files: Iterable[str | int]) -> None:
        """Guard files, given by path or descriptor, whatever name they are reached by."""
        if not stat.S_ISREG(self._status.st_mode):
            return
        for file in files:
            with suppress(OSError, ValueError):
                if os.path.samestat(os.stat(file), self._status):
                    raise Refusal(f"{self._name} is also {role}: send the output somewhere else")

    def begin(self) -> None:
        """The run is under way, so what the file held may go."""
        if not self._begun and self._path and stat.S_ISREG(self._status.st_mode):
            self._file.truncate(0)
        self._begun = True

    def write(self, text: str) -> None:
        try:
            if not self._begun:
                self.begin()
            self._file.write(text.encode("utf-8", "surrogateescape"))
        except UnicodeEncodeError:
            self.write(text.encode("utf-8", "backslashreplace").decode())
        except OSError as error:
            self._fault = error
        if self._fault:
            self.check()

    def check(self) -> None:
        """Raise if writing has failed, on either thread."""
        if isinstance(self._fault, BrokenPipeError):
            raise ReaderGone from self._fault
        if self._fault:
            raise Refusal(f"cannot write to {self._name}: {self._fault.strerror}") from self._fault

    def flush(self) -> None:
        try:
            self._file.flush()
        except OSError as error:
            self._fault = error

    def close(self) -> None:
        if self._created and not self._begun and self._path:
            with suppress(OSError):
                os.unlink(self._path)
        try:
            self._file.close()
        except OSError as error:
            self._fault = error
            self.check()
