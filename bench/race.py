"""Race procpool against six other pools, and print a Markdown table of times and ratios.

Every pool has its default settings and spawned workers, one for each core, and is warm except in
the start-up rows. Each measurement has a fresh process, pools take turns, and every answer is
checked. "futures" is ProcessPoolExecutor. The exit status is 1 if procpool misses a floor.
"""

import argparse
import json
import statistics
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path

from bench import harness
from bench.harness import OURS, best_peer, compare, speedup, times
from bench.pools import POOLS
from bench.workloads import parsed_files, steps_for

GOAL = 2
MB = 1_000_000


@dataclass
class Row:
    title: str
    floor: float | None  # A row without one is left out of the mean.
    target: str
    arguments: Callable[[], tuple] = tuple  # Worked out once, and only if the row is run.
    skips: tuple[str, ...] = ()  # The pools that have no call for this.
    default_size: bool = False
    forgiven: tuple[str, ...] = ()  # The peers that finish it only some of the time.


ROWS = {
    "submit": Row(
        "20,000 `submit` calls",
        5,
        "bench.workloads:submit",
        lambda: (20_000,),
        skips=("serial", "joblib"),
    ),
    "lambda": Row(
        "10,000 `submit` calls of a lambda",
        4,
        "bench.workloads:submit_lambda",
        lambda: (10_000,),
        skips=("serial", "joblib"),
    ),
    "round-trip": Row(
        "3,000 round trips", 2.5, "bench.workloads:round_trips", lambda: (3000,), skips=("serial",)
    ),
    "trivial": Row(
        "`map`, 200,000 trivial items", 0.3, "bench.workloads:map_trivial", lambda: (200_000,)
    ),
    "10us": Row(
        "`map`, 50,000 items of 10 µs",
        0.9,
        "bench.workloads:map_even",
        lambda: (50_000, steps_for(10e-6)),
    ),
    "1ms": Row(
        "`map`, 1,000 items of 1 ms",
        0.95,
        "bench.workloads:map_even",
        lambda: (1000, steps_for(1e-3)),
    ),
    "skew": Row(
        "`map`, 4,000 items, the last 40 slow",
        1.3,
        "bench.workloads:map_slow_tail",
        lambda: (4000, steps_for(10e-6), 40, steps_for(30e-3)),
    ),
    "parse": Row(
        "Parse about 200 Python files", 0.95, "bench.workloads:parse", lambda: (parsed_files(),)
    ),
    "array": Row(
        "`map` over a bound 64 MB array", 2, "bench.workloads:bound_array", lambda: (200, 64 * MB)
    ),
    "dict": Row(
        "`map` over a bound 200,000-entry dict",
        1.1,
        "bench.workloads:bound_dict",
        lambda: (2000, 200_000, steps_for(115e-6)),
    ),
    "results": Row("60 results of 8 MB", 4, "bench.workloads:large_results", lambda: (60, 8 * MB)),
    "crash": Row(
        "200 jobs, every tenth crashes",
        2.5,
        "bench.workloads:crashes",
        lambda: (200,),
        skips=("serial",),
        forgiven=("pebble",),
    ),
    "start": Row(
        "Import, start, 8 jobs, shut down", 1.2, "bench.pools:start_up", skips=("serial",)
    ),
    "start-default": Row(
        "The same, at the default size",
        None,
        "bench.pools:start_up",
        skips=("serial",),
        default_size=True,
    ),
}


@dataclass
class Result:
    row: Row
    timings: dict[str, harness.Timing]
    serial: harness.Timing | None

    @property
    def ratio(self):
        return speedup(self.timings)

    @property
    def missed(self):
        if OURS in self.timings and self.timings[OURS].problem:
            return True
        return None not in (self.ratio, self.row.floor) and self.ratio < self.row.floor

    @property
    def cells(self):
        return {"serial": self.serial, **self.timings} if self.serial else self.timings


def run_row(row, pools, repeats, timeout):
    arguments = (None if row.default_size else harness.cores(), *row.arguments())
    entrants = {name: (row.target, name, *arguments) for name in pools if name not in row.skips}
    serial = None
    if call := entrants.pop("serial", None):
        serial = compare({"serial": call}, 1, timeout)["serial"]
    return Result(row, compare(entrants, repeats, timeout, forgiven=row.forgiven), serial)


def counted_ratios(results):
    return [result.ratio for result in results if result.row.floor and result.ratio]


def report(results, pools, repeats):
    lines = [
        [
            result.row.title,
            *(result.cells.get(name, "") for name in pools),
            best_peer(result.timings) or "",
            times(result.ratio),
            f"{result.row.floor}x" * bool(result.row.floor) + " MISSED" * result.missed,
        ]
        for result in results
    ]
    parts = [
        f"Milliseconds, median of {repeats}; serial is measured once. {harness.machine()}.",
        harness.table(["Workload", *pools, "Best peer", "Ratio", "Floor"], lines),
        f"{harness.DROPPED_NOTE} An empty cell means that the pool has no such call.",
    ]
    if ratios := counted_ratios(results):
        counted = sum(1 for row in ROWS.values() if row.floor)
        mean = times(statistics.geometric_mean(ratios))
        parts.append(f"Geometric mean of {len(ratios)} of {counted} rows: {mean} (goal {GOAL}x).")
    return "\n\n".join(parts)


def as_json(results, pools, repeats):
    ratios = counted_ratios(results)
    packages = {OURS, "loky", "joblib", "mpire", "pebble"}.intersection(pools)
    return {
        "machine": harness.machine(),
        "versions": {name: version(name) for name in sorted(packages)},
        "repeats": repeats,
        "geometric_mean": statistics.geometric_mean(ratios) if ratios else None,
        "rows": [
            {
                "title": result.row.title,
                "floor": result.row.floor,
                "best_peer": best_peer(result.timings),
                "ratio": result.ratio,
                "seconds": {name: asdict(timing) for name, timing in result.cells.items()},
            }
            for result in results
        ],
    }


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.race", description=__doc__)
    harness.add_choice(parser, "--rows", ROWS)
    harness.add_choice(parser, "--pools", POOLS)
    harness.add_method(parser, timeout=5)
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every sample here")
    args = parser.parse_args()

    # Unmeasured, so that every pool's bytecode is cached.
    compare({name: ("bench.pools:start_up", name, 2) for name in args.pools}, 1, args.timeout)
    results = []
    for name in args.rows:
        result = run_row(ROWS[name], args.pools, args.repeats, args.timeout)
        results.append(result)
        harness.progress(f"{name}: {harness.summary(result.cells)} {times(result.ratio)}")
    print(report(results, args.pools, args.repeats))
    if args.json:
        args.json.write_text(json.dumps(as_json(results, args.pools, args.repeats), indent=2))
    return any(result.missed for result in results)


if __name__ == "__main__":
    sys.exit(main())
