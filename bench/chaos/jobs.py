"""The ledger's format, and the jobs that write to it. Each takes the ledger's path and a number."""

import os
import struct
import time

from bench.jobs import hold_the_gil

# Job, event, pid, time. Its size divides a page, so that no kill can cut an append in two.
RECORD = struct.Struct("qqqd")
START, END, RESCUE = range(3)
EXIT_CODE = 7


class Flaky(Exception):
    pass


def note(ledger, number, event=START):
    descriptor = os.open(ledger, os.O_WRONLY | os.O_APPEND)
    os.write(descriptor, RECORD.pack(number, event, os.getpid(), time.monotonic()))
    os.close(descriptor)


def read(ledger):
    with open(ledger, "rb") as file:
        return RECORD.iter_unpack(file.read())


def plain(ledger, number):
    note(ledger, number)
    return number


def rationed(ledger, number):
    """A function to itself, since a rate is counted for each function."""
    return plain(ledger, number)


def flaky(ledger, number, failures):
    """Fail on the first `failures` starts."""
    note(ledger, number)
    starts = sum(1 for record in read(ledger) if record[:2] == (number, START))
    time.sleep(0.001)
    note(ledger, number, END)
    if starts <= failures:
        raise Flaky(number)
    return number


def rescue(ledger, number, failures):
    note(ledger, number, RESCUE)
    return -number


def stuck(ledger, number, size=0):
    note(ledger, number)
    _kept = b"x" * size
    hold_the_gil()


def exit_on_multiples(ledger, divisor, number):
    note(ledger, number)
    if number % divisor == 0:
        os._exit(EXIT_CODE)
    return number


def doubled(ledger, number, array):
    note(ledger, number)
    array *= 2
    return array


def looked_up(ledger, number, table):
    note(ledger, number)
    return table[number]
