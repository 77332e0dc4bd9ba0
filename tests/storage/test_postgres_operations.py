"""A store under load, while its PostgreSQL crashes, fails over or loses replies."""

import asyncio

import pytest
from support.load import Load
from support.postgres_servers import PostgresServer
from support.proxy import Proxy

from sessionkit import BackendError, SessionBusy
from sessionkit.backends import PostgresBackend

pytestmark = pytest.mark.usefixtures("needs_postgres")


def backend_at(server, **options):
    return PostgresBackend(f"postgresql://postgres@127.0.0.1:{server.port}", **options)


def kinds(errors):
    """A block that was open may also find that its lock went down with the server."""
    return {type(error) for error in errors} - {SessionBusy}


async def test_a_crash_and_a_restart():
    def crash():
        server.crash()
        server.start()

    with PostgresServer() as server:
        async with Load(backend_at(server)) as load:
            for _ in range(2):
                await load.during(crash)
    assert kinds(load.failures) <= {BackendError}


@pytest.mark.long
async def test_the_promotion_of_a_synchronous_standby():
    def fail_over():
        primary.crash()
        proxy.switch(standby.port)  # For a moment, the address leads to a read-only server.
        standby.promote()

    with (
        PostgresServer() as primary,
        primary.synchronous_standby() as standby,
        Proxy(primary.port) as proxy,
    ):
        async with Load(backend_at(proxy)) as load:
            await load.during(fail_over)
    assert kinds(load.failures) <= {BackendError}


@pytest.mark.long
@pytest.mark.parametrize("through", ["postgres_server", "pgbouncer"])
async def test_cut_replies_fail_none_of_200_callers(postgres_server, pgbouncer, through):
    with Proxy((pgbouncer if through == "pgbouncer" else postgres_server).port) as proxy:
        async with Load(backend_at(proxy), callers=200, namespace=f"cut {through}") as load:
            await load.cut_replies(proxy, to=b"run_calls")
    assert load.failures == []


@pytest.mark.long
@pytest.mark.parametrize("delay", ["reply_delay", "request_delay"])
async def test_requests_and_replies_that_come_too_late_fail_no_caller(postgres_server, delay):
    with Proxy(postgres_server.port) as proxy:
        async with Load(backend_at(proxy), namespace=delay) as load:
            setattr(proxy, delay, 3.5)
            await asyncio.sleep(0.1)
            setattr(proxy, delay, 0)
            await load.progress()
    assert load.failures == []
