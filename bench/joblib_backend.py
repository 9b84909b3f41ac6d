"""Run the race's rows through `joblib.Parallel`, on procpool's back end and on joblib's default.

The cases of `bench.cells` follow. The exit status is 1 if procpool's is the slower on a race row.
"""

import argparse
import sys
from functools import partial

from bench import cells, harness, pools, turns, workloads
from bench.harness import OURS, compare, speedup, times
from bench.race import ROWS

FLOOR = 1
PEER = "Default back end"
LOPSIDED = {"round-trip", "dict"}  # measured once, since the default back end takes seconds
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


def race(names, repeats):
    """Print the table, and return whether a row missed the floor."""
    lines, missed = [], False
    for name in names:
        row = JOBLIB_ROWS[name]
        workload, args = row.target.split(":")[1], (harness.cores(), *row.arguments())
        if name == "round-trip":
            row.title, args = "100 round trips", (args[0], 100)  # each takes joblib 10 ms
        entrants = {
            each: ("bench.joblib_backend:run", workload, each, *args) for each in (OURS, "joblib")
        }
        timings = compare(entrants, 1 if name in LOPSIDED else repeats)
        harness.progress(f"{name}: {harness.summary(timings)}")
        ratio = speedup(timings)
        missed |= ratio is None or ratio < FLOOR
        lines.append([row.title, *timings.values(), times(ratio)])
    print(harness.table(["Workload (ms)", OURS, PEER, "Speed-up"], lines))
    print(f"\n{harness.machine()}\n")
    return missed


def run_cases(cases, repeats):
    import joblib

    import procpool.joblib  # noqa: F401

    def values(backend, function, items):
        return joblib.Parallel(-1, backend=backend)(map(joblib.delayed(function), items))

    script, entrants = turns.as_script(), {}
    for backend in (OURS, "loky"):
        script.warm_up(partial(values, backend))
        entrants[backend] = partial(script.time_case, values=partial(values, backend))
    return {title: turns.take_turns(entrants, repeats, *case) for title, *case in cases}


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.joblib_backend", description=__doc__)
    turns.add_options(parser, [*JOBLIB_ROWS, *cells.CASES])
    options = parser.parse_args()
    names = [name for name in options.rows if name in JOBLIB_ROWS]
    missed = bool(names) and race(names, options.repeats)
    if cases := turns.chosen(options):
        target = "bench.joblib_backend:run_cases"
        turns.show(harness.measure(target, cases, options.repeats, timeout=600), PEER)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
