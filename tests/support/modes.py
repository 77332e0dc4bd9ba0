"""Lets one test body drive both `store` and `store.aio`."""

from contextlib import contextmanager


class Awaited:
    """Looks like a blocking store, and makes each call through `store.aio` on an event loop."""

    def __init__(self, store, runner):
        self._store, self._runner = store, runner
        self.config, self.aio = store.config, store.aio

    def __getattr__(self, name):
        return lambda *args, **kwargs: self._runner.run(getattr(self.aio, name)(*args, **kwargs))

    @property
    def live(self):
        return self._store.live

    def for_owner(self, owner):
        return Awaited(self._store.for_owner(owner), self._runner)

    @contextmanager
    def open(self, *args, **kwargs):
        block = self.aio.open(*args, **kwargs)
        session = self._runner.run(block.__aenter__())
        try:
            yield session
        except BaseException as error:
            self._runner.run(block.__aexit__(type(error), error, None))
            raise
        self._runner.run(block.__aexit__(None, None, None))
