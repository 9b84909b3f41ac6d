"""`procpool run` on a large CSV against a hand-written script, and its memory as the file grows.

python -m bench.cli [--only speed|memory] [--rows N] [--repeats N]
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import msgspec

from bench import harness

FLOOR = 1.0
GROWTH = 10
MOST_GROWTH = 1.25  # Peak memory may move by this much with timing alone.

WORK = """\
def add(a: int, b: int):
    return a + b
"""
SCRIPT = """\
import csv
import json
import multiprocessing

from work import add


def job(row):
    row["a"], row["b"] = int(row["a"]), int(row["b"])
    return {"input": row, "value": add(row["a"], row["b"])}


if __name__ == "__main__":
    pool = multiprocessing.get_context("spawn").Pool(%d)
    with pool, open("rows.csv", newline="") as rows, open("out.jsonl", "w") as out:
        for result in pool.imap(job, csv.DictReader(rows), chunksize=1000):
            out.write(json.dumps(result) + "\\n")
"""
COMMANDS = {
    harness.OURS: ["-m", "procpool", "run", "work:add", "-i", "rows.csv", "-o", "out.jsonl"],
    "script": ["script.py"],
}


def prepare(folder, rows):
    Path(folder, "work.py").write_text(WORK)
    Path(folder, "script.py").write_text(SCRIPT % harness.cores())
    with open(Path(folder, "rows.csv"), "w") as file:
        file.write("name,a,b\n")
        file.writelines(f"row {n},{n},{n % 1000}\n" for n in range(rows))


def check_output(folder, rows):
    path, count = Path(folder, "out.jsonl"), 0
    with path.open("rb") as file:
        for n, row in enumerate(map(msgspec.json.decode, file)):
            given = {"name": f"row {n}", "a": n, "b": n % 1000}
            harness.check(row, {"input": given, "value": n + n % 1000})
            count += 1
    harness.check(count, rows)
    path.unlink()


def launch(name, folder):
    """Run one entrant, and give the peak resident bytes of its largest process."""
    environment = {**os.environ, "PYTHONPATH": str(harness.ROOT)}
    with subprocess.Popen(
        [sys.executable, *COMMANDS[name]], cwd=folder, env=environment
    ) as process:
        _, status, usage = os.wait4(process.pid, 0)
    harness.check(os.waitstatus_to_exitcode(status), 0)
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def seconds(name, folder, rows):
    elapsed, _ = harness.timed(launch, name, folder)
    check_output(folder, rows)
    return elapsed


def peak_memory(folder, rows):
    peak = launch(harness.OURS, folder)
    check_output(folder, rows)
    return peak


def speed(folder, rows, repeats):
    prepare(folder, rows)
    entrants = {name: ("bench.cli:seconds", name, folder, rows) for name in COMMANDS}
    timings = harness.compare(entrants, repeats, timeout=300, drop_slow=False)
    ratio = harness.speedup(timings)
    row = [f"{rows:,} rows of CSV", *timings.values(), harness.times(ratio), harness.times(FLOOR)]
    print(harness.table(["Workload", "procpool run, ms", "script, ms", "Ratio", "Floor"], [row]))
    return ratio is not None and ratio >= FLOOR


def memory(folder, rows, repeats):
    peaks = {}
    for count in (rows, rows * GROWTH):
        prepare(folder, count)
        peaks[count] = harness.measure("bench.cli:peak_memory", folder, count, timeout=900)
    lines = [(f"{count:,}", f"{peak / 1e6:.1f}") for count, peak in peaks.items()]
    print(harness.table(["Rows", "Peak resident memory, MB"], lines))
    return peaks[rows * GROWTH] <= MOST_GROWTH * peaks[rows]


def main():
    parts = {"speed": speed, "memory": memory}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    harness.add_choice(parser, "--only", parts)
    parser.add_argument("--rows", type=harness.positive, default=1_000_000)
    parser.add_argument("--repeats", type=harness.positive, default=5)
    options = parser.parse_args()
    print(harness.machine())
    missed = []
    for name in options.only:
        print()
        with tempfile.TemporaryDirectory() as folder:
            if not parts[name](folder, options.rows, options.repeats):
                missed.append(name)
    sys.exit(f"Target missed: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
