import pytest
from dask_cluster import Cluster

from procpool.cluster import ClusterPool


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Two hosts, of one and two threads, for tests that leave them as they were."""
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.add_host(1)
        cluster.add_host(2)
        cluster.wait_for_hosts()
        yield cluster


@pytest.fixture
def empty_cluster(tmp_path):
    with Cluster(tmp_path) as cluster:
        yield cluster


@pytest.fixture
def connect():
    pools = []

    def connect(address, **options):
        pools.append(ClusterPool(address, **options))
        return pools[-1]

    yield connect
    for pool in pools:
        pool.shutdown(timeout=0)
