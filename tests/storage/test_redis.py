import asyncio
import gc
import logging
import signal
import subprocess
import traceback

import pytest
from support.processes import on
from support.redis_servers import RedisServer
from support.waiting import free_port, until

from sessionkit import BackendError, SessionBusy, SessionStore, StateError
from sessionkit.backends import RedisBackend

PASSWORD = "hunter2"


@pytest.fixture
def server(needs_redis, tmp_path):
    with RedisServer(tmp_path / "redis", "--appendonly", "yes", password=PASSWORD) as started:
        yield started


def told(error):
    return "".join(traceback.format_exception(error))


def freeze(server):
    server.process.send_signal(signal.SIGSTOP)


def thaw(server):
    server.process.send_signal(signal.SIGCONT)


@pytest.mark.parametrize(("fail", "mend"), [(RedisServer.stop, RedisServer.start), (freeze, thaw)])
async def test_an_outage_fails_all_callers_together_and_the_store_recovers(
    server, caplog, fail, mend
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
    ],
)
def test_a_bad_setting_is_named_without_the_password(needs_redis, arguments, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint) as caught:
        RedisBackend(**{"url": "redis://127.0.0.1"} | arguments)
    assert PASSWORD not in told(caught.value)


@on("redis")
@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda client, key: client.hset(key, "format", 2), "format 2"),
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


@on("redis")
def test_a_key_of_the_wrong_type_stops_a_commit_before_its_first_write(make, place):
    store = make()
    with pytest.raises(StateError), store.open("s") as session:
        session.state["n"] = 1
        session.record("q", "a")
        place.client.set(place.prefix + b"turns:0:s", "damage")
    assert store.snapshot("s").state == {}
    assert store.delete("s")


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


async def test_tls(needs_redis, tmp_path):
    key, certificate, port = tmp_path / "key.pem", tmp_path / "certificate.pem", free_port()
    subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    request = [
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-keyout",
        key,
        "-out",
        certificate,
        *subject,
    ]
    subprocess.run(request, check=True, capture_output=True)
    tls = [
        "--tls-port",
        str(port),
        "--tls-cert-file",
        certificate,
        "--tls-key-file",
        key,
        "--tls-auth-clients",
        "no",
    ]
    with RedisServer(tmp_path, *tls):
        async with SessionStore(
            backend=f"rediss://127.0.0.1:{port}?ssl_ca_certs={certificate}"
        ) as store:
            assert [await store.aio.record("s", "q", "a") for _ in range(2)] == [(0, 1), (1, 2)]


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
    store, rival = make(backend=place.backend(lease=0.5)), make()
    store.record("s", "q", "a")

    async def update():
        async with store.open("s") as session:
            session.state["n"] = 1

    task = asyncio.create_task(update())
    await asyncio.sleep(0)
    until(place.claims)
    with pytest.raises(SessionBusy), rival.open("s", timeout=1.5):
        pass
    await task


async def test_long_replies_and_flushed_scripts_on_a_loop(server):
    async with SessionStore(backend=server.url) as store:
        for size in (10, 6000, 3_000_000):
            await store.aio.record("s", "x" * size, "\r\n")
            server.client.script_flush()
            for _ in range(2):
                assert (await store.aio.recent_history("s", 1))[0].question == "x" * size


def test_only_a_whole_reply_is_read_on_the_loop(needs_redis):
    from sessionkit.backends._redis_link import _is_whole

    reply = b"*4\r\n*0\r\n$6\r\n\r\n:1\r\n\r\n$-1\r\n*1\r\n:-7\r\n"
    assert [size for size in range(len(reply) + 1) if _is_whole(reply[:size])] == [len(reply)]
    assert not _is_whole(b"-NOSCRIPT No matching script.\r\n")


@on("redis")
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_loop_that_is_closed_under_its_calls_leaves_every_connection_usable(make, place):
    store = make(backend=(backend := place.backend(max_connections=4)))
    for _ in range(5):
        store.record("s", "q", "a")
        loop = asyncio.new_event_loop()
        loop.call_soon(loop.stop)
        loop.create_task(store.aio.record("s", "q", "a"))  # noqa: RUF006
        loop.run_forever()
        loop.close()
    gc.collect()
    assert backend._permits.qsize() == 4
