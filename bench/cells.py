"""Corner cases for a notebook, the joblib back end and a cluster.

This file is run as a cell or as a script, so that its functions and classes are those of
`__main__`. A case gives a function and its items for each of its two sizes.
"""

import gc
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy
import pandas

from bench.harness import check


@dataclass
class Reading:
    sensor: str
    values: list[float]


@dataclass
class Summary:
    sensor: str
    peak: float


def summarise(reading):
    return Summary(reading.sensor, max(reading.values))


def chatter(x):
    print("working on", x)
    return x


def mostly_raise(x):
    if x % 10:
        raise ValueError(x)
    return x


def attempt(function, item):
    """What a user writes for a library whose first error ends the call."""
    try:
        return function(item)
    except Exception as error:
        return error


def numbers(count, function=lambda x: x + 1):
    return function, list(range(count))


def strings(count):
    return lambda text: text.title(), [f"entry {x} in the log " * 5 for x in range(count)]


def dicts(count):
    items = [{"id": x, "name": f"user {x}", "scores": [x / 3, 1.5]} for x in range(count)]
    return lambda user: user | {"best": max(user["scores"])}, items


def readings(count):
    return summarise, [Reading(f"sensor {x}", [x / 3, 1.5]) for x in range(count)]


def frames(rows):
    column = numpy.arange(rows)
    items = [pandas.DataFrame({"day": column % 7, "sales": column / 2 + x}) for x in range(20)]
    return lambda frame: frame.assign(taxed=frame["sales"] * 1.2), items


def one_array(megabytes):
    """Each job has the same array as an argument, as in a scikit-learn search."""
    array = numpy.arange(megabytes * 125_000.0).reshape(100, -1)
    return lambda pair: float(pair[0][pair[1]].sum()), [(array, row) for row in range(100)]


@dataclass
class Case:
    title: str
    sizes: tuple[int, int]
    inputs: Callable
    per_call: int | None = None
    raises: bool = False


CASES = {
    "strings": Case("{:,} strings", (200, 50_000), strings),
    "dicts": Case("{:,} dicts", (200, 50_000), dicts),
    "dataclasses": Case("{:,} dataclasses of `__main__`", (200, 20_000), readings),
    "frames": Case("20 DataFrames of {:,} rows", (100, 200_000), frames),
    "one-array": Case("100 jobs given one array of {:,} MB", (1, 40), one_array),
    "prints": Case("{:,} jobs that print", (200, 20_000), partial(numbers, function=chatter)),
    "raises": Case(
        "{:,} jobs that mostly raise",
        (200, 10_000),
        partial(numbers, function=mostly_raise),
        raises=True,
    ),
    "short-calls": Case("{:,} items, 8 to a call", (40, 400), numbers, per_call=8),
    "round-trips": Case("{:,} round trips", (5, 50), numbers, per_call=1),
}


def comparable(value):
    if isinstance(value, pandas.DataFrame):
        return list(value), value.to_numpy().tobytes()
    return (type(value), value.args) if isinstance(value, Exception) else value


def time_case(name, size, values, outcomes=None):
    """The seconds that `values(function, items)` takes. `outcomes` gives errors as values."""
    case = CASES[name]
    function, items = case.inputs(size)
    expected = items if name == "prints" else [attempt(function, item) for item in items]
    if case.raises:
        values, function = (
            (outcomes, function) if outcomes else (values, partial(attempt, function))
        )
    step = case.per_call or len(items)
    calls = [items[start : start + step] for start in range(0, len(items), step)]
    gc.collect()
    start = time.perf_counter()
    answers = [values(function, some) for some in calls]
    seconds = time.perf_counter() - start
    found = [comparable(value) for answer in answers for value in answer]
    check(found, list(map(comparable, expected)))
    return seconds


def warm_up(values):
    """Start every worker, and have it import what the cases need."""
    for _ in range(2):
        values(lambda _: time.sleep(0.02) or len(pandas.DataFrame()), range(8))
