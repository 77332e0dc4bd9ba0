"""Redis as it is operated: under load, no acknowledged write is lost or doubled."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
from support.load import Load
from support.proxy import Proxy
from support.redis_servers import RedisServer, Sentinel, reshard, start_cluster
from support.waiting import free_port, until

from sessionkit import BackendError, SessionStore
from sessionkit.backends import Busy, Record, RedisBackend, Unavailable, Write
from sessionkit.backends._redis import _script
from sessionkit.backends._request import Request

NAMESPACE, SLOT = "n5382", 0  # `redis-cli --cluster reshard` moves a node's lowest slots.


@pytest.fixture
def primary(needs_redis, tmp_path):
    with RedisServer(tmp_path / "primary") as server:
        yield server


@pytest.fixture
def replica(primary, tmp_path):
    with primary.start_replica(tmp_path / "replica") as server:
        yield server


@pytest.fixture(scope="module")
def nodes(needs_redis, tmp_path_factory):
    """Two primaries. Each test leaves `SLOT` with the first."""
    with ExitStack() as stack:
        slots = [(0, 8000), (8001, 16383)]
        first = start_cluster(tmp_path_factory.mktemp("cluster"), stack, slots=slots)
        assert first.cluster("KEYSLOT", NAMESPACE) == SLOT
        yield first.nodes


def stop_writes_until_caught_up(primary, replica):
    primary.client.execute_command("CLIENT", "PAUSE", 60_000, "WRITE")
    written = primary.replication("master_repl_offset")
    until(lambda: replica.replication("master_repl_offset") >= written)


@pytest.mark.long
async def test_a_switchover_behind_one_address_fails_no_caller(primary, replica):
    def switch_over(old, new):
        until(lambda: old.replication("slave0")["state"] == "online", ignoring=KeyError)
        old.client.execute_command("FAILOVER")
        until(lambda: new.replication("role") == "master")
        proxy.switch(new.port)  # The open connections still lead to what is now a replica.

    with Proxy(primary.port) as proxy:
        async with Load(RedisBackend(f"redis://127.0.0.1:{proxy.port}")) as load:
            await load.during(switch_over, primary, replica)
            await load.during(switch_over, replica, primary)
    assert load.failures == []


def test_a_worker_that_only_reads_follows_a_switchover(primary, replica):
    with Proxy(primary.port) as proxy, SessionStore(backend=primary.url) as before:
        before.record("s", "before", "")
        with SessionStore(backend=f"redis://127.0.0.1:{proxy.port}") as reader:
            assert len(reader.history("s")) == 1
            primary.client.execute_command("FAILOVER")
            until(lambda: primary.replication("master_failover_state") == "no-failover")
            proxy.switch(replica.port)
            primary.client.replicaof("127.0.0.1", free_port())  # It falls behind.
            with SessionStore(backend=replica.url) as writer:
                writer.record("s", "after", "")
            assert len(reader.history("s")) == 2


@pytest.fixture
def sentinels(primary, replica, tmp_path):
    import redis

    with Sentinel(tmp_path / "sentinel", primary) as sentinel:
        client = redis.Sentinel([("127.0.0.1", sentinel.port)])
        until(lambda: client.discover_slaves("main"))
        until(lambda: sentinel.client.sentinel_slaves("main")[0]["master-link-status"] == "ok")
        yield client


def until_promoted(replica):
    import redis

    # Sentinel closes the connections of the replica that it promotes.
    until(lambda: replica.replication("role") == "master", ignoring=redis.ConnectionError)


async def test_a_sentinel_failover_to_a_replica_that_has_caught_up(primary, replica, sentinels):
    def crash():
        stop_writes_until_caught_up(primary, replica)
        primary.kill()
        until_promoted(replica)

    backend = RedisBackend.from_client(sentinels.master_for("main"))
    async with Load(backend) as load:
        await load.during(crash)
    assert backend.location == "sentinel://main"
    assert {type(error) for error in load.failures} <= {BackendError}


def test_a_frozen_primary_that_wakes_after_its_replacement_acknowledges_nothing(
    primary, replica, sentinels
):
    def write(backend, key):
        change = Write(key, None, Record(key, "v", b""))
        until(lambda: backend.put("n", change), ignoring=Unavailable)

    idle, busy = (RedisBackend.from_client(sentinels.master_for("main")) for _ in range(2))
    with closing(idle), closing(busy), ThreadPoolExecutor(1) as thread:
        write(idle, "a")
        write(busy, "b")
        until(lambda: replica.client.hlen("sessionkit:{n}:records") == 2)
        primary.freeze()
        under_way = thread.submit(write, busy, "c")
        until_promoted(replica)
        primary.thaw()
        write(idle, "d")
        under_way.result()
    assert sorted(replica.client.hkeys("sessionkit:{n}:records")) == [b"a", b"b", b"c", b"d"]


@pytest.mark.long
async def test_the_documented_switchover_with_sentinel_loses_nothing(primary, replica, tmp_path):
    import redis

    def switch_over():
        primary.client.execute_command("CLIENT", "PAUSE", 2500, "WRITE")
        told.client.execute_command("SENTINEL", "FAILOVER", "main")
        until_promoted(replica)
        until(lambda: sentinels.discover_master("main")[1] == replica.port)

    with (
        Sentinel(tmp_path / "told", primary, down_after=30_000) as told,
        Sentinel(tmp_path / "asked", primary, down_after=30_000) as asked,
    ):
        until(lambda: told.client.sentinel_sentinels("main"))
        until(lambda: told.client.sentinel_slaves("main")[0]["master-link-status"] == "ok")
        sentinels = redis.Sentinel([("127.0.0.1", asked.port)])
        async with Load(RedisBackend.from_client(sentinels.master_for("main"))) as load:
            await load.during(switch_over)
    assert {type(error) for error in load.failures} <= {BackendError}


def test_a_name_that_sentinel_does_not_know_is_not_called_an_outage(sentinels):
    with pytest.raises(BackendError, match="master_for") as caught:
        RedisBackend.from_client(sentinels.master_for("mian")).get("n", "a", ())
    assert type(caught.value) is BackendError


def test_a_primary_without_its_replica_refuses_writes_if_it_is_told_to(primary, replica):
    primary.client.config_set("min-replicas-to-write", 1)
    with closing(RedisBackend(primary.url)) as backend:
        record = backend.put("n", Write("a", None, Record("a", "v", b""))).record
        replica.stop()
        until(lambda: primary.replication("connected_slaves") == 0)
        with pytest.raises(Busy, match="min-replicas-to-write"):
            backend.put("n", Write("a", record, None))
        assert backend.get("n", "a", ()) == (record, {})


@pytest.mark.long
async def test_a_cluster_failover_away_from_the_node_in_the_url(needs_redis, tmp_path):
    def crash():
        stop_writes_until_caught_up(primary, replica)
        primary.kill()
        replica.cluster("FAILOVER", "TAKEOVER")

    with ExitStack() as stack:
        primary, replica = start_cluster(tmp_path, stack, slots=[(0, 16383), ()]).nodes
        replica.cluster("REPLICATE", primary.id)
        until(lambda: replica.replication("master_link_status") == "up")
        primary.client.set("key", "A replica is listed once it has received something.")
        until(lambda: replica.id in str(primary.cluster("SLOTS")))
        async with Load(RedisBackend(primary.url, cluster=True)) as load:
            await load.during(crash)
    assert {type(error) for error in load.failures} <= {BackendError}


@pytest.mark.long
async def test_a_reshard_there_and_back_fails_no_caller(nodes):
    backend = RedisBackend(nodes[0].url, cluster=True)
    async with Load(backend, callers=40, sessions=40, namespace=NAMESPACE) as load:
        for source, target in (nodes, reversed(nodes)):
            await load.during(reshard, source, target, 1)
            assert source.cluster("COUNTKEYSINSLOT", SLOT) == 0
    assert load.failures == []


async def test_cut_connections_on_one_node_fail_no_caller_of_a_sharded_store(nodes):
    backend = RedisBackend(nodes[0].url, cluster=True, shards=8)
    async with Load(backend, callers=40, namespace="sharded") as load:
        for node in nodes:
            assert node.client.keys("sessionkit:{sharded*}:parts:*")
            await load.during(lambda node=node: node.client.client_kill_filter(_type="normal"))
    assert load.failures == []


def test_at_every_stage_of_a_move_calls_wait_and_see_nothing_partial(nodes):
    backend, space = RedisBackend(nodes[0].url, cluster=True), NAMESPACE
    nodes[0].client.flushall()
    record = Record("a", "v1", b"head", ("group",), 5)
    record = backend.put(space, Write("a", None, record, {"part": b"1"}, counters={"n": 1})).record
    backend.set_alive(space, "holder", True)
    moved = Write("a", record, Record("a", "v2", b"", ("other",)), {"new": b""}, drop_all=True)
    reads = [
        ("get", (space, "a", ["part"])),
        ("scan", (space, ["group"], "oldest", None, 5)),
        ("count", (space, "group", None, 5)),
        ("walk", (space, "", 5)),
        ("counters", (space, ["n"])),
        ("is_alive", (space, "holder")),
    ]
    command = _script.command(space, Request(reads, 1), needs_primary=True)
    before = backend.run_together(reads)
    assert before == [(record, {"part": b"1"}), [record], 1, [record], {"n": 1}, True]

    for source, target in (nodes, reversed(nodes)):
        target.cluster("SETSLOT", SLOT, "IMPORTING", source.id)
        source.cluster("SETSLOT", SLOT, "MIGRATING", target.id)
        for key in [None, *source.cluster("GETKEYSINSLOT", SLOT, 100)]:
            if key:
                source.client.migrate("127.0.0.1", target.port, key, 0, 5000)
            results = backend.run_together([("put", (space, moved)), *reads])
            assert {type(result) for result in results} == {Busy}
            redirected = target.client.pipeline(transaction=False)  # As a proxy would follow ASK.
            redirected.execute_command("ASKING").eval(_script.SCRIPT, *command[2:])
            assert "rehashing" in str(redirected.execute(raise_on_error=False)[1])
        for node in (target, source):
            node.cluster("SETSLOT", SLOT, "NODE", target.id)
        until(lambda: backend.run_together(reads) == before)
    backend.close()
    nodes[0].client.flushall()


@pytest.mark.long
async def test_cut_replies_fail_none_of_200_callers(primary):
    with Proxy(primary.port) as proxy:
        async with Load(RedisBackend(f"redis://127.0.0.1:{proxy.port}"), callers=200) as load:
            await load.cut_replies(proxy, to=b"EVALSHA")
    assert load.failures == []


@pytest.mark.long
@pytest.mark.parametrize("delay", ["reply_delay", "request_delay"])
async def test_replies_that_come_too_late_fail_no_caller(primary, delay):
    with Proxy(primary.port) as proxy:
        async with Load(RedisBackend(f"redis://127.0.0.1:{proxy.port}")) as load:
            setattr(proxy, delay, 3.5)  # Longer than the default `socket_timeout`.
            await asyncio.sleep(0.3)
            setattr(proxy, delay, 0)
            await load.progress()
    assert load.failures == []
