"""`@store.live`: a function whose value is kept for each session, in this process."""

import inspect
import math
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from functools import update_wrapper
from itertools import count
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar, overload

from .. import _arguments
from .._engine._drivers import BLOCKING, Awaiting, Driver, current_task, run
from .._errors import SessionError
from ._arguments import are_equal, as_it_is_now
from ._cache import Build, LiveCache, Resource, Shelf
from ._closers import AsyncCloser, GeneratorCloser

P = ParamSpec("P")
V = TypeVar("V")
R = TypeVar("R")
SessionT = TypeVar("SessionT")


class User(Protocol):
    """An open block, as far as live objects need to know it."""

    uid: str
    record_key: str
    clears: int
    is_open: bool
    live_used: dict[Resource, Shelf]
    live_discarded: list[Resource]  # To close when the block ends.

    def check(self) -> None: ...

    async def make_stored(self, io: Driver) -> None: ...


class Host(Protocol):
    """A store, as far as live objects need to know it."""

    live: LiveCache

    def check_open(self) -> None: ...

    def sweep_soon(self, interval: float = ...) -> None: ...

    def user_of(self, session: Any, name: str) -> User: ...


_serials = count()


class Live(Generic[SessionT, P, V, R]):
    """Call it to get the session's value, `V`. An async one returns a coroutine, `R`."""

    def __init__(
        self, host: Host, function: Callable[..., Any], max_live: int, idle: float
    ) -> None:
        _arguments.function("The target of @store.live", function)
        update_wrapper(self, function, updated=())
        self._host = host
        self._function = function
        self._signature = inspect.signature(function)
        self._name = getattr(function, "__name__", type(function).__name__)
        if not self._signature.parameters:
            raise TypeError(
                f"The live object {self._name} must take the session as its first parameter."
            )
        self._is_async = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(
            function
        )
        self._resources = host.live
        self._shelf = Shelf(self._name, max_live, idle * 1e6)
        self._resources.shelves.append(self._shelf)
        self._sweep_interval = idle / 2 or math.inf

    def __call__(self, session: SessionT, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Return the session's value, building it if there is none for these arguments."""
        result: Any = (
            self._await(session, args, kwargs)
            if self._is_async
            else run(self._get(BLOCKING, session, args, kwargs))
        )
        return result  # type: ignore[no-any-return]

    def peek(self, session: SessionT) -> V | None:
        """Return the session's value if this process has one. Never builds."""
        user = self._host.user_of(session, self._name)
        with self._resources.lock:
            resource = self._current(user)
            return None if resource is None else self._use(user, resource)

    def set(self, session: SessionT, value: V, /, *args: P.args, **kwargs: P.kwargs) -> None:
        """Install `value` as if it had been built with these arguments. It is never closed."""
        user = self._host.user_of(session, self._name)
        run(user.make_stored(BLOCKING))
        resource = Resource(
            value, self._bind(user, session, args, kwargs), user.clears, user.record_key
        )
        with self._resources.lock:
            if (
                current := self._current(user)
            ) and current.value is value:  # Replacing it would close it.
                current.arguments = resource.arguments
                self._use(user, current)
            else:
                user.live_discarded += self._shelf.make_room(user.uid) + self._install(user, resource
                )

    def drop(self, session: SessionT) -> None:
        """Forget the session's value. It is closed once no open block has used it."""
        user = self._host.user_of(session, self._name)
        with self._resources.lock:
            user.live_discarded += self._shelf.retire([user.uid])

    def _bind(
        self, user: User, session: SessionT, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> dict[str, Any]:
        bound = self._signature.bind(session, *args, **kwargs)
        bound.apply_defaults()
        seen = {id(each.value) for each in user.live_used}  # Another live object stands for itself.
        return {
            name: as_it_is_now(value, seen) for name, value in list(bound.arguments.items())[1:]
        }

    def _current(self, user: User) -> Resource | None:
        resource = self._shelf.resources.get(user.uid)
        if (
            resource is None
            or resource.clears < user.clears
            or self._shelf.is_idle(resource, self._resources.now())
        ):
            return None
        return resource

    def _use(self, user: User, resource: Resource) -> Any:
        if resource not in user.live_used:
            user.live_used[resource] = self._shelf
            resource.users += 1
        return resource.value

    def _install(self, user: User, resource: Resource) -> list[Resource]:
        replaced = self._shelf.retire([user.uid])
        self._shelf.resources[user.uid], resource.serial = resource, next(_serials)
        self._use(user, resource)
        self._host.sweep_soon(self._sweep_interval)
        return replaced

    async def _await(self, session: SessionT, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        with Awaiting() as io:
            return await self._get(io, session, args, kwargs)

    async def _get(
        self, io: Driver, session: SessionT, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        user = self._host.user_of(session, self._name)
        await user.make_stored(io)
        shelf, uid, arguments = self._shelf, user.uid, self._bind(user, session, args, kwargs)
        me = current_task() if self._is_async else threading.current_thread()
        while True:
            with self._resources.lock:
                user.check()
                resource = self._current(user)
                if resource is not None and are_equal(resource.arguments, arguments):
                    return self._use(user, resource)
                if (build := shelf.builds.get(uid)) is None:
                    # A stale value goes first. A current one stays until its replacement exists.
                    displaced = ([] if resource else shelf.retire([uid])) + shelf.make_room(uid)
                    build = shelf.builds[uid] = Build(me)
                    break
                if build.builder is me:
                    raise SessionError(
                        f"The live object {self._name} asks for itself while it is built. Use peek."
                    )
                build.waiters.append(built := io.signal())
            await io.wait(built)
        try:
            await self._resources.close(io, displaced)
            resource = Resource(None, arguments, user.clears, user.record_key)
            await self._build(resource, uid, self._function(session, *args, **kwargs))
            with self._resources.lock:
                is_wanted = user.is_open and not self._resources.is_closed
                displaced = self._install(user, resource) if is_wanted else [resource]
        finally:
            with self._resources.lock:
                shelf.builds.pop(uid, None)
            for waiter in build.waiters:
                waiter.set()
        await self._resources.close(io, displaced)
        user.check()
        return resource.value

    async def _build(self, resource: Resource, uid: str, made: Any) -> None:
        def forget() -> None:
            with self._resources.lock:
                if self._shelf.resources.get(uid) is resource:
                    self._shelf.retire([uid])

        if inspect.isgenerator(made):
            closer = resource.closer = GeneratorCloser(self._name)
            resource.value = closer.open(made)
        elif self._is_async and inspect.isasyncgen(made):
            keeper = resource.closer = AsyncCloser(self._name)
            resource.value = await keeper.open(made, forget)
        elif type(made).__module__ == "contextlib" and hasattr(made, "gen"):
            raise TypeError(
                f"The live object {self._name} is closed by the store. Remove its @contextmanager."
            )
        else:
            resource.value = await made if self._is_async else made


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
        self, *, max_live: int = 0, idle: _arguments.Duration = 0
    ) -> "LiveDecorator[SessionT]": ...


def live_decorator(host: Host, max_live: int = 0, idle: float = 0) -> LiveDecorator[Any]:
    def live(
        function: Any = None, /, *, max_live: int = max_live, idle: _arguments.Duration = idle
    ) -> Any:
        host.check_open()
        limits = _arguments.whole_number("max_live", max_live), _arguments.seconds("idle", idle)
        return live_decorator(host, *limits) if function is None else Live(host, function, *limits)

    return live
