"""A row's failure, whether it came from reading the row, running it or writing its value."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from procpool.cli import call, encoding
from procpool.cli.inputs.layout import BadRow
from procpool.errors import ProcpoolError

_FRAME = re.compile(r'^  File "(.*)", line \d+.*\n(?:    .*\n)*', re.MULTILINE)


@dataclass(frozen=True)
class Failure:
    kind: str
    message: str
    cause: str  # Failures of one kind with the same cause are counted together.
    line: int | None = None
    traceback: str | None = None

    @classmethod
    def of_row(cls, row: BadRow) -> Failure:
        message = f"line {row.line}: {row.problem}" if row.line else row.problem
        return cls("BadInput", message, row.cause, row.line)

    @classmethod
    def of_value(cls, reason: str) -> Failure:
        return cls("UnwritableValue", reason, reason)

    @classmethod
    def of_job(cls, error: BaseException, traceback: str | None) -> Failure:
        traceback = _FRAME.sub(_unless_ours, traceback or "")
        places = [match[0].partition("\n")[0] for match in _FRAME.finditer(traceback)]
        # Messages tend to quote the input, so the cause is the line that raised, or the signal.
        cause = getattr(error, "signal", None) or getattr(error, "exit_code", None) or places[-1:]
        try:
            message = str(error)
        except Exception:
            message = "<the exception's str() failed>"
        if places and isinstance(error, ProcpoolError):
            message = message.partition("\n")[0]  # The rest is a stack, which the traceback has.
        return cls(type(error).__name__, message, str(cause), None, traceback if places else None)

    def as_dict(self) -> dict[str, Any]:
        details = {"line": self.line, "traceback": self.traceback}
        given = {name: detail for name, detail in details.items() if detail}
        return {"type": self.kind, "message": self.message, **given}

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}" if self.message else self.kind


def _unless_ours(frame: re.Match[str]) -> str:
    return "" if frame[1] in (call.__file__, encoding.__file__) else frame[0]
