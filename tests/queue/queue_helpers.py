from pathlib import Path

import psutil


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
