"""`ClusterPool.map` against `distributed.Client.map`, on a Dask cluster on this machine.

python -m bench.cluster
"""

import argparse
import logging
import sys
import time
from operator import neg

from bench.harness import (
    OURS,
    add_choice,
    check,
    compare,
    cores,
    machine,
    positive,
    speedup,
    table,
    timed,
    times,
)

PEER = "distributed"


def spin(x):
    """Ten milliseconds of CPU."""
    end = time.thread_time() + 0.01
    while time.thread_time() < end:
        pass
    return -x


# The title, the job, the number of items and the floor.
WORKLOADS = {
    "trivial": ("`map`, 5,000 trivial items", neg, 5000, 20),
    "10ms": ("`map`, 200 items of 10 ms", spin, 200, None),
}


def run(entrant, workload):
    """Seconds for one workload on a warm cluster, with a single-threaded Dask worker a core."""
    from distributed import Client, LocalCluster

    from procpool.cluster import ClusterPool

    _, job, count, _ = WORKLOADS[workload]
    where = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    size = {"n_workers": cores(), "threads_per_worker": 1}
    with (
        LocalCluster(**where, **size, silence_logs=logging.ERROR) as cluster,
        Client(cluster) as client,
        ClusterPool(client) as pool,
    ):

        def map_over(items):
            if entrant == OURS:
                return list(pool.map(job, items))
            return client.gather(client.map(job, items))

        map_over(range(-8, 0))
        seconds, values = timed(map_over, range(count))
    check(values, list(map(neg, range(count))))
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=positive, default=5)
    add_choice(parser, "--only", WORKLOADS)
    options = parser.parse_args()
    rows, short = [], False
    for name in options.only:
        title, _, _, floor = WORKLOADS[name]
        entrants = {each: ("bench.cluster:run", each, name) for each in (OURS, PEER)}
        timings = compare(entrants, options.repeats)
        ratio = speedup(timings)
        short |= ratio is None or ratio < (floor or 0)
        rows.append([title, timings[OURS], timings[PEER], times(ratio), times(floor)])
    print(f"Milliseconds; {machine()}.\n")
    print(table(["Workload", OURS, "`Client.map`", "Speed-up", "Floor"], rows))
    return int(short)


if __name__ == "__main__":
    sys.exit(main())
