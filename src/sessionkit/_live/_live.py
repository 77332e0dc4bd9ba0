"""`@store.live`: a function whose value is kept for each session, in this process."""

import asyncio
import inspect
from collections import OrderedDict
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial, update_wrapper
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar, overload

from .. import _arguments
from .._engine._drivers import BLOCKING, Awaiting, Driver, run
from .._errors import LimitExceeded
from ._arguments import Arguments
from ._cache import LiveCache, OpenBlock
from ._closers import AsyncCloser, Closer
from ._table import Bound, Entry, Table, Usage

P = ParamSpec("P")
V = TypeVar("V")
R = TypeVar("R")
SessionT = TypeVar("SessionT")
Args = tuple[Any, ...]
Kwargs = dict[str, Any]

# Returns the block of a session that an author passed to the thing with this name, or raises.
BlockOf = Callable[[Any, str], OpenBlock]

_MOST_ENDINGS = 10_000  # That one function remembers.


class LiveTable(Table):
    """Makes room before a value is built, so that there are never more than `max_live`."""

    def __init__(self, name: str, max_live: int, idle: float) -> None:
        super().__init__(name, max_live, idle)
        # The bound for which a value was closed, until the next is built. Oldest first.
        self.endings: OrderedDict[object, Bound] = OrderedDict()

    def retire(self, entries: Iterable[Entry], bound: Bound | None = None) -> list[Entry]:
        retired = super().retire(entries)
        if bound is not None:
            self.endings |= {_place(entry, entry.key): bound for entry in retired}
            while len(self.endings) > _MOST_ENDINGS:
                self.endings.popitem(last=False)
        return retired

    def prepare(self, usage: Usage, key: object, now: int) -> list[Entry]:
        if self.candidates(usage, key, now):  # It stays until its replacement exists.
            return []
        if stale := self.kept(usage.uid, key):
            return self.retire([stale], "idle" if self.is_idle(stale, now) else None)
        if not self.max_live or (usage.uid, key) in self.builds:  # That has made room.
            return []
        coming = sum(not self.kept(*place) for place in self.builds)
        if len(self.entries) + coming < self.max_live:
            return []
        if unused := self.least_recently_used():
            return self.retire([unused], "max_live")
        raise LimitExceeded(
            f"All {self.max_live} live objects of {self.name} are in use. Try again in a moment."
        )

    def add(self, usage: Usage, entry: Entry) -> list[Entry]:
        usage.endings[self, entry.key] = self.endings.pop(_place(usage, entry.key), None)
        entry.need_copies(usage)
        return super().add(usage, entry)


def _place(session: Usage | Entry, key: object) -> object:
    """Names a value in `endings`. Its arguments may be large or private, so they are not kept."""
    return session.uid, session.clears, hash(key)


class Live(Generic[SessionT, P, V, R]):
    """Call it to get the session's value, `V`. An async one returns a coroutine, `R`."""

    def __init__(
        self,
        cache: LiveCache,
        block_of: BlockOf,
        function: Callable[..., Any],
        max_live: int,
        idle: float,
        keyed: bool,
    ) -> None:
        _arguments.function("The target of @store.live", function)
        update_wrapper(self, function, updated=())
        self._cache = cache
        self._block_of = block_of
        self._function = function
        self._is_keyed = keyed
        self._signature = inspect.signature(function)
        self._name = getattr(function, "__name__", type(function).__name__)
        if not self._signature.parameters:
            raise TypeError(
                f"The live object {self._name} must take the session as its first parameter."
            )
        is_async_generator = inspect.isasyncgenfunction(function)
        self._is_async = is_async_generator or inspect.iscoroutinefunction(function)
        self._table = LiveTable(self._name, max_live, idle)
        cache.tables.append(self._table)

    def __call__(self, session: SessionT, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Return the session's value, building it if there is none for these arguments."""
        if self._is_async:
            return self._get(Awaiting(), session, args, kwargs)  # type: ignore[return-value]
        value: R = run(self._get(BLOCKING, session, args, kwargs))
        return value

    @overload
    def peek(self, session: SessionT) -> V | None: ...
    @overload
    def peek(self, session: SessionT, /, *args: P.args, **kwargs: P.kwargs) -> V | None: ...
    def peek(self, session: SessionT, *args: Any, **kwargs: Any) -> Any:  # type: ignore[misc]
        """Return the session's value if this process has one. It never builds.

        A keyed live object takes the value's arguments.
        """
        with self._cache.lock:
            usage, key = self._usage_and_key(session, args, kwargs)
            for entry in self._table.candidates(usage, key, self._cache.now()):
                entry.use(usage)
                return entry.value
        return None

    def set(self, session: SessionT, value: V, /, *args: P.args, **kwargs: P.kwargs) -> None:
        """Install `value` as if it had been built with these arguments. It is never closed."""
        block = self._block_of(session, self._name)
        run(block.make_stored(BLOCKING))
        table, now = self._table, self._cache.now()
        with self._cache.lock:
            usage = block.live_usage()
            source = self._source(usage, args, kwargs)
            key = source if self._is_keyed else None
            for entry in table.candidates(usage, key, now):
                if entry.value is value:  # Replacing it would close it.
                    if not entry.is_newer_than(usage):
                        entry.source = source
                        entry.need_copies(usage)
                    entry.use(usage)
                    return
            entry = table.new_entry(usage, key, source)
            entry.value = value
            usage.displaced += table.prepare(usage, key, now)
            usage.displaced += self._cache.add(usage, entry)

    @overload
    def drop(self, session: SessionT) -> None: ...
    @overload
    def drop(self, session: SessionT, /, *args: P.args, **kwargs: P.kwargs) -> None: ...
    def drop(self, session: SessionT, *args: Any, **kwargs: Any) -> None:  # type: ignore[misc]
        """Forget the session's value. It is closed once no open block has used it.

        A keyed live object takes the value's arguments.
        """
        with self._cache.lock:
            usage, key = self._usage_and_key(session, args, kwargs)
            self._table.endings.pop(_place(usage, key), None)
            for entry in (usage.by_key.get((self._table, key)), self._table.kept(usage.uid, key)):
                if entry and (entry.is_retired or not entry.is_newer_than(usage)):
                    entry.is_void = True
                    usage.displaced += self._table.retire([entry])

    def previous_ending(self, session: SessionT, /, *args: Any, **kwargs: Any) -> Bound | None:
        """Return "max_live" or "idle" if this process closed the last value for that bound.

        That holds until the block that builds the next has ended, so both the function and its
        caller can ask. A keyed live object takes the value's arguments.
        """
        table = self._table
        with self._cache.lock:
            usage, key = self._usage_and_key(session, args, kwargs)
            if (kept := table.kept(usage.uid, key)) and table.is_idle(kept, self._cache.now()):
                return "idle"  # The sweep has not come by yet.
            return table.endings.get(_place(usage, key)) or usage.endings.get((table, key))

    def _usage_and_key(self, session: SessionT, args: Args, kwargs: Kwargs) -> tuple[Usage, object]:
        usage = self._block_of(session, self._name).live_usage()
        if self._is_keyed:
            return usage, self._source(usage, args, kwargs)
        if args or kwargs:
            raise TypeError(
                f"The live object {self._name} has one value for each session, so this call "
                "takes only the session. For several values, use @store.live(keyed=True)."
            )
        return usage, None

    def _source(self, usage: Usage, args: Args, kwargs: Kwargs) -> Arguments:
        bound = self._signature.bind(None, *args, **kwargs)  # The session is not compared.
        bound.apply_defaults()
        return Arguments(list(bound.arguments.values())[1:], usage.by_value)

    async def _get(self, io: Driver, session: SessionT, args: Args, kwargs: Kwargs) -> Any:
        async def build(entry: Entry) -> None:
            await self._build(entry, self._function(session, *args, **kwargs))

        block = self._block_of(session, self._name)
        with io:
            await block.make_stored(io)
            with self._cache.lock:
                source = self._source(block.live_usage(), args, kwargs)
            key = source if self._is_keyed else None
            return (await self._cache.get(io, block, self._table, key, source, build)).value

    async def _build(self, entry: Entry, made: Any) -> None:
        """Give the entry its value, from what the function has returned."""
        entry.loop = asyncio.get_running_loop() if self._is_async else None
        if inspect.isgenerator(made):
            context = contextmanager(lambda: made)()
            entry.value = context.__enter__()
            entry.closer = Closer(self._name, partial(context.__exit__, None, None, None))
        elif self._is_async and inspect.isasyncgen(made):
            make_void = partial(setattr, entry, "is_void", True)
            async_context = asynccontextmanager(lambda: made)()
            entry.closer = AsyncCloser(self._name, async_context, make_void)
            entry.value = await entry.closer.value()
        elif type(made).__module__ == "contextlib" and hasattr(made, "gen"):
            raise TypeError(
                f"The live object {self._name} is closed by the store. Remove its @contextmanager."
            )
        else:
            entry.value = await made if self._is_async else made


Builder = Callable[Concatenate[SessionT, P], V]
AsyncLive = Live[SessionT, P, V, Coroutine[Any, Any, V]]


class LiveDecorator(Protocol[SessionT]):
    @overload
    def __call__(
        self, function: Builder[SessionT, P, AsyncIterator[V]], /
    ) -> AsyncLive[SessionT, P, V]: ...
    @overload
    def __call__(
        self, function: Builder[SessionT, P, Awaitable[V]], /
    ) -> AsyncLive[SessionT, P, V]: ...
    @overload
    def __call__(
        self, function: Builder[SessionT, P, Iterator[V]], /
    ) -> Live[SessionT, P, V, V]: ...
    @overload
    def __call__(self, function: Builder[SessionT, P, V], /) -> Live[SessionT, P, V, V]: ...
    @overload
    def __call__(
        self, *, max_live: int = 0, idle: _arguments.Duration = 0, keyed: bool = False
    ) -> "LiveDecorator[SessionT]": ...


def live_decorator(
    cache: LiveCache, block_of: BlockOf, check_open: Callable[[], None]
) -> LiveDecorator[Any]:
    def live(
        function: Any = None,
        /,
        *,
        max_live: int = 0,
        idle: _arguments.Duration = 0,
        keyed: bool = False,
    ) -> Any:
        check_open()
        _arguments.whole_number("max_live", max_live)
        seconds = _arguments.seconds("idle", idle)
        if not isinstance(keyed, bool):
            raise TypeError(f"keyed must be True or False, not {keyed!r}.")
        if function is None:
            return partial(live, max_live=max_live, idle=idle, keyed=keyed)
        return Live(cache, block_of, function, max_live, seconds, keyed)

    return live
