import pytest
from web_helpers import Client

from procpool import Pool
from procpool.queue import Queue
from procpool.web import serve


@pytest.fixture
def queue(tmp_path):
    with Queue(tmp_path / "jobs.db") as queue:
        yield queue


@pytest.fixture
def dashboard(queue):
    with serve(queue) as dashboard:
        yield dashboard


@pytest.fixture
def client(dashboard):
    return Client(dashboard.url)


@pytest.fixture
def pool():
    pool = Pool(2)
    yield pool
    pool.shutdown(timeout=0)
