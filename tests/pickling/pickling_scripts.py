"""Many checks in one script, since each needs a `__main__` and starting one takes time.

A script in `scripts/` defines functions named `check_*` and ends with `run_checks(globals())`.
"""

import json
import os
import re
import subprocess
import sys
import traceback
from pathlib import Path

HERE = Path(__file__).parent


def run_checks(names):
    failures = {}
    for name, check in list(names.items()):
        if name.startswith("check_"):
            try:
                check()
                failures[name] = None
            except Exception:
                failures[name] = traceback.format_exc()
    Path(sys.argv[1]).write_text(json.dumps(failures))


def checks_in(script):
    return re.findall(r"^def (check_\w+)", (HERE / "scripts" / script).read_text(), re.MULTILINE)


def outcomes_of(script, folder):
    """The traceback of each check, or None if it passed."""
    report = folder / "report.json"
    path = os.pathsep.join([str(HERE), str(HERE.parent), *sys.path])
    done = subprocess.run(
        [sys.executable, "-W", "error", HERE / "scripts" / script, report],
        cwd=folder,
        env={**os.environ, "PYTHONPATH": path},
        capture_output=True,
        text=True,
        timeout=100,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(report.read_text())
