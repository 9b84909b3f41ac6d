"""What a user says about a checkpoint, and the error that they may get back."""

from __future__ import annotations

import os
from dataclasses import dataclass

from procpool.errors import ProcpoolError


class CheckpointError(ProcpoolError):
    """The checkpoint's file cannot be used: it is busy, foreign, damaged or on a full disk."""


class FailureText(str):
    """A failure that a job returns, so that it is not retried. A checkpoint stores it as one."""

    __slots__ = ()


@dataclass(frozen=True)
class Checkpoint:
    """Where a stream stores its results, and which of them a rerun may use.

    `version` is a label that stands in for the fingerprint of the code: results outlive edits
    until the label changes. A file's first label takes over the results of the run before it.
    With `retry_failed=False`, stored failures are replayed too.
    """

    path: str | os.PathLike[str]
    version: str | int | None = None
    retry_failed: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.path, str | os.PathLike):
            raise TypeError(f"checkpoint must be the path of a file, not {self.path!r}")
        if not os.fspath(self.path):
            raise ValueError("checkpoint must be the path of a file, not empty")
        if isinstance(self.version, bool) or not isinstance(self.version, str | int | None):
            raise TypeError(f"version must be a label such as '1', not {self.version!r}")
        if self.version == "":
            raise ValueError("version must be a label such as '1', not empty")
        if not isinstance(self.retry_failed, bool):
            raise TypeError(f"retry_failed must be True or False, not {self.retry_failed!r}")
