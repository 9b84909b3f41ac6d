"""The tests here get their pools from these fixtures alone, so they run on every kind of pool."""

import pytest

from procpool import Pool


@pytest.fixture
def make_pool():
    pools = []

    def make(workers=2, **job_options):
        pools.append(Pool(workers, **job_options))
        return pools[-1]

    yield make
    for pool in pools:
        pool.shutdown(timeout=0)


@pytest.fixture
def pool(make_pool):
    return make_pool()
