"""`procpool.map` against `joblib.Parallel`, each in a Jupyter kernel of its own.

It needs the `test` extra, whose libraries crowd the kernel for the last rows.
"""

import argparse
import sys
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from jupyter_client import KernelManager

from bench import cells, harness, turns
from bench.harness import OURS

_PATIENCE = 60
ENTRANTS = {
    OURS: """
import procpool
values = procpool.map
def outcomes(function, items):
    return [r.value if r.ok else r.error for r in procpool.results(function, items)]
""",
    "joblib": """
import joblib
def values(function, items):
    return joblib.Parallel(-1)(map(joblib.delayed(function), items))
outcomes = None
""",
}
# A kernel after a day's work.
CROWD = """
import distributed, matplotlib.pyplot, scipy.stats, sklearn.ensemble, sqlalchemy
globals().update({f"variable_{n}": [n] for n in range(20_000)})
%load_ext autoreload
%autoreload 2
"""
CROWDED = {
    "A cell's one call of 8 items, in a crowded kernel": ("short-calls", 8),
    "50 round trips, in a crowded kernel": ("round-trips", 50),
}


@contextmanager
def kernel():
    """Gives a function that runs a cell, and returns the `seconds` that it set."""
    with TemporaryDirectory() as folder:
        where = {"ip": str(Path(folder, "k")), "connection_file": str(Path(folder, "k.json"))}
        manager = KernelManager(transport="ipc", **where)
        manager.start_kernel(cwd=str(harness.ROOT))
        client = manager.client()

        def run(source):
            reply = client.execute_interactive(
                source,
                user_expressions={"seconds": "globals().get('seconds', 0)"},
                output_hook=lambda _: None,
                timeout=_PATIENCE,
            )["content"]
            if reply["status"] != "ok":
                raise RuntimeError("\n".join(reply["traceback"]))
            return float(reply["user_expressions"]["seconds"]["data"]["text/plain"])

        try:
            client.start_channels()
            client.wait_for_ready(_PATIENCE)
            yield run
        finally:
            client.stop_channels()
            manager.shutdown_kernel()


def time_in(run, name, size):
    return run(f"seconds = time_case({name!r}, {size}, values, outcomes)")


def run_all(cases, crowded, repeats):
    with ExitStack() as stack:
        kernels = {name: stack.enter_context(kernel()) for name in ENTRANTS}
        for name, run in kernels.items():
            run(f"{turns.SOURCE}{ENTRANTS[name]}warm_up(values)")
        entrants = {name: partial(time_in, run) for name, run in kernels.items()}
        measured = {title: turns.take_turns(entrants, repeats, *case) for title, *case in cases}
        if crowded:
            for run in kernels.values():
                run(CROWD)
            for title, case in CROWDED.items():
                measured[title] = turns.take_turns(entrants, repeats, *case)
    return measured


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.notebook", description=__doc__)
    turns.add_options(parser, [*cells.CASES, "crowded"])
    options = parser.parse_args()
    arguments = turns.chosen(options), "crowded" in options.rows, options.repeats
    turns.show(harness.measure("bench.notebook:run_all", *arguments, timeout=600), "joblib")


if __name__ == "__main__":
    sys.exit(main())
