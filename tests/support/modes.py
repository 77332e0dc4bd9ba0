"""Lets one test body drive both `store` and `store.aio`.

In async mode the body runs in a greenlet inside a task, and hands each coroutine to that task.
So its blocks are entered, run and left on a running event loop, as under `async with`.
"""

import asyncio
from contextlib import contextmanager
from contextvars import copy_context

from greenlet import getcurrent, greenlet


def run_on_a_loop(function):
    async def main():
        body = greenlet(function)
        body.gr_context = getcurrent().gr_context or copy_context()
        wanted = body.switch()
        while not body.dead:
            try:
                result = await wanted
            except BaseException as error:
                wanted = body.throw(error)
            else:
                wanted = body.switch(result)

    asyncio.run(main())


def awaited(coroutine):
    return getcurrent().parent.switch(coroutine)


class AwaitedCalls:
    """Makes blocking calls of an object whose methods are coroutines."""

    def __init__(self, calls):
        self._calls = calls

    def __getattr__(self, name):
        return lambda *args, **kwargs: awaited(getattr(self._calls, name)(*args, **kwargs))


class Awaited:
    """Looks like a blocking store, and makes each call through `store.aio`."""

    def __init__(self, store):
        self._store = store
        self.aio = store.aio

    def __getattr__(self, name):
        if name in ("config", "live", "document"):
            return getattr(self._store, name)
        return lambda *args, **kwargs: awaited(getattr(self.aio, name)(*args, **kwargs))

    def for_owner(self, owner):
        return Awaited(self._store.for_owner(owner))

    def iter_sessions(self):
        sessions = self.aio.iter_sessions()
        while found := awaited(anext(sessions, None)):
            yield found

    @contextmanager
    def open(self, *args, **kwargs):
        block = self.aio.open(*args, **kwargs)
        session = awaited(block.__aenter__())
        try:
            yield session
        except BaseException as error:
            awaited(block.__aexit__(type(error), error, None))
            raise
        awaited(block.__aexit__(None, None, None))
