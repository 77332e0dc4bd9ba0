import asyncio
import gc
import logging
import os
import re
import signal
import socket
import subprocess
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import pytest
from support.processes import on
from support.proxy import Proxy
from support.redis_servers import RedisServer
from support.waiting import free_port, until

from sessionkit import BackendError, SessionBusy, SessionConfig, SessionStore, StateError
from sessionkit.backends import Full, Record, RedisBackend, Unavailable, Write

PASSWORD = "hunter2"
MANUAL = (Path(__file__).parents[2] / "docs" / "backends.md").read_text(encoding="utf-8")
RIGHTS = re.search(r"ACL SETUSER shop on >password (.*)", MANUAL)[1].split()
RIGHTS_IN_1_1 = ("~sessionkit:*", "+@read", "+@write", "+@scripting", "+@connection")


@pytest.fixture
def server(needs_redis, tmp_path):
    with RedisServer(tmp_path / "redis", "--appendonly", "yes", password=PASSWORD) as started:
        yield started


def told(error):
    return "".join(traceback.format_exception(error))


def contents(server):
    return {key: server.client.dump(key) for key in server.client.scan_iter()}


def url_of_user(server, *rights):
    server.client.execute_command("ACL", "SETUSER", "ann", "on", f">{PASSWORD}", *rights)
    return f"redis://ann:{PASSWORD}@127.0.0.1:{server.port}"


@pytest.mark.parametrize(
    ("fail", "mend"),
    [(RedisServer.stop, RedisServer.start), (RedisServer.freeze, RedisServer.thaw)],
)
async def test_an_outage_fails_all_callers_together_and_the_store_recovers(
    server, caplog, monkeypatch, fail, mend
):
    caplog.set_level(logging.DEBUG)
    backend = RedisBackend(server.url, socket_timeout=0.5, max_connections=2)
    async with SessionStore(backend=backend) as store:

        async def update(session_id):
            async with store.open(session_id):
                pass

        await store.aio.record("s", "kept", "")
        with pytest.raises(BackendError):
            async with store.open("held") as session:
                session.state["n"] = 1
                session.record("q", "a")
                fail(server)
                monkeypatch.setattr("sessionkit._engine._database.OUTAGE_PATIENCE", 0.25)
        calls = [store.aio.record("s", str(n), "") for n in range(200)] + [
            update(str(n % 2)) for n in range(200)
        ]
        # One timeout after another would take minutes.
        errors = await asyncio.wait_for(asyncio.gather(*calls, return_exceptions=True), 30)
        assert {type(error) for error in errors} == {BackendError}
        assert PASSWORD not in "".join(map(told, errors)) + caplog.text + repr(store) + repr(
            backend
        )
        mend(server)
        monkeypatch.setattr("sessionkit._engine._database.OUTAGE_PATIENCE", 60)
        async with store.open("held", timeout=5) as session:
            assert session.state.get("n", 0) == len(await session.aio.history())
        questions = [turn.question for turn in await store.aio.history("s")]
        assert (questions[0], len(set(questions))) == ("kept", len(questions))


def test_a_restart_and_flushed_scripts_go_unnoticed_between_calls(server):
    with SessionStore(backend=server.url) as store:
        store.record("s", "q", "a")
        server.client.script_flush()
        assert store.record("s", "q", "a") == (1, 2)
        server.stop()
        server.start()
        assert store.record("s", "q", "a") == (2, 3)


def test_a_full_server_refuses_the_whole_commit(server):
    with SessionStore(backend=server.url) as store:
        with pytest.raises(BackendError, match="maxmemory"), store.open("s") as session:
            session.state["n"] = 1
            session.record("q", "a")
            server.client.config_set("maxmemory", 1)
        server.client.config_set("maxmemory", 0)
        with store.open("s", timeout=0) as session:
            assert (session.state, session.history()) == ({}, [])


def test_a_wrong_password_is_not_shown(server):
    url = server.url.replace(PASSWORD, "wrong-secret")
    with pytest.raises(BackendError) as caught, SessionStore(backend=url) as store:
        store.stats()
    assert "wrong-secret" not in told(caught.value)
    assert "signing in failed" in str(caught.value)


def test_no_password_and_no_such_database_are_named(server):
    for url, cause in (
        (f"redis://127.0.0.1:{server.port}", "the password"),
        (f"{server.url}/99", "no database with that number"),
    ):
        with pytest.raises(BackendError, match=cause) as caught:
            RedisBackend(url).get("n", "a", ())
        assert type(caught.value) is BackendError
        assert PASSWORD not in told(caught.value)


def test_a_cluster_and_a_single_server_are_told_apart(redis_server, redis_cluster):
    with pytest.raises(BackendError, match="not a cluster"):
        RedisBackend(redis_server.url, cluster=True).get("n", "a", ())
    with pytest.raises(BackendError, match="Pass cluster=True"):
        RedisBackend(redis_cluster.url).get("elsewhere", "a", ())


def test_a_cluster_may_be_named_with_database_0(redis_cluster):
    with closing(RedisBackend(f"{redis_cluster.url}/0", cluster=True)) as backend:
        assert backend.get("n", "a", ()) == (None, {})


def test_a_cluster_names_a_wrong_password_and_a_missing_right(redis_cluster):
    for node in redis_cluster.nodes:
        url = url_of_user(node, *RIGHTS)
    for address, cause in (
        (url.replace(PASSWORD, "guess"), "signing in failed"),
        (url, r"cluster\|slots"),
    ):
        with pytest.raises(BackendError, match=cause) as caught:
            RedisBackend(address, cluster=True).get("n", "a", ())
        assert type(caught.value) is BackendError
    for node in redis_cluster.nodes:
        url_of_user(node, "+cluster|slots")
    with closing(RedisBackend(url, cluster=True)) as backend:
        assert backend.get("n", "a", ()) == (None, {})


def test_a_replica_is_named_and_can_be_read(needs_redis, tmp_path):
    with RedisServer(tmp_path / "a") as primary:
        record = RedisBackend(primary.url).put("n", Write("a", None, Record("a", "v", b""))).record
        with primary.start_replica(tmp_path / "b") as replica:
            backend = RedisBackend(replica.url)
            assert backend.get("n", "a", ()) == (record, {})
            for key in ("a", "b"):  # A replica's refusal of a version could be out of date.
                with pytest.raises(Unavailable, match="read-only replica"):
                    backend.put("n", Write(key, None, Record(key, "w", b"")))


@pytest.mark.parametrize("rights", [RIGHTS, RIGHTS_IN_1_1])
def test_the_documented_rights_are_enough(server, caplog, rights):
    with SessionStore(backend=url_of_user(server, *rights) + "/1") as store:
        with store.open("s") as session:
            session.state["n"] = 1
            session.record("q", "a")
        assert [each.turn_count for each in store.list_sessions()] == [1]
        assert store.delete("s")
    assert ("refuses INFO" in caplog.text) == ("+info" not in rights)


def test_the_documented_rights_reach_nothing_else(server):
    import redis

    with redis.Redis.from_url(url_of_user(server, *RIGHTS)) as client:
        for command in (
            "FLUSHALL",
            "FLUSHDB",
            "KEYS *",
            "SWAPDB 0 1",
            "SCRIPT FLUSH",
            "DEL theirs",
            "CLIENT PAUSE 1",
        ):
            with pytest.raises(redis.exceptions.NoPermissionError):
                client.execute_command(*command.split())


def test_a_server_that_may_evict_any_key_is_refused_until_that_is_changed(server):
    with closing(RedisBackend(server.url)) as backend:
        server.client.config_set("maxmemory", "1gb")
        for policy in ("allkeys-lru", "allkeys-lfu", "allkeys-random"):
            server.client.config_set("maxmemory-policy", policy)
            with pytest.raises(BackendError, match="maxmemory-policy") as caught:
                backend.put("n", Write("a", None, Record("a", "v", b"")))
            assert (type(caught.value), contents(server)) == (BackendError, {})
        server.client.config_set("maxmemory", 0)
        assert backend.put("n", Write("a", None, Record("a", "v", b""))).applied


def test_a_policy_that_is_changed_later_is_noticed(server, monkeypatch):
    with closing(RedisBackend(server.url)) as backend:
        backend.get("n", "a", ())
        later = time.monotonic() + 301
        monkeypatch.setattr("sessionkit.backends._pool.monotonic", lambda: later)
        server.client.config_set("maxmemory", "1gb")
        server.client.config_set("maxmemory-policy", "allkeys-lru")
        with pytest.raises(BackendError, match="maxmemory-policy"):
            backend.get("n", "a", ())


def test_a_lease_outlasts_the_eviction_of_all_keys_that_expire(server):
    server.client.config_set("maxmemory-policy", "volatile-lru")
    server.client.set("cached", "theirs", ex=1000)
    with closing(RedisBackend(server.url)) as backend:
        backend.set_alive("n", "holder", True)
        server.client.config_set("maxmemory", 1)
        until(lambda: not server.client.exists("cached"))
        assert backend.is_alive("n", "holder")
        assert server.client.keys() == [b"sessionkit:{n}:holders"]


def test_a_lease_runs_on_the_servers_clock_and_leaves_nothing(server):
    with closing(RedisBackend(server.url, lease=0.001)) as brief:
        brief.set_alive("n", "dead", True)
        until(lambda: not brief.is_alive("n", "dead"))
    with closing(RedisBackend(server.url)) as backend:
        before = server.client.time()[0]
        backend.set_alive("n", "holder", True)
        [(name, deadline)] = server.client.zscan_iter("sessionkit:{n}:holders")
        assert name == b"holder"
        assert before + 15 <= deadline / 1000 <= server.client.time()[0] + 16
        backend.set_alive("n", "holder", False)
    assert contents(server) == {}


def test_calls_that_are_sent_together_run_in_order_though_the_script_is_gone(server):
    with closing(RedisBackend(server.url)) as backend:
        backend.counters("n", ["c"])
        server.client.script_flush()
        write = Write("a", None, Record("a", "v", b"", ("group",)), counters={"c": 1})
        scan = ("scan", ("n", ["group"], "oldest", None, 5))
        calls = [scan, ("put", ("n", write)), scan, ("counters", ("n", ["c"]))]
        before, outcome, after, counted = backend.run_together(calls)
        assert (before, after, counted) == ([], [outcome.record], {"c": 1})


@pytest.mark.parametrize(
    "denied", ["-@write", "-@read", "-@scripting", "resetkeys", "-@sortedset", "-zadd", "-hdel"]
)
def test_a_missing_right_is_named_and_nothing_is_written(server, denied):
    with pytest.raises(BackendError, match="permission") as caught:
        backend = RedisBackend(url_of_user(server, *RIGHTS, denied))
        backend.put("n", Write("a", None, Record("a", "v", b"", ("group",)), {"part": b""}))
    assert type(caught.value) is BackendError
    assert PASSWORD not in told(caught.value)
    assert contents(server) == {}


def test_a_full_server_refuses_only_what_stores_more(server):
    backend = RedisBackend(server.url)
    old = backend.put("n", Write("a", None, Record("a", "v", b""), {"part": b"1"})).record
    server.client.config_set("maxmemory", 1)
    before = contents(server)
    for write in (
        Write("b", None, Record("b", "w", b"", ("group",))),
        Write("a", old, Record("a", "w", b""), {"part": b"2"}, drop_all=True),
    ):
        with pytest.raises(Full, match="maxmemory"):
            backend.put("n", write)
    assert contents(server) == before
    backend.set_alive("n", "holder", True)
    assert backend.is_alive("n", "holder")
    new = Record("a", "w", b"head", ("group",), 1)
    old = backend.put("n", Write("a", old, new, drop=["part"], counters={"n": 1})).record
    assert backend.put("n", Write("a", old, None)).applied


def test_a_write_that_is_refused_in_a_batch_leaves_the_others_their_results(server):
    with closing(RedisBackend(server.url)) as backend:
        a, b = (
            backend.put("n", Write(key, None, Record(key, "v", b""), {"part": key.encode()})).record
            for key in "ab"
        )
        server.client.config_set("maxmemory", 1)
        removed, refused, found = backend.run_together(
            [
                ("put", ("n", Write("a", a, None, read=["part"]))),
                ("put", ("n", Write("b", b, Record("b", "w", b""), {"new": b""}, read=["none"]))),
                ("get", ("n", "b", ["part"])),
            ]
        )
    assert (removed.parts, type(refused), found) == ({"part": b"a"}, Full, (b, {"part": b"b"}))


def test_a_full_server_can_be_emptied(server, clock):
    with SessionStore(SessionConfig(ttl=10), backend=server.url, clock=clock) as store:
        store.record("expired", "q", "a")
        clock.advance(6)
        store.record("deleted", "q", "a")
        clock.advance(6)
        server.client.config_set("maxmemory", 1)
        assert store.delete("deleted")
        store.prune()
        assert (store.stats().expired, server.client.keys("*:parts:/*")) == (1, [])


def test_a_unix_socket(needs_redis, tmp_path_factory):
    directory = tmp_path_factory.mktemp("s")
    with (
        RedisServer(directory, "--unixsocket", "r"),
        SessionStore(backend=f"unix://{directory}/r") as store,
    ):
        assert store.record("s", "q", "a") == (0, 1)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"url": f"redis://:{PASSWORD}/x@127.0.0.1"}, "Percent-encode"),
        ({"url": f"redis://:{PASSWORD}"}, "url"),
        ({"lease": 0}, "lease"),
        ({"max_connections": -1}, "max_connections"),
        ({"retry_on_timeout": True}, "retry_on_timeout"),
        ({"sokcet_timeout": 1}, "sokcet_timeout"),
        ({"sokcet_timeout": 1, "cluster": True}, "sokcet_timeout"),
        ({"shards": 2}, "cluster=True"),
        ({"shards": 0, "cluster": True}, "shards"),
    ],
)
def test_a_bad_setting_is_named_without_the_password(needs_redis, arguments, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint) as caught:
        RedisBackend(**{"url": "redis://127.0.0.1"} | arguments)
    assert PASSWORD not in told(caught.value)


def test_from_client_refuses_what_it_cannot_use(needs_redis):
    import redis.asyncio

    for client in (redis.asyncio.Redis(host="127.0.0.1"), redis.Sentinel([]), "redis://127.0.0.1"):
        with pytest.raises(TypeError, match="master_for"):
            RedisBackend.from_client(client)


def test_a_client_neither_repeats_a_write_nor_is_closed(server):
    import redis

    with Proxy(server.port) as proxy:
        client = redis.Redis("127.0.0.1", proxy.port, 3, PASSWORD, retry_on_error=[OSError])
        connection = client.client_id()
        with closing(RedisBackend.from_client(client)) as backend:
            assert backend.location == f"redis://127.0.0.1:{proxy.port}/3"
            backend.put("n", Write("a", None, Record("a", "v", b"")))
            proxy.cut_reply(to=b"EVALSHA")
            with pytest.raises(Unavailable):
                backend.put("n", Write("b", None, Record("b", "v", b"")))
        assert client.hlen("sessionkit:{n}:records") == 2
        assert client.client_id() == connection


@on("redis")
@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda client, key: client.hset(key, "format", 4), "format 4"),
        (lambda client, key: client.hset(key, "theirs", 1), "Another program"),
        (lambda client, key: client.set(key, "theirs"), "Another program"),
    ],
)
def test_a_newer_or_foreign_namespace_is_refused_untouched(make, place, spoil, complaint):
    key = place.prefix + b"meta"
    spoil(place.client, key)
    before = place.client.dump(key)
    with pytest.raises(BackendError, match=complaint):
        make().record("s", "q", "a")
    assert (place.keys(), place.client.dump(key)) == ({b"meta"}, before)
    place.client.delete(key)


@on("redis")
def test_a_key_of_the_wrong_type_stops_a_commit_before_its_first_write(make, place):
    store = make()
    with pytest.raises(StateError), store.open("s") as session:
        session.state["n"] = 1
        session.record("q", "a")
        place.client.set(place.prefix + b"parts:/s", "damage")
    assert store.snapshot("s").state == {}
    assert store.delete("s")


@pytest.mark.parametrize("key", ["keys", "counters", "records", "order:group", "times:group"])
def test_another_programs_key_stops_a_write_before_it_begins(server, key):
    server.client.set(f"sessionkit:{{n}}:{key}", "theirs")
    before = contents(server)
    write = Write("a", None, Record("a", "v", b"", ("group",), 1), counters={"n": 1})
    with pytest.raises(BackendError, match="Another program"):
        RedisBackend(server.url).put("n", write)
    assert contents(server) == before


@on("redis")
@pytest.mark.parametrize("junk", [None, b"", b"\xff\n\xfe", b"1\nv\nsoon\tidle\nhead"])
def test_a_damaged_record_fails_no_listing_and_can_be_evicted(make, place, junk):
    store = make(max_sessions=1)
    store.record("bad", "q", "a")
    place.has_damage = True
    if junk is None:
        place.client.hdel(place.prefix + b"records", "/bad")
    else:
        place.client.hset(place.prefix + b"records", "/bad", junk)
    assert store.session_count() == len(store.list_sessions())
    store.record("good", "q", "a")
    assert [each.session_id for each in store.list_sessions()] == ["good"]


@on("redis")
def test_what_a_deleted_damaged_record_leaves_in_an_index_is_removed_later(make, place):
    store = make(max_sessions=1)
    store.record("bad", "q", "a")
    place.has_damage = True
    place.client.hset(place.prefix + b"records", "/bad", "junk")
    store.delete("bad")
    for session_id in ("evicted", "kept"):
        store.record(session_id, "q", "a")
    assert [each.session_id for each in store.list_sessions()] == ["kept"]
    assert place.client.zrange(place.prefix + b"order:idle/", 0, -1) == [b"/kept"]


def test_many_parts_are_freed_in_the_background(server):
    backend = RedisBackend(server.url)
    parts = {f"piece{number}": bytes(1000) for number in range(100)}
    old = backend.put("n", Write("a", None, Record("a", "v", b""), parts)).record
    backend.put("n", Write("a", old, None))
    assert until(lambda: server.client.info("memory")["lazyfreed_objects"]) == 1


def test_max_connections_bounds_the_connections(server):
    with Proxy(server.port, reply_delay=0.01) as proxy, ThreadPoolExecutor(12) as threads:
        url = server.url.replace(str(server.port), str(proxy.port))
        with closing(RedisBackend(url, max_connections=3)) as backend:
            list(threads.map(lambda _: backend.get("n", "a", ()), range(36)))
            assert len(server.client.client_list()) == 3 + 1  # The test has one too.


def test_threads_that_wait_for_a_connection_fail_together(server):
    backend = RedisBackend(server.url, socket_timeout=0.5, max_connections=1)
    before = server.client.info("stats")["total_connections_received"]
    server.freeze()
    with ThreadPoolExecutor(20) as threads:
        calls = [threads.submit(backend.get, "n", "a", ()) for _ in range(20)]
        errors = [call.exception() for call in calls]
    assert {type(error) for error in errors} == {Unavailable}
    server.thaw()
    assert server.client.info("stats")["total_connections_received"] - before < 5


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_calls_that_are_interrupted_leave_every_connection_usable(redis_server):
    def interrupt(*_):
        raise KeyboardInterrupt

    with closing(RedisBackend(redis_server.url, max_connections=1)) as backend:
        previous = signal.signal(signal.SIGVTALRM, interrupt)
        try:
            for number in range(30):
                with suppress(KeyboardInterrupt):
                    signal.setitimer(signal.ITIMER_VIRTUAL, 0.0001)
                    # Not `while True`: a finaliser may swallow the interrupt.
                    while signal.getitimer(signal.ITIMER_VIRTUAL)[0]:
                        backend.is_alive("n", "holder")
                assert backend.counters("n", [str(number)]) == {str(number): 0}
        finally:
            signal.signal(signal.SIGVTALRM, previous)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_leaves_the_parents_connection_alone(server):
    def connections():
        return {each["id"] for each in server.client.client_list()}

    with closing(RedisBackend(server.url)) as backend:
        backend.get("n", "a", ())
        before = connections()
        if (child := os.fork()) == 0:
            with suppress(Exception), closing(backend):
                backend.put("n", Write("a", None, Record("a", "child", b"")))
            os._exit(0)
        os.waitpid(child, 0)
        assert backend.get("n", "a", ())[0].version == "child"
        assert until(lambda: connections() == before)


@pytest.mark.filterwarnings("error")
def test_a_backend_that_is_dropped_closes_its_connections(server):
    RedisBackend(server.url).get("n", "a", ())
    gc.collect()
    assert until(lambda: len(server.client.client_list()) == 1)


def test_a_slow_reply_is_awaited_under_uvloop_with_no_timeout(server):
    async def record():
        async with SessionStore(backend=RedisBackend(url, socket_timeout=None)) as store:
            await store.aio.record("s", "q", "a")
            proxy.reply_delay = 0.2
            return await store.aio.record("s", "q", "a")

    with Proxy(server.port) as proxy:
        url = server.url.replace(str(server.port), str(proxy.port))
        assert pytest.importorskip("uvloop").run(record()) == (1, 2)


@on("redis")
async def test_far_more_callers_than_connections_all_finish(make, place):
    store = make(backend=place.backend(max_connections=2))

    async def update(number):
        async with store.open(str(number % 50)) as session:
            await session.aio.history()
            session.record("q", "a")

    tasks = [asyncio.create_task(update(number)) for number in range(600)]
    await asyncio.sleep(0)
    for task in tasks[::3]:
        task.cancel()
    await asyncio.gather(*tasks[1::3], *tasks[2::3])
    assert sum(each.turn_count for each in await store.aio.list_sessions()) == 400


def test_a_record_is_one_round_trip_and_an_update_two(server):
    def trips():
        return server.client.info("commandstats")["cmdstat_evalsha"]["calls"]

    def update():
        with store.open("s") as session:
            session.state["n"] = 1
            session.record("q", "a")

    with SessionStore(backend=RedisBackend(server.url, lease=1000)) as store:
        for call, expected in ((lambda: store.record("s", "q", "a"), 1), (update, 2)):
            call()
            before = trips()
            call()
            assert trips() - before == expected
    assert until(lambda: len(server.client.client_list()) == 1)


@pytest.fixture(scope="module")
def tls(needs_redis, tmp_path_factory):
    """A server with a port for TLS beside its plain one."""
    folder, port = tmp_path_factory.mktemp("tls"), free_port()
    subject = "-subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    request = f"openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out certificate {subject}"
    subprocess.run(request.split(), cwd=folder, check=True, capture_output=True)
    files = "--tls-cert-file certificate --tls-ca-cert-file certificate --tls-key-file key"
    with RedisServer(folder, "--tls-port", str(port), *files.split()) as server:
        server.tls_port, server.certificate = port, folder / "certificate"
        yield server


async def test_tls(tls):
    tls.client.config_set("tls-auth-clients", "no")
    url = f"rediss://127.0.0.1:{tls.tls_port}?ssl_ca_certs={tls.certificate}"
    async with SessionStore(backend=url) as store:
        assert [await store.aio.record("s", "q", "a") for _ in range(2)] == [(0, 1), (1, 2)]


@pytest.mark.parametrize("cluster", [False, True])
@pytest.mark.parametrize(
    ("url", "wants_certificate", "cause"),
    [
        ("rediss://127.0.0.1:{0.tls_port}", "no", "certificate that is not trusted"),
        ("rediss://127.0.0.1:{0.tls_port}?ssl_ca_certs={0.certificate}", "yes", "TLS"),
        ("rediss://127.0.0.1:{0.tls_port}?ssl_ca_certs={0.directory}/key", "no", "TLS"),
        ("redis://127.0.0.1:{0.tls_port}", "no", "rediss:// for TLS"),
        ("redis://127.0.0.1:{0.tls_port}", "yes", "rediss:// for TLS"),
        (
            "rediss://127.0.0.1:{0.port}?socket_timeout=0.3&socket_connect_timeout=0.3",
            "no",
            "redis:// for none",
        ),
    ],
)
def test_a_mistake_with_tls_is_not_called_an_outage(tls, url, wants_certificate, cause, cluster):
    tls.client.config_set("tls-auth-clients", wants_certificate)
    with pytest.raises(BackendError, match=cause) as caught:
        RedisBackend(url.format(tls), cluster=cluster).get("n", "a", ())
    assert type(caught.value) is BackendError


def test_an_unknown_host_is_a_mistake_unless_it_has_answered_before(server, monkeypatch):
    def unknown(*_):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    running = RedisBackend(server.url)
    running.get("n", "a", ())
    running.close()
    monkeypatch.setattr(socket, "getaddrinfo", unknown)
    for backend, kind in ((RedisBackend(server.url), BackendError), (running, Unavailable)):
        with pytest.raises(BackendError, match="not known") as caught:
            backend.get("n", "a", ())
        assert type(caught.value) is kind


def test_a_proxy_whose_server_is_away_is_an_outage(needs_redis):
    with Proxy(free_port()) as proxy:
        for scheme in ("redis", "rediss"):
            with pytest.raises(Unavailable):
                RedisBackend(f"{scheme}://127.0.0.1:{proxy.port}").get("n", "a", ())


@on("redis")
async def test_a_blocking_call_on_a_loop_is_not_stopped_by_that_loops_own_calls(make, place):
    store = make(backend=place.backend(max_connections=3))
    await asyncio.gather(*(store.aio.record("s", "q", "a") for _ in range(10)))
    tasks = [asyncio.create_task(store.aio.record("s", "q", "a")) for _ in range(10)]
    await asyncio.sleep(0)
    store.record("s", "q", "a")
    await asyncio.gather(*tasks)
    assert len(await store.aio.history("s")) == 21


@on("redis")
async def test_a_lease_is_renewed_while_its_loop_is_blocked_before_the_reply_is_read(make, place):
    store, rival = make(backend=place.backend(lease=1.5)), make()
    with store.open("s"):  # With a lease in place, the next claim is a block's first call.
        pass

    async def update():
        async with store.open("s") as session:
            session.state["n"] = 1

    task = asyncio.create_task(update())
    await asyncio.sleep(0)
    until(place.claims)
    with pytest.raises(SessionBusy), rival.open("s", timeout=2):
        pass
    await task


async def test_long_replies_and_flushed_scripts_on_a_loop(server):
    async with SessionStore(backend=server.url) as store:
        for size in (10, 6000, 3_000_000):
            await store.aio.record("s", "x" * size, "\r\n")
            server.client.script_flush()
            for _ in range(2):
                assert (await store.aio.recent_history("s", 1))[0].question == "x" * size


@on("redis")
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_loop_that_is_closed_under_its_calls_leaves_every_connection_usable(make, place):
    store = make(backend=(backend := place.backend(max_connections=4)))
    for _ in range(5):
        store.record("s", "q", "a")
        loop = asyncio.new_event_loop()
        loop.set_exception_handler(lambda *_: None)  # It would report the task that it abandons.
        loop.call_soon(loop.stop)
        loop.create_task(store.aio.record("s", "q", "a"))  # noqa: RUF006
        loop.run_forever()
        loop.close()
    gc.collect()
    lent = backend._client._pool((), False)._current
    assert until(lambda: 0 < len(lent.idle) == lent.size <= lent.permits.qsize())
