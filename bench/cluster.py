"""`ClusterPool` against `distributed.Client`, on a Dask cluster on this machine.

The exit status is 1 if trivial items miss their floor.
"""

import argparse
import logging
import sys
import time
from functools import partial
from operator import neg
from statistics import median

from bench import cells, harness, turns
from bench.harness import OURS, check, timed

PEER = "distributed"
FLOOR = 20


def spin(x):
    """Ten milliseconds of CPU."""
    end = time.thread_time() + 0.01
    while time.thread_time() < end:
        pass
    return -x


WORKLOADS = {
    "trivial": ("`map`, 5,000 trivial items", neg, 5000),
    "10ms": ("`map`, 200 items of 10 ms", spin, 200),
}
# Dask takes milliseconds for a task, and sends a copy of an argument with each.
SIZES = dict.fromkeys(["strings", "dicts", "dataclasses", "prints", "raises"], (50, 1000)) | {
    "one-array": (1, 4),
    "short-calls": (40, 200),
}


def on_pool(pool):
    def values(function, items):
        if len(items) == 1:
            return [pool.submit(function, *items).result()]
        return list(pool.map(function, items))

    def outcomes(function, items):
        return [r.value if r.ok else r.error for r in pool.results(function, items)]

    return values, outcomes


def on_client(client):
    def values(function, items):
        return client.gather(client.map(function, items, pure=False))

    return values, None  # catching errors in the task is quicker than letting Dask have them


def run_all(cases, repeats):
    """On a warm cluster, with a single-threaded Dask worker a core."""
    from distributed import Client, LocalCluster

    from procpool.cluster import ClusterPool

    script = turns.as_script()

    def time_one(values, outcomes, name, size):
        while len(cluster.scheduler.tasks) > harness.cores():  # the pool keeps one on each host
            time.sleep(0.01)  # Dask is still forgetting the last turn's
        if name not in WORKLOADS:
            return script.time_case(name, size, values, outcomes)
        seconds, answer = timed(values, WORKLOADS[name][1], range(size))
        check(answer, list(map(neg, range(size))))
        return seconds

    where = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    size = {"n_workers": harness.cores(), "threads_per_worker": 1}
    with (
        LocalCluster(**where, **size, silence_logs=logging.ERROR) as cluster,
        Client(cluster) as client,
        ClusterPool(client) as pool,
    ):
        entrants = {}
        for name, ways in {OURS: on_pool(pool), PEER: on_client(client)}.items():
            script.warm_up(ways[0])
            ways[0](spin, range(8))
            entrants[name] = partial(time_one, *ways)
        return {title: turns.take_turns(entrants, repeats, *case) for title, *case in cases}


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.cluster", description=__doc__)
    turns.add_options(parser, [*WORKLOADS, *cells.CASES])
    options = parser.parse_args()
    cases = [(title, name, n) for name, (title, _, n) in WORKLOADS.items() if name in options.rows]
    cases += turns.chosen(options, SIZES)
    measured = harness.measure("bench.cluster:run_all", cases, options.repeats, timeout=600)
    turns.show(measured, "`Client.map`")
    trivial = measured.get(WORKLOADS["trivial"][0])
    return int(bool(trivial) and median(trivial[PEER]) < FLOOR * median(trivial[OURS]))


if __name__ == "__main__":
    sys.exit(main())
