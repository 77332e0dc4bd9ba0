"""`@store.live`: a function whose value is kept for each session, in this process."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from functools import partial, update_wrapper
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar, overload

from .. import _arguments
from .._engine._drivers import BLOCKING, Awaiting, Driver, run
from .._errors import LimitExceeded
from ._arguments import as_it_is_now
from ._cache import LiveCache, OpenBlock
from ._closers import AsyncCloser, start_generator
from ._table import IMMUTABLE, Entry, Table, Usage

P = ParamSpec("P")
V = TypeVar("V")
R = TypeVar("R")
SessionT = TypeVar("SessionT")

# Returns the block of a session that an author passed to the thing with this name, or raises.
BlockOf = Callable[[Any, str], OpenBlock]


class LiveTable(Table):
    """Makes room before a value is built, so that there are never more than `max_live`."""

    def prepare(self, usage: Usage, entry: Entry, now: int) -> list[Entry]:
        if self.current(usage, entry.key, now):  # It stays until its replacement exists.
            return []
        if stale := self.kept(entry.uid, entry.key):
            return self.retire([stale])
        if not self.max_live or self.build_of(entry.uid, entry.key):  # That has made room.
            return []
        coming = sum(not self.kept(build.entry.uid, build.entry.key) for build in self.builds)
        if len(self.entries) + coming < self.max_live:
            return []
        if unused := self.least_recently_used():
            return self.retire([unused])
        raise LimitExceeded(
            f"All {self.max_live} live objects of {self.name} are in use. Try again in a moment."
        )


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
            return self._await(session, args, kwargs)  # type: ignore[return-value]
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
            source = self._source(usage, session, args, kwargs)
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
            usage.displaced += table.prepare(usage, entry, now)
            usage.displaced += self._cache.add(usage, entry)
            entry.need_copies(usage)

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
            for entry in self._table.candidates(usage, key, self._cache.now()):
                if entry.is_retired:  # The block's own, beside a newer one.
                    entry.hide()
            kept = self._table.kept(usage.uid, key)
            if kept is not None and not kept.is_newer_than(usage):
                usage.displaced += self._table.retire([kept])

    def _usage_and_key(
        self, session: SessionT, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Usage, object]:
        usage = self._block_of(session, self._name).live_usage()
        if self._is_keyed:
            return usage, self._source(usage, session, args, kwargs)
        if args or kwargs:
            raise TypeError(
                f"The live object {self._name} has one value for each session, so peek and drop "
                "take only the session. For several values, use @store.live(keyed=True)."
            )
        return usage, None

    def _source(
        self, usage: Usage, session: SessionT, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> dict[str, Any]:
        """A call's arguments by name, as they are now."""
        bound = self._signature.bind(session, *args, **kwargs)
        bound.apply_defaults()
        used = {id(entry.value): entry for entry in usage.entries}
        seen = set(used)  # Another live object stands for itself.
        source = {}
        for name, value in list(bound.arguments.items())[1:]:
            entry = None if isinstance(value, IMMUTABLE) else used.get(id(value))
            if entry and entry.table.is_versioned:
                # It is edited in place, so both the version and which load of it this is count.
                source[name] = entry.source, entry.serial
            else:
                source[name] = as_it_is_now(value, seen)
        return source

    async def _await(self, session: SessionT, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        with Awaiting() as io:
            return await self._get(io, session, args, kwargs)

    async def _get(
        self, io: Driver, session: SessionT, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        block = self._block_of(session, self._name)
        await block.make_stored(io)
        with self._cache.lock:
            source = self._source(block.live_usage(), session, args, kwargs)

        async def build(entry: Entry) -> None:
            await self._build(entry, self._function(session, *args, **kwargs))
            with self._cache.lock:
                entry.need_copies(block.live_usage())

        key = source if self._is_keyed else None
        return (await self._cache.get(io, block, self._table, key, source, build)).value

    async def _build(self, entry: Entry, made: Any) -> None:
        """Give the entry its value, from what the function has returned."""
        if inspect.isgenerator(made):
            entry.value, entry.closer = start_generator(self._name, made)
        elif self._is_async and inspect.isasyncgen(made):
            entry.closer = AsyncCloser(self._name, made, partial(self._cache.forget, entry))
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
