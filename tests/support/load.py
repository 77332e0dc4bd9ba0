"""Callers that keep writing to a store while a test disturbs its database."""

import asyncio
from collections import Counter
from itertools import count

from sessionkit import SessionConfig, SessionError, SessionStore

from .waiting import until


class Load:
    """Use it with `async with`. Leaving it checks that no write was lost, doubled or torn.

    Each write has its own name. A block puts it in the state and in a turn; a `record` only in a
    turn. `failures` holds the errors of the calls that were not acknowledged.
    """

    def __init__(self, backend, *, callers=20, sessions=None, namespace="default"):
        config = SessionConfig(max_turns_per_session=100_000)
        self.store = SessionStore(config, backend=backend, namespace=namespace)
        self.failures = []
        self._callers = callers
        self._ids = [f"s{number}" for number in range(sessions or max(callers // 2, 1))]
        self._acknowledged = []
        self._names = count()
        self._is_stopping = False

    async def __aenter__(self):
        self._tasks = [asyncio.create_task(self._call(n)) for n in range(self._callers)]
        await self.progress()
        return self

    async def __aexit__(self, kind, *_):
        self._is_stopping = True
        async with self.store:
            await asyncio.gather(*self._tasks)
            if kind is None:
                await self._check()

    async def progress(self):
        """Wait until there have been two more writes for each caller."""
        goal = len(self._acknowledged) + 2 * self._callers
        async with asyncio.timeout(60):
            while len(self._acknowledged) < goal:
                for task in filter(asyncio.Task.done, self._tasks):
                    task.result()
                await asyncio.sleep(0.005)

    async def during(self, disturb, *arguments):
        """Run a blocking function beside the callers, and wait until they get on afterwards."""
        await asyncio.to_thread(disturb, *arguments)
        await self.progress()

    async def cut_replies(self, proxy, *, to):
        """Cut twelve replies at varying lengths, and wait until the callers get on afterwards."""
        for cuts in range(1, 13):
            proxy.cut_reply(to=to, keep=cuts % 3 * 20)
            await asyncio.to_thread(until, lambda cuts=cuts: proxy.cuts == cuts)
        await self.progress()

    async def _call(self, number):
        session_id = self._ids[number % len(self._ids)]
        while not self._is_stopping:
            name = next(self._names)
            try:
                if name % 3:
                    async with self.store.open(session_id) as session:
                        session.state.setdefault("names", []).append(name)
                        session.record(str(name), "block")
                else:
                    await self.store.aio.record(session_id, str(name), "record")
            except SessionError as error:
                self.failures.append(error)
                await asyncio.sleep(0.01)
            else:
                self._acknowledged.append(name)

    async def _check(self):
        stored = Counter()
        for session_id in self._ids:
            async with self.store.open(session_id) as session:  # No lock was left behind.
                turns = await session.aio.history()
                in_blocks = [int(turn.question) for turn in turns if turn.answer == "block"]
                assert session.state.get("names", []) == in_blocks
            stored.update(int(turn.question) for turn in turns)
        assert [name for name in self._acknowledged if name not in stored] == []
        assert [name for name, times in stored.items() if times > 1] == []
        assert await self.store.aio.session_count() == len(self._ids)
