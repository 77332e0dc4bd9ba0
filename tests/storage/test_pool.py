"""The pool that Redis and PostgreSQL share, with connections that are only numbers."""

import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest
from support.waiting import until

from sessionkit.backends._pool import Pool


class Server:
    def __init__(self):
        self.open = set()
        self._numbers = count(1)

    def connect(self):
        self.open.add(number := next(self._numbers))
        return number

    def pool(self, size):
        return Pool(self.connect, self.open.remove, size)


def raising(error):
    def work(_):
        raise error

    return work


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_one_failure_gives_up_the_idle_connections_and_those_in_use(error):
    server = Server()
    pool = server.pool(3)

    def fail_beside_an_idle_one(_):
        pool.run(lambda _: pool.run(int))
        assert server.open == {1, 2, 3}
        with pytest.raises(error):
            pool.run(raising(error))
        assert server.open == {1}

    pool.run(fail_beside_an_idle_one)
    assert server.open == set()
    assert pool.run(int) == 4


@pytest.mark.parametrize("end", ["close", "interrupt"])
def test_waiters_are_served_after_a_close_or_an_interrupt(end):
    server, may_end = Server(), threading.Event()
    pool = server.pool(1)

    def hold(_):
        may_end.wait()
        if end == "interrupt":
            raise KeyboardInterrupt
        pool.close()

    with ThreadPoolExecutor(6) as threads:
        threads.submit(pool.run, hold)
        until(lambda: server.open)
        waiters = [threads.submit(pool.run, int) for _ in range(5)]
        until(lambda: all(waiter.running() for waiter in waiters))
        may_end.set()
        assert [waiter.result() for waiter in waiters] == [2] * 5
    assert server.open == {2}
