"""The tools that `install` adds."""

from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from .._errors import InvalidSessionId, SessionNotFound
from .._store._drivers import Awaiting
from .._store._ids import HANDLE
from .._store._steps import HUGE
from ..backends._interface import Claim, Commit
from ._caller import Caller
from ._signature import ToolSignature
from ._visit import Visit

if TYPE_CHECKING:
    from ._base import BaseAdapter

Handler = Callable[
    [Caller, object, dict[str, Any]], Awaitable[Any]
]  # Given the id argument and the others.


def _idle_time(ttl: timedelta) -> str:
    if ttl in (timedelta(0), timedelta.max):
        return "It does not expire while idle."
    seconds = ttl.total_seconds()
    size, unit = next(
        (each for each in ((3600, "hour"), (60, "minute")) if seconds % each[0] == 0), (1, "second")
    )
    return f"It expires after {seconds / size:.10g} {unit}{'' if seconds == size else 's'} without use."


class Tools:
    def __init__(self, adapter: "BaseAdapter[Any]") -> None:
        self._adapter, self._resolver, self._noun = (
            adapter,
            adapter._resolver,
            adapter._resolver.noun,
        )

    def make(self, kind: str) -> Callable[..., Any]:
        noun, idle = self._noun, _idle_time(self._adapter._core.config.ttl)
        tools: dict[str, tuple[str, Handler, Any, str]] = {
            "create": (
                f"create_{noun}",
                self._create,
                dict[str, str],
                f"Start a new {noun} and return its {noun}_id. Pass that with every later call. {idle}",
            ),
            "end": (
                f"end_{noun}",
                self._end,
                dict[str, bool],
                f"End the {noun} and discard all that it holds.",
            ),
            "list": (
                f"list_{noun}s",
                self._list,
                dict[str, list[str]],
                f"List your {noun}_ids, most recently used first.",
            ),
        }
        name, handler, result, description = tools[kind]

        def template() -> None: ...

        template.__name__ = template.__qualname__ = name
        template.__doc__, template.__annotations__ = description, {"return": result}
        if kind == "create":
            self._resolver.creators = {name: None} | self._resolver.creators
        signature = ToolSignature(template, self._adapter.context_type)
        return self._adapter._expose(signature, handler, takes_id=kind == "end")

    async def _create(self, caller: Caller, *_: object) -> dict[str, str]:
        async with Visit(
            self._adapter, caller, None, self._adapter._core.timeout(None), new=True
        ) as session:
            return {f"{self._noun}_id": session.id}

    async def _end(self, caller: Caller, given: object, _: object) -> dict[str, bool]:
        with Awaiting() as io:
            target = await self._resolver.resolve(io, caller, given)
        try:
            await self._adapter.store.aio._write(Claim(target.key), Commit({}, delete=True))
        except SessionNotFound as error:
            if not target.create:
                raise self._resolver.missing(target, error.reason) from None
            return {"ended": False}
        self._adapter._after_call(caller, target.key, None)
        return {"ended": True}

    async def _list(self, caller: Caller, *_: object) -> dict[str, list[str]]:
        if not (owner := self._resolver.owner_of(caller)):
            raise InvalidSessionId(
                f"Only a signed-in caller can list {self._noun}s. Sign in, or call create_{self._noun}."
            )
        listed = await self._adapter.store.aio.for_owner(owner).list_sessions(limit=HUGE)
        return {
            f"{self._noun}_ids": [
                each.session_id for each in listed if HANDLE.fullmatch(each.session_id)
            ]
        }
