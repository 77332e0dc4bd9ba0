"""`RedisBackend` keeps the contract however it is connected."""

import pytest

from sessionkit.backends import RedisBackend
from sessionkit.testing import BackendContract

LEASE = 1


@pytest.fixture(scope="module")
def cluster_client(redis_cluster):
    import redis

    with redis.RedisCluster.from_url(redis_cluster.url, decode_responses=True) as client:
        yield client


class TestServer(BackendContract):
    @pytest.fixture
    def backend(self, redis_server):
        return RedisBackend(redis_server.url, lease=LEASE)


class TestCluster(BackendContract):
    @pytest.fixture
    def backend(self, redis_cluster):
        return RedisBackend(redis_cluster.url, lease=LEASE, cluster=True)


class TestClientThatDecodesAndRetries(BackendContract):
    @pytest.fixture
    def backend(self, redis_server):
        import redis

        options = {"decode_responses": True, "protocol": 3, "retry_on_error": [redis.RedisError]}
        with redis.Redis("127.0.0.1", redis_server.port, **options) as client:
            yield RedisBackend.from_client(client)


@pytest.mark.long
class TestClusterClient(BackendContract):
    @pytest.fixture
    def backend(self, cluster_client):
        return RedisBackend.from_client(cluster_client, lease=LEASE)
