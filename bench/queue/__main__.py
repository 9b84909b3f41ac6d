"""Jobs enqueued and finished a second, and the cost of a claim in a large table.

Every job is trivial, and every commit is synced to disk. "Finished" is the time to start as many
worker processes as there are cores and to empty a full queue.
"""

import argparse
from contextlib import ExitStack

from bench.harness import (
    OURS,
    add_choice,
    compare,
    cores,
    machine,
    measure,
    positive,
    progress,
    table,
    times,
)
from tests.queue.queue_server import Server, find_programs

# Row: (database, measurement, jobs, {peer: (its measurement, its jobs, our floor)}).
RACES = {
    "sqlite-singly": ("sqlite", "singly", 3000, {"huey": ("singly", 3000, 1)}),
    "sqlite-bulk": ("sqlite", "bulk", 50_000, {"huey": ("singly", 3000, 5)}),
    "sqlite-finished": ("sqlite", "finished", 30_000, {"huey": ("finished", 5000, 3)}),
    **{
        f"postgres-{name}": (
            "postgres",
            name,
            ours,
            {"procrastinate": (name, slow, 2), "pgqueuer": (name, fast, 1)},
        )
        for name, ours, slow, fast in [
            ("singly", 2000, 1000, 2000),
            ("bulk", 20_000, 10_000, 20_000),
            ("finished", 20_000, 1500, 10_000),
        ]
    },
}
LARGE = ("sqlite-large", "postgres-large")
FINISHED, DELAYED = 1_000_000, 100_000


def race(row, url, repeats):
    _, name, count, peers = RACES[row]
    entrants = {OURS: (f"bench.queue.ours:{name}", url, count)}
    for peer, (name, count, _) in peers.items():
        entrants[peer] = (f"bench.queue.peers:{peer}_{name}", url, count)
    timings = compare(entrants, repeats, drop_slow=False)
    speeds = {name: t.median and entrants[name][-1] / t.median for name, t in timings.items()}
    shown = {name: timings[name].problem or f"{speed:,.0f}" for name, speed in speeds.items()}
    for peer, (_, _, floor) in peers.items():
        ratio = speeds[OURS] and speeds[peer] and speeds[OURS] / speeds[peer]
        yield row, shown[OURS], f"{shown[peer]} {peer}", times(ratio), f"{floor}x"


def large(row, url):
    empty, full = measure("bench.queue.ours:claim_time", url, FINISHED, DELAYED, timeout=600)
    return row, f"{empty * 1e6:.0f}", f"{full * 1e6:.0f}", times(full / empty)


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.queue", description=__doc__)
    add_choice(parser, "--rows", [*RACES, *LARGE])
    parser.add_argument("--repeats", type=positive, default=5)
    args = parser.parse_args()

    speeds, claims = [], []
    with ExitStack() as stack:
        postgres = None
        if any(row.startswith("postgres") for row in args.rows):
            if not find_programs():
                parser.error("the postgres rows need PostgreSQL's server to be installed")
            postgres = stack.enter_context(Server()).url()
        for row in args.rows:
            progress(row)
            url = postgres if row.startswith("postgres") else None
            if row in LARGE:
                claims.append(large(row, url))
            else:
                speeds += race(row, url, args.repeats)

    print(f"{machine()}; {cores()} workers; median of {args.repeats}\n")
    if speeds:
        print(table(["Jobs a second", OURS, "Peer", "Ratio", "Floor"], speeds), end="\n\n")
    if claims:
        full = f"{FINISHED:,} finished, {DELAYED:,} delayed"
        print(table(["µs a claim", "No other rows", full, "Ratio"], claims))


if __name__ == "__main__":
    main()
