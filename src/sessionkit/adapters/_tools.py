"""The tools that `install` adds."""

import logging
from collections.abc import Awaitable, Callable, Iterable
from datetime import timedelta
from typing import Any

from attrs import frozen

from .. import _arguments
from .._engine._drivers import Awaiting
from .._engine._rules import HUGE
from .._errors import InvalidSessionId, SessionError, SessionNotFound, StateError
from .._store._calls import end_session
from .._store._ids import HANDLE
from .._store._store import SessionStore
from .._values import SessionInfo
from ._call import Mode, Setup, ToolCall
from ._identity._caller import Caller
from ._identity._resolver import Target
from ._identity._sources import by_handle

log = logging.getLogger("sessionkit")

_KINDS = ("create", "end", "list", "fork")
_ADDS = {"readOnlyHint": False, "destructiveHint": False, "idempotentHint": False}
_REMOVES = {"readOnlyHint": False, "destructiveHint": True, "idempotentHint": True}
_READS = {"readOnlyHint": True, "destructiveHint": False, "idempotentHint": True}


@frozen
class SessionTool:
    name: str
    description: str
    run: Callable[[Caller, object], Awaitable[Any]]  # Given the id argument too.
    returns: Any
    effects: dict[str, bool]
    takes_id: bool = False

    @property
    def hints(self) -> dict[str, bool]:
        return self.effects | {"openWorldHint": False}

    def template(self) -> Callable[[], None]:
        """A function with this tool's name, description and type of result."""

        def function() -> None: ...

        function.__name__ = self.name
        function.__qualname__ = self.name
        function.__doc__ = self.description
        function.__annotations__ = {"return": self.returns}
        return function


def _idle_time(ttl: timedelta) -> str:
    if ttl in (timedelta(0), timedelta.max):
        return "It does not expire while idle."
    amount, unit = ttl.total_seconds(), "second"
    if amount % 3600 == 0:
        amount, unit = amount / 3600, "hour"
    elif amount % 60 == 0:
        amount, unit = amount / 60, "minute"
    return f"It expires after {amount:.10g} {unit}{'' if amount == 1 else 's'} without use."


class SessionTools:
    def __init__(
        self, store: SessionStore[Any], setup: Setup, describe: Callable[[Any], str] | None
    ) -> None:
        if describe is not None:
            _arguments.plain_function("describe", describe)
        self._store = store
        self._setup = setup
        self._resolver = setup.resolver
        self._noun = setup.resolver.noun
        self._describe = describe

    def choose(self, wanted: Iterable[str]) -> list[SessionTool]:
        kinds = list(wanted) if isinstance(wanted, Iterable) else [wanted]
        if not all(kind in _KINDS for kind in kinds):
            raise ValueError(
                f"tools must be a list of 'create', 'end', 'list' and 'fork', not {wanted!r}."
            )
        if self._describe is not None:
            kinds.append("list")
        if not self._resolver.has_handles:
            kinds = [kind for kind in kinds if kind == "end"]
        if "create" in kinds:
            self._resolver.creators.insert(0, f"create_{self._noun}")
        tools = self._all()
        return [tools[kind] for kind in dict.fromkeys(kinds)]

    def _all(self) -> dict[str, SessionTool]:
        noun, idle = self._noun, _idle_time(self._store.config.ttl)
        return {
            "create": SessionTool(
                f"create_{noun}",
                f"Start a new {noun} and return its {noun}_id. "
                f"Pass that with every later call. {idle}",
                self._create,
                dict[str, str],
                _ADDS,
            ),
            "end": SessionTool(
                f"end_{noun}",
                f"End the {noun} and discard all that it holds.",
                self._end,
                dict[str, bool],
                _REMOVES,
                takes_id=True,
            ),
            "list": SessionTool(
                f"list_{noun}s",
                f"List your {noun}_ids, most recently used first.",
                self._list,
                dict[str, list[Any]] if self._describe else dict[str, list[str]],
                _READS,
            ),
            "fork": SessionTool(
                f"fork_{noun}",
                f"Copy the {noun} and return the {noun}_id of the copy. "
                "Changes to either leave the other as it is.",
                self._fork,
                dict[str, str],
                _ADDS,
                takes_id=True,
            ),
        }

    async def _create(self, caller: Caller, _: object) -> dict[str, str]:
        mode = Mode(timeout=self._setup.shared.lock_timeout, new=True)
        async with ToolCall(self._setup, mode, caller, None, SessionError) as session:
            return {f"{self._noun}_id": session.id}

    async def _end(self, caller: Caller, given: object) -> dict[str, bool]:
        target = await self._target(caller, given)
        try:
            with Awaiting() as io:
                await end_session(self._setup.shared, io, target.key)
        except SessionNotFound as error:
            if target.source is by_handle:
                raise self._resolver.missing(target, error.reason) from None
            return {"ended": False}
        self._setup.note_ending(caller, target.key)
        return {"ended": True}

    async def _fork(self, caller: Caller, given: object) -> dict[str, str]:
        target = await self._target(caller, given)
        owner, session_id = target.key
        try:
            handle = await self._store.aio.for_owner(owner or None).fork(session_id)
        except SessionNotFound as error:
            if target.source is by_handle:
                raise self._resolver.missing(target, error.reason) from None
            message = f"There is nothing to copy: you have no {self._noun} yet, or it has ended."
            raise SessionNotFound(message, error.reason) from None
        return {f"{self._noun}_id": handle}

    async def _list(self, caller: Caller, _: object) -> dict[str, list[Any]]:
        noun, owner = self._noun, self._resolver.owner_of(caller)
        if not owner:
            raise InvalidSessionId(
                f"Only a signed-in caller can list {noun}s. Sign in, or call create_{noun}."
            )
        listed = await self._store.aio.for_owner(owner).list_sessions(limit=HUGE)
        handles = [each for each in listed if HANDLE.fullmatch(each.session_id)]
        result: dict[str, list[Any]] = {f"{noun}_ids": [each.session_id for each in handles]}
        if self._describe is not None:
            result["details"] = [
                {
                    f"{noun}_id": each.session_id,
                    "description": await self._description(each, self._describe),
                    "last_used": each.last_active.isoformat(timespec="seconds"),
                }
                for each in handles
            ]
        return result

    async def _description(self, info: SessionInfo, describe: Callable[[Any], str]) -> str:
        """One session that cannot be described must not hide the others."""
        try:
            found = await self._store.aio.for_owner(info.owner).snapshot(info.session_id)
        except StateError:
            return "(It cannot be read.)"
        if found is None or found.state is None:
            return "(It is empty.)"
        try:
            return str(describe(found.state))
        except Exception:
            log.exception("describe= failed for a %s", self._noun)
            return "(It cannot be described.)"

    async def _target(self, caller: Caller, given: object) -> Target:
        with Awaiting() as io:
            return await self._resolver.resolve(io, caller, given)
