import subprocess
import sys


def test_without_its_extra_the_import_names_it_and_the_queue_needs_none():
    script = """
import sys
sys.modules.update(dict.fromkeys(["uvicorn", "cronsim", "psycopg"]))
import procpool.queue
print("imported")
import procpool.web
"""
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert ended.stdout == "imported\n"
    assert ended.stderr.endswith("pip install 'procpool[web]'\n")
