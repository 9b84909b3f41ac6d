"""Dask and coverage.py."""

import json
import subprocess
import sys

import dask
import dask.array
import numpy as np
import pytest

import procpool


def test_dask_computes_on_a_pool():
    array = np.arange(1 << 20, dtype=float).reshape(1024, -1)
    chunked = dask.array.from_array(array, chunks=512)
    with procpool.Pool(2) as pool:
        total, index = dask.compute(
            (chunked + chunked.T).sum(), dask.delayed(procpool.worker_index)(), scheduler=pool
        )
        assert total == 2 * array.sum() and index in (0, 1)
        with pytest.raises(ZeroDivisionError):
            dask.delayed(lambda x: 1 / x)(0).compute(scheduler=pool)


def test_coverage_sees_lines_that_ran_only_in_workers(tmp_path):
    (tmp_path / ".coveragerc").write_text("[run]\npatch = subprocess\nsource = .\n")
    (tmp_path / "model.py").write_text("def run(x):\n    return x\ndef unused():\n    return 0\n")
    (tmp_path / "script.py").write_text(
        "import model, procpool\n"
        "def job(x):\n"
        "    return model.run(x)\n"
        "procpool.map(job, range(4))\n"
    )
    for command in (["run", "script.py"], ["combine"], ["json"]):
        subprocess.run([sys.executable, "-m", "coverage", *command], cwd=tmp_path, check=True)
    files = json.loads((tmp_path / "coverage.json").read_text())["files"]
    missing = {name: each["missing_lines"] for name, each in files.items()}
    assert missing == {"model.py": [4], "script.py": []}
