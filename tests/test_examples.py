"""The scripts in examples/, run as a user would run them."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import PATIENCE, eventually

EXAMPLES = Path(__file__).parents[1] / "examples"
PYTHON = (sys.executable, "-W", "error")


def run(folder, *args, **options):
    return subprocess.run(
        [*PYTHON, *args], cwd=folder, capture_output=True, text=True, timeout=PATIENCE, **options
    )


def test_basic(tmp_path):
    done = run(tmp_path, EXAMPLES / "basic.py")
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.splitlines() == [
        "[4, 25, 168, 1229]",
        "2 0.5",
        "0 ZeroDivisionError",
        "13 WorkerCrashed",
        "4 0.25",
        "5133",
    ]


def test_code_stats_reports_on_the_files_that_parse(tmp_path):
    (tmp_path / "bad.py").write_text("def (")
    (tmp_path / "good.py").write_text("import os.path\ndef f(x):\n    return 1 if x else 2\n")
    function = f"{EXAMPLES / 'code_stats.py'}:analyse"
    done = run(tmp_path, "-m", "procpool", "run", function, "--glob", "*.py")
    bad, good = map(json.loads, done.stdout.splitlines())
    assert done.returncode == 1
    assert "SyntaxError" in str(bad["error"])
    assert good["value"] == {
        "lines": 3,
        "classes": 0,
        "functions": 1,
        "branches": 1,
        "longest_function": "f",
        "imports": ["os"],
    }


class Service:
    def __init__(self, process, log):
        self.process, self.log = process, log

    def send(self, command, expect):
        print(command, file=self.process.stdin, flush=True)
        self.expect(expect)

    def expect(self, text):
        eventually(lambda: text in self.log.read_text())


@pytest.fixture
def service(tmp_path):
    log = tmp_path / "log"
    command = [*PYTHON, EXAMPLES / "service.py"]
    with (
        log.open("w") as file,
        subprocess.Popen(command, stdin=subprocess.PIPE, stderr=file, text=True) as process,
    ):
        yield Service(process, log)
        process.kill()
    assert "Traceback" not in log.read_text()


def test_the_service_logs_results_resizes_and_outlives_bad_commands(service):
    service.send("factor 12", "factor 12 gave [2, 2, 3]")
    service.send("factor 1", "factor 1 failed: ValueError")
    service.send("factor twelve", "refused 'factor twelve'")
    service.send("dance", "refused 'dance'")
    service.send("resize 3", "worker 2 started")
    service.send("stats", "3 workers, 0 jobs pending")
    service.send("factor 91", "accepted factor 91")
    service.process.stdin.close()
    assert service.process.wait(PATIENCE) == 0
    assert "factor 91 gave [7, 13]" in service.log.read_text()


def test_the_service_drains_on_sigterm(service):
    service.send("factor 12", "factor 12 gave")
    service.send("resize 0", "resizing from 2 to 0")  # so that the jobs are sure to be waiting
    for number in range(2, 12):
        service.send(f"factor {number}", f"accepted factor {number} ")
    service.process.send_signal(signal.SIGTERM)
    assert service.process.wait(PATIENCE) == 143
    _, drain = service.log.read_text().split("taking no more jobs")
    assert drain.count(" gave ") == 10
