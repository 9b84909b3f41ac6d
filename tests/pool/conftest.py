import pytest

from procpool import Pool


@pytest.fixture
def pool():
    pool = Pool(2)
    yield pool
    pool.kill_workers()
