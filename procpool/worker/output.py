"""What jobs print."""

from __future__ import annotations

import io
import sys


def set_up() -> None:
    """One write a line, so that lines from different workers stay whole."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(line_buffering=True, write_through=False)


def flush() -> None:
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    except (AttributeError, OSError, ValueError):
        pass  # missing, closed, or nobody is reading
