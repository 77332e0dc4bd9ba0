"""On a Redis at `maxmemory`, every way to end a session works, and so does taking a backup."""

import pytest
from support.redis_servers import RedisServer
from support.toy import LOCAL, Shop

from sessionkit import BackendError, SessionStore


async def test_sessions_can_be_exported_and_ended(needs_redis, tmp_path):
    with RedisServer(tmp_path) as server, SessionStore(backend=server.url) as store:
        handle = store.create()
        for owner in ("ann", "bob"):
            with store.for_owner(owner).open("s") as session:
                session.blobs.put("a", b"content")
        server.client.config_set("maxmemory", 1)
        with pytest.raises(BackendError, match="maxmemory"):
            store.create()

        assert store.export(tmp_path / "all.zip") == 3
        assert await Shop(store)("end_session", LOCAL, session_id=handle) == {"ended": True}
        with store.for_owner("ann").open("s") as session:
            session.delete()
        with SessionStore(backend=server.url) as started_later:
            assert started_later.for_owner("bob").erase() == 1
        assert store.session_count() == 0
