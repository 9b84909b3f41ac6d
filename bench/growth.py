"""Check procpool's memory, its growth with size and the cost of its limits against their targets.

Each measurement has a fresh process. The exit status is 1 if a target is missed.
"""

import argparse
import statistics
import sys
from dataclasses import dataclass
from functools import partial

from bench import harness
from bench.harness import Unfinished, milliseconds, times
from bench.workloads import steps_for

MB = 1_000_000
SAME = 1.25  # Two figures this close count as the same.


@dataclass
class Setting:
    workers: int
    scale: float
    repeats: int

    def scaled(self, count):
        return max(100, round(count * self.scale))


def probe(name, *args):
    return harness.measure(f"bench.probes:{name}", *args, timeout=300)


# Each of these yields rows of (what, measured, target, whether it is met).


def stream(run):
    count = run.scaled(10_000_000)
    sizes = probe("long_stream", run.workers, count)
    early, peak = max(sizes[:20]), max(sizes)
    yield (
        f"Supervisor's memory in `imap` over {count:,} items",
        f"{early / MB:.1f} MB in the first fifth, {peak / MB:.1f} MB in all",
        "flat, under 100 MB",
        peak < min(100 * MB, SAME * early),
    )


def _backlog_growth(run, kind, few, bound):
    few, many = run.scaled(few), run.scaled(1_000_000)
    small = statistics.median(
        probe("backlog", run.workers, few, kind)[1] for _ in range(run.repeats)
    )
    size, large = probe("backlog", run.workers, many, kind)
    return size, (
        f"Supervisor's CPU per job, {few:,} to {many:,} waiting: {kind}",
        f"{small * 1e6:.1f} µs to {large * 1e6:.1f} µs, {times(large / small)}",
        f"within {bound}x",
        large <= bound * small,
    )


def waiting(run):
    size, row = _backlog_growth(run, "plain", 100_000, SAME)
    yield "Memory of a waiting `submit`", f"{size:.0f} bytes", "under 600 bytes", size < 600
    yield row


def scheduling(kind, run):
    yield _backlog_growth(run, kind, 10_000, 1.5)[1]


def array(run):
    for call, what in ("stream", "bound to a stream"), ("submit", "in 200 `submit` calls"):
        copies = probe("array_copies", 8, call)
        yield f"Copies of an array {what}, 8 workers", f"{copies:.2f}", "one", copies < SAME


def idle(run):
    size, share = probe("idle", run.workers, 2)
    yield "Memory of an idle worker", f"{size / MB:.1f} MB", "under 15 MB", size < 15 * MB
    yield "CPU of an idle pool", f"{share:.2%} of a core", "none", share < 0.001


def many_workers(run):
    few, many = probe("cpu_per_batch", 2), probe("cpu_per_batch", 64)
    yield (
        "Supervisor's CPU per batch, 2 to 64 workers",
        f"{few * 1e6:.0f} µs to {many * 1e6:.0f} µs",
        "does not grow",
        many < SAME * few,
    )


def share(run):
    for call in "map", "imap":
        part = probe("supervisor_share", run.workers, call, run.scaled(4000), steps_for(1e-3))
        what = f"Supervisor's CPU over the workers', `{call}` of 1 ms jobs"
        yield what, f"{part:.2%}", "under 1%", part < 0.01


def limits(run):
    call = "bench.probes:with_options", run.workers, run.scaled(50_000), steps_for(10e-6)
    choices = {"": {}, "time_limit": {"time_limit": 5}, "memory_limit": {"memory_limit": "1GiB"}}
    samples = {name: [] for name in choices}
    for _ in range(run.repeats):
        for name, options in choices.items():
            samples[name].append(harness.measure(*call, options))
    without = statistics.median(samples.pop(""))
    for name, seconds in samples.items():
        cost = statistics.median(seconds) / without - 1
        yield f"Cost of `{name}` on 10 µs jobs", f"{cost:+.1%}", "at most 20%", cost <= 0.2


def ending(run):
    for how in "time_limit", "memory_limit", "kill":
        worst = max(probe("time_to_end", how) for _ in range(run.repeats))
        what = f"`{how}` ends code that holds the GIL, worst of {run.repeats}"
        yield what, f"{milliseconds(worst)} ms", "within 100 ms", worst <= 0.1


def stats(run):
    count = run.scaled(100_000)
    seconds = probe("stats_cost", run.workers, count)
    what = f"`stats()` with {count:,} jobs finished and as many waiting"
    yield what, f"{seconds * 1000:.2f} ms", "under 5 ms", seconds < 0.005


ROWS = {
    "stream": stream,
    "waiting": waiting,
    "array": array,
    "idle": idle,
    "workers": many_workers,
    "share": share,
    "limits": limits,
    "ending": ending,
    **{kind: partial(scheduling, kind) for kind in ("priorities", "delays", "keys")},
    "stats": stats,
}


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.growth", description=__doc__)
    harness.add_choice(parser, "--rows", ROWS)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the numbers of jobs")
    parser.add_argument("--repeats", type=harness.positive, default=5, help="of the short timings")
    args = parser.parse_args()

    run, rows = Setting(harness.cores(), args.scale, args.repeats), []
    for name in args.rows:
        try:
            for row in ROWS[name](run):
                rows.append(row)
                harness.progress(f"{row[0]}: {row[1]}")
        except Unfinished as error:
            rows.append((name, str(error), "", False))
            harness.progress(f"{name}: {error}\n{error.output}")
    lines = [(*cells, "yes" if met else "NO") for *cells, met in rows]
    print(f"{harness.machine()}.\n\n{harness.table(['What', 'Measured', 'Target', 'Met'], lines)}")
    return not all(met for *_, met in rows)


if __name__ == "__main__":
    sys.exit(main())
