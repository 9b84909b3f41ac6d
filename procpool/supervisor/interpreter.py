"""Starting another Python like this one, out of reach of the signals that are meant for this."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
from typing import Any

_ROOT = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
_PRELUDE = "import sys; sys.path.insert(0, sys.argv[1]); import procpool; del sys.path[0], procpool"


def command(code: str) -> list[str]:
    """To run code that imports this very copy of procpool. It finds `sys` imported."""
    flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    return [sys.executable, *flags, "-P", "-c", f"{_PRELUDE}; {code}", _ROOT]


def spawn(arguments: list[str], **options: Any) -> subprocess.Popen[bytes]:
    """In a session of its own, so that Ctrl-C misses it and one kill takes its children."""
    # It inherits the mask, and lifts it once its handlers are in place.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGTERM, signal.SIGINT))
    try:
        return subprocess.Popen(arguments, start_new_session=True, **options)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
