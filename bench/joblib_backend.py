"""Run the race's rows through `joblib.Parallel`, on procpool's back end and on joblib's default.

The exit status is 1 if procpool's is the slower on any row.
"""

import argparse
import sys

from bench import harness, pools, workloads
from bench.harness import OURS, compare, speedup, times
from bench.race import ROWS

FLOOR = 1
JOBLIB_ROWS = {
    name: row
    for name, row in ROWS.items()
    if row.target.startswith("bench.workloads:") and "joblib" not in row.skips and name != "crash"
}


class OnProcpool(pools.Joblib):
    def __init__(self, workers):
        import joblib

        import procpool.joblib

        self.pool = joblib.Parallel(workers, backend="procpool")
        self.delayed, self.close = joblib.delayed, procpool.joblib.close


def run(workload, name, *args):
    pools.POOLS[OURS] = OnProcpool
    return getattr(workloads, workload)(name, *args)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    harness.add_choice(parser, "--rows", JOBLIB_ROWS)
    parser.add_argument("--repeats", type=harness.positive, default=5)
    options = parser.parse_args()
    lines, missed = [], False
    for name in options.rows:
        row = JOBLIB_ROWS[name]
        workload, args = row.target.split(":")[1], (harness.cores(), *row.arguments())
        if name == "round-trip":
            row.title, args = "300 round trips", (args[0], 300)  # each takes joblib 10 ms
        entrants = {
            each: ("bench.joblib_backend:run", workload, each, *args) for each in (OURS, "joblib")
        }
        timings = compare(entrants, options.repeats)
        harness.progress(f"{name}: {harness.summary(timings)}")
        ratio = speedup(timings)
        missed |= ratio is None or ratio < FLOOR
        lines.append([row.title, *timings.values(), times(ratio)])
    print(harness.table(["Workload (ms)", "procpool", "Default back end", "Speed-up"], lines))
    print(f"\n{harness.machine()}")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
