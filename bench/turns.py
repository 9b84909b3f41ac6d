"""Timing the cases of `bench.cells` on entrants that stay warm, and take turns.

A kernel or a cluster takes seconds to start, so there is no fresh one for each measurement.
"""

import sys
from pathlib import Path

from bench import cells, harness
from bench.harness import OURS, Timing, speedup, times

SOURCE = Path(cells.__file__).read_text()
SIZES = {"small": 0, "large": 1}
_LONG = 1.5  # seconds; a peer that takes longer is measured once


def add_options(parser, rows):
    harness.add_choice(parser, "--rows", rows)
    harness.add_choice(parser, "--sizes", SIZES)
    parser.add_argument("--repeats", type=harness.positive, default=3)


def chosen(options, sizes=None):
    """The title, name and size of each case that is asked for. `sizes` overrides the cases' own."""
    return [
        (case.title.format(size), name, size)
        for name in options.rows
        if (case := cells.CASES.get(name))
        for size in ((sizes or {}).get(name, case.sizes)[SIZES[each]] for each in options.sizes)
    ]


def as_script():
    """Run `bench.cells` as this process's `__main__`, which in a measurement has nothing else."""
    main = sys.modules["__main__"]
    exec(compile(SOURCE, cells.__file__, "exec"), vars(main))
    return main


def take_turns(entrants, repeats, *args):
    """Call each of `{name: function}` in rotation, and give `{name: [seconds]}`."""
    samples, names = {name: [] for name in entrants}, list(entrants)
    for round_number in range(repeats):
        for turn in range(len(names)):
            name = names[(turn + round_number) % len(names)]
            if name == OURS or min(samples[name], default=0) < _LONG:
                samples[name].append(entrants[name](*args))
    return samples


def show(measured, peer):
    """Print `{title: {name: [seconds]}}` as a table."""
    rows = []
    for title, samples in measured.items():
        timings = {name: Timing(seconds) for name, seconds in samples.items()}
        rows.append([title, *timings.values(), times(speedup(timings))])
    print(harness.table(["Case (ms)", OURS, peer, "Speed-up"], rows))
    print(f"\nMedians; a peer that takes over {_LONG} s is measured once. {harness.machine()}.")
