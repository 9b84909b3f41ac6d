import subprocess
import sys
import urllib.request

WORK = """
    import os
    from dataclasses import dataclass

    @dataclass
    class Answer:
        twice: int

    def double(n: int):
        return Answer(2 * n) if n else os._exit(3)
"""
CLUSTER = """
import sys
from distributed import LocalCluster

with LocalCluster(
    n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None,
    scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
) as cluster:
    print(cluster.scheduler_address, flush=True)
    sys.stdin.read()
"""


def test_the_dashboard_is_served_while_the_run_lasts(cli):
    process = cli.start("builtins:len", "--web", "--format", "plain")
    url = process.stderr.readline().removeprefix("Dashboard: ").strip()
    browser = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor()
    )
    with browser.open(url) as page:
        assert b"procpool" in page.read()
    assert process.communicate("abc\n")[0] == "3\n"


def test_jobs_run_on_a_cluster(cli):
    cli.write("work.py", WORK)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", CLUSTER], cwd=cli.folder, **pipes) as cluster:
        address = cluster.stdout.readline().strip()
        crashed, doubled = cli.rows("work:double", 0, 2, "--cluster", address, status=1)

    assert crashed["error"]["type"] == "WorkerCrashed"
    assert doubled == {"input": 2, "value": {"twice": 4}}
