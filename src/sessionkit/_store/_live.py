"""`@store.live`: a function whose value is kept for each session, in this process."""

import inspect
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from functools import update_wrapper
from itertools import count
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar, overload

from .. import _arguments
from .._errors import SessionError
from .._system._resuming import run
from ._build_arguments import are_equal, as_it_is_now
from ._closers import AsyncCloser, GeneratorCloser
from ._core import Core
from ._drivers import BLOCKING, Awaiting, Driver, current_task
from ._resources import Build, Resource, Shelf
from ._session import Session

P = ParamSpec("P")
V = TypeVar("V")
R = TypeVar("R")


_serials = count()


class Live(Generic[P, V, R]):
    """Call it to get the session's value, `V`. An async one returns a coroutine, `R`."""

    def __init__(
        self, core: Core, function: Callable[..., Any], max_live: int, idle: float
    ) -> None:
        _arguments.function("The target of @store.live", function)
        update_wrapper(self, function, updated=())
        self._core, self._function = core, function
        self._signature = inspect.signature(function)
        self._name = getattr(function, "__name__", type(function).__name__)
        if not self._signature.parameters:
            raise TypeError(
                f"The live object {self._name} must take the session as its first parameter."
            )
        self._is_async = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(
            function
        )
        self._resources = core.upkeep.resources
        self._shelf = Shelf(self._name, max_live, idle * 1e6)
        self._resources.shelves.append(self._shelf)
        if idle:
            core.upkeep.sweeper.hurry(idle / 2)

    def __call__(self, session: Session[Any], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Return the session's value, building it if there is none for these arguments."""
        result: Any = (
            self._await(session, args, kwargs)
            if self._is_async
            else run(self._get(BLOCKING, session, args, kwargs))
        )
        return result  # type: ignore[no-any-return]

    def peek(self, session: Session[Any]) -> V | None:
        """Return the session's value if this process has one. Never builds."""
        self._check(session)
        with self._resources.lock:
            resource = self._current(session)
            return None if resource is None else self._use(session, resource)

    def set(self, session: Session[Any], value: V, /, *args: P.args, **kwargs: P.kwargs) -> None:
        """Install `value` as if it had been built with these arguments. It is never closed."""
        self._check(session)
        resource = Resource(value, self._bind(session, args, kwargs), session._clears)
        with self._resources.lock:
            if (
                current := self._current(session)
            ) and current.value is value:  # Replacing it would close it.
                current.arguments = resource.arguments
                self._use(session, current)
            else:
                session._discarded += self._shelf.make_room(session._opened.uid) + self._install(
                    session, resource
                )

    def drop(self, session: Session[Any]) -> None:
        """Forget the session's value. It is closed once no open block has used it."""
        self._check(session)
        with self._resources.lock:
            session._discarded += self._shelf.retire([session._opened.uid])

    def _check(self, session: Session[Any]) -> None:
        if not isinstance(session, Session):
            raise TypeError(
                f"{self._name} takes an open Session first, not {type(session).__name__}."
            )
        if session._core is not self._core:
            raise SessionError(
                f"{self._name} belongs to another store than this session. Use that store's `live`."
            )
        session._check()

    def _bind(
        self, session: Session[Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> dict[str, Any]:
        bound = self._signature.bind(session, *args, **kwargs)
        bound.apply_defaults()
        seen = {id(each.value) for each in session._used}  # Another live object stands for itself.
        return {
            name: as_it_is_now(value, seen) for name, value in list(bound.arguments.items())[1:]
        }

    def _current(self, session: Session[Any]) -> Resource | None:
        resource = self._shelf.resources.get(session._opened.uid)
        if (
            resource is None
            or resource.clears < session._clears
            or self._shelf.is_idle(resource, self._resources.now())
        ):
            return None
        return resource

    def _use(self, session: Session[Any], resource: Resource) -> Any:
        if resource not in session._used:
            session._used[resource] = self._shelf
            resource.users += 1
        return resource.value

    def _install(self, session: Session[Any], resource: Resource) -> list[Resource]:
        replaced = self._shelf.retire([session._opened.uid])
        self._shelf.resources[session._opened.uid], resource.serial = resource, next(_serials)
        self._use(session, resource)
        self._core.upkeep.sweeper.start()
        return replaced

    async def _await(
        self, session: Session[Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        with Awaiting() as io:
            return await self._get(io, session, args, kwargs)

    async def _get(
        self, io: Driver, session: Session[Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        self._check(session)
        shelf, uid, arguments = self._shelf, session._opened.uid, self._bind(session, args, kwargs)
        me = current_task() if self._is_async else threading.current_thread()
        while True:
            with self._resources.lock:
                session._check()
                resource = self._current(session)
                if resource is not None and are_equal(resource.arguments, arguments):
                    return self._use(session, resource)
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
            resource = Resource(None, arguments, session._clears)
            await self._build(resource, uid, self._function(session, *args, **kwargs))
            with self._resources.lock:
                is_wanted = session._is_open and not self._core.steps.is_closed
                displaced = self._install(session, resource) if is_wanted else [resource]
        finally:
            with self._resources.lock:
                shelf.builds.pop(uid, None)
            for waiter in build.waiters:
                waiter.set()
        await self._resources.close(io, displaced)
        session._check()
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


Builder = Callable[Concatenate[Session[Any], P], V]
AsyncLive = Live[P, V, Coroutine[Any, Any, V]]


class LiveDecorator(Protocol):
    @overload
    def __call__(self, function: Builder[P, AsyncIterator[V]], /) -> AsyncLive[P, V]: ...
    @overload
    def __call__(self, function: Builder[P, Awaitable[V]], /) -> AsyncLive[P, V]: ...
    @overload
    def __call__(self, function: Builder[P, Iterator[V]], /) -> Live[P, V, V]: ...
    @overload
    def __call__(self, function: Builder[P, V], /) -> Live[P, V, V]: ...
    @overload
    def __call__(self, *, max_live: int = 0, idle: _arguments.Duration = 0) -> "LiveDecorator": ...


def live_decorator(core: Core, max_live: int = 0, idle: float = 0) -> LiveDecorator:
    def live(
        function: Any = None, /, *, max_live: int = max_live, idle: _arguments.Duration = idle
    ) -> Any:
        core.steps.check_open()
        limits = _arguments.whole_number("max_live", max_live), _arguments.seconds("idle", idle)
        return live_decorator(core, *limits) if function is None else Live(core, function, *limits)

    return live
