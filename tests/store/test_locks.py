import asyncio

import pytest
from support.processes import every_backend

from sessionkit import SessionBusy


@pytest.mark.parametrize("elsewhere", [False, True])
@every_backend
async def test_a_named_lock_excludes_only_its_own_name_and_session(make, elsewhere):
    store = make()
    other = make() if elsewhere else store

    async def attempt(session_id, name):
        async with other.open(session_id, readonly=True) as session, session.lock(name, timeout=0):
            return True

    async with store.open("s", readonly=True) as session, session.lock("job / w"):
        with pytest.raises(SessionBusy, match="job / w"):
            await asyncio.create_task(attempt("s", "job / w"))
        assert await attempt("s", "w") and await attempt("t", "job / w")
        async with other.open("s", timeout=0) as writer:
            writer.state["answered"] = True
        async with session.edit() as writer:
            assert writer.state == {"answered": True}
    assert await attempt("s", "job / w")


async def test_a_reader_waits_for_the_lock_and_a_writer_tries_once(make):
    store, events = make(), []

    async def take(readonly):
        async with (
            store.open("s", readonly=readonly) as session,
            session.lock("job", timeout=float("inf")),
        ):
            events.append("taken")

    async with store.open("s", readonly=True) as session, session.lock("job"):
        waiting = asyncio.create_task(take(readonly=True))
        with pytest.raises(SessionBusy, match="in use"):
            await asyncio.create_task(take(readonly=False))
        events.append("released")
    await waiting
    assert events == ["released", "taken"]


def test_a_lock_is_freed_by_an_exception_and_is_not_reentrant(make):
    with make().open("s", readonly=True) as session:
        with pytest.raises(ZeroDivisionError), session.lock("job"):
            raise ZeroDivisionError
        with (
            session.lock("job", timeout=0),
            pytest.raises(SessionBusy, match="once"),
            session.lock("job"),
        ):
            pass


def test_a_lock_that_outlives_its_block_keeps_the_session(make, clock):
    store = make(max_sessions=1, ttl=10)
    with store.open("s") as session:
        lock = session.lock("job")
    with lock:
        clock.advance(100)
        store.record("other", "q", "a")
        assert store.contains("s")


def test_a_later_session_with_the_same_id_has_its_own_locks(make):
    store = make()
    with store.open("s", readonly=True) as old, old.lock("job"):
        store.delete("s")
        with store.open("s") as new, new.lock("job"):
            assert new.is_blank
