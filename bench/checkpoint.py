"""What `checkpoint=` costs: with 1 ms jobs, with trivial ones, in a replay, and in memory.

python -m bench.checkpoint [--only overhead|trivial|memory] [--inputs N] [--repeats N]
"""

import argparse
import sys
import tempfile
from functools import partial
from pathlib import Path

import psutil

import procpool
from bench import harness, jobs

MOST_OVERHEAD = 1.05
MOST_GROWTH = 1.25  # Peak memory may move by this much with timing alone.
JOBS = 2000
TRIVIAL_JOBS = 100_000


def stream(mode, steps, count):
    """Seconds for a whole stream on a warm pool, with the checkpoint's opening and closing."""
    job = partial(jobs.burn, steps)
    with tempfile.TemporaryDirectory() as folder, procpool.Pool(harness.cores()) as pool:
        path = None if mode == "plain" else Path(folder, "run.db")
        list(pool.imap(job, range(10)))

        def run():
            return list(pool.imap(job, range(count), checkpoint=path))

        if mode == "replay":
            run()
        before = pool.stats().succeeded
        seconds, values = harness.timed(run)
        harness.check(pool.stats().succeeded - before, 0 if mode == "replay" else count)
    harness.check(values, [jobs.burnt(steps, x) for x in range(count)])
    return seconds


def peak_memory(path, count, cached):
    """The supervisor's greatest resident bytes over a long stream."""
    me, peak, seen = psutil.Process(), 0, 0
    with procpool.Pool(harness.cores()) as pool:
        for seen, result in enumerate(
            pool.results(jobs.increment, range(count), checkpoint=path), 1
        ):
            harness.check((result.value, result.cached), (seen, cached))
            if seen % 10_000 == 1:
                peak = max(peak, me.memory_info().rss)
    harness.check(seen, count)
    return peak


def compare(modes, steps, count, repeats):
    entrants = {f"procpool {m}": ("bench.checkpoint:stream", m, steps, count) for m in modes}
    timings = harness.compare(entrants, repeats, drop_slow=False)
    if any(timing.problem for timing in timings.values()):
        sys.exit("A measurement failed.")
    return [timing.median for timing in timings.values()]


def overhead(options):
    trial = 100_000
    steps = round(0.001 * trial / min(harness.timed(jobs.burn, trial, 0)[0] for _ in range(5)))
    plain, stored = compare(["plain", "first"], steps, JOBS, options.repeats)
    row = [f"{JOBS:,} jobs of 1 ms", *map(harness.milliseconds, (plain, stored))]
    row += [f"{stored / plain - 1:.1%}", f"{MOST_OVERHEAD - 1:.0%}"]
    print(harness.table(["Workload", "Without, ms", "With, ms", "Overhead", "At most"], [row]))
    return stored <= MOST_OVERHEAD * plain


def trivial(options):
    seconds = compare(["plain", "first", "replay"], 0, TRIVIAL_JOBS, options.repeats)
    row = [f"{TRIVIAL_JOBS:,} trivial jobs", *(f"{s / TRIVIAL_JOBS * 1e6:.1f}" for s in seconds)]
    print(harness.table(["Workload", "Without, µs a job", "First run", "Replay"], [row]))
    return True


def memory(options):
    rows, peaks = [], []
    for count in (options.inputs // 10, options.inputs):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "run.db")
            target = "bench.checkpoint:peak_memory", str(path), count
            peaks.append(
                [harness.measure(*target, cached, timeout=900) for cached in (False, True)]
            )
            sizes = [*peaks[-1], path.stat().st_size]
        rows.append([f"{count:,}", *(f"{size / 1e6:.1f}" for size in sizes)])
    print(harness.table(["Inputs", "First run's memory, MB", "Replay's", "File, MB"], rows))
    return all(large <= MOST_GROWTH * small for small, large in zip(*peaks, strict=True))


def main():
    parts = {"overhead": overhead, "trivial": trivial, "memory": memory}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    harness.add_choice(parser, "--only", parts)
    parser.add_argument("--inputs", type=harness.positive, default=10_000_000, help="for memory")
    parser.add_argument("--repeats", type=harness.positive, default=5)
    options = parser.parse_args()
    print(harness.machine())
    missed = []
    for name in options.only:
        print()
        if not parts[name](options):
            missed.append(name)
    sys.exit(f"Target missed: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
