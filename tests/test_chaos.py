"""A few seconds of each chaos run in bench/, and proof that its checks can fail."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

SABOTAGED = """
import runpy, procpool
submit, results = procpool.Pool.submit, procpool.Pool.results

def run_twice(pool, function, ledger, number):
    if number == 6:
        submit(pool, function, ledger, number).result()
    return submit(pool, function, ledger, number)

def fail(pool, function, ledger, number):
    return submit(pool, function, ledger, "six" if number == 6 else number)

def lose(*args, **options):
    return (result for result in results(*args, **options) if result.input != 9)

procpool.Pool.{sabotage}
runpy.run_module("bench.chaos", run_name="__main__")
"""


def python(*args):
    # In a process of its own, because the run kills any child that it finds.
    return subprocess.run(
        [sys.executable, *args], cwd=Path(__file__).parent.parent, capture_output=True, text=True
    )


@pytest.mark.parametrize(
    "options",
    ["--jobs 50000 --kill-every 0.04", "--all-options --minutes 0.04"],
    ids=["plain jobs", "all options"],
)
def test_every_job_ends_once_while_workers_are_killed(options):
    run = python("-m", "bench.chaos", "--seed", "1", *options.split())
    assert run.returncode == 0, run.stdout + run.stderr
    assert re.search(r" [1-9][\d,]* workers killed", run.stdout)
    assert "Nothing was left behind" in run.stdout


@pytest.mark.parametrize(
    ("sabotage", "complaint"),
    [
        ("submit = run_twice", "job 6 ran twice"),
        ("submit = fail", "job 6 failed for no reason"),
        ("results = lose", "job 9 was lost"),
    ],
)
def test_the_run_notices_a_broken_pool(sabotage, complaint):
    run = python("-c", SABOTAGED.format(sabotage=sabotage), "--jobs", "60", "--kill-every", "1000")
    assert run.returncode == 1
    assert complaint in run.stderr
