import time
from pathlib import Path

import psutil


def until(condition, timeout=60):
    """Wait for a true value, and return it."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return value


def lines(log):
    return Path(log).read_text().splitlines()


def counted(queue, /, **filters):
    """The counts that are not 0."""
    return {state: count for state, count in queue.counts(**filters).items() if count}


def is_gone(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
