"""The tools that `install` adds. Each is a method, whose parameters the model fills in."""

import logging
import sys
from collections.abc import Callable, Iterable
from datetime import timedelta
from functools import partial, update_wrapper
from typing import Any, NamedTuple
from unicodedata import normalize

from attrs import evolve

from .. import _arguments
from .._errors import InvalidSessionId, SessionError, SessionNotFound, StateError
from .._store._for_adapters import HANDLE, Session, SessionStore
from .._values import Revision, SessionInfo
from ._call import Call, Mode, Setup, running_call
from ._identity._resolver import Target
from ._identity._sources import by_handle

log = logging.getLogger("sessionkit")

_ADDS = {"readOnlyHint": False, "destructiveHint": False, "idempotentHint": False}
_REMOVES = {"readOnlyHint": False, "destructiveHint": True, "idempotentHint": True}
_REVERTS = {"readOnlyHint": False, "destructiveHint": True, "idempotentHint": False}
_READS = {"readOnlyHint": True, "destructiveHint": False, "idempotentHint": True}


class SessionTool(NamedTuple):
    """With a `mode` that opens a block, `run` can have a `Session` parameter, as under `inject`."""

    name: str
    description: str
    run: Callable[..., Any]
    mode: Mode
    effects: dict[str, bool]
    takes_id: bool = False

    def function(self) -> Callable[..., Any]:
        """`run` under this tool's name and description."""
        function: Any = update_wrapper(partial(self.run), self.run)
        function.__name__ = function.__qualname__ = self.name
        function.__doc__ = self.description
        return function  # type: ignore[no-any-return]


def _idle_time(ttl: timedelta) -> str:
    if ttl in (timedelta(0), timedelta.max):
        return "It does not expire while idle."
    amount, unit = ttl.total_seconds(), "second"
    if amount % 3600 == 0:
        amount, unit = amount / 3600, "hour"
    elif amount % 60 == 0:
        amount, unit = amount / 60, "minute"
    return f"It expires after {amount:.10g} {unit}{'' if amount == 1 else 's'} without use."


def _folded(text: str) -> str:
    return normalize("NFKC", text).casefold()


def _lineage(revisions: list[Revision], number: int | None) -> list[Revision]:
    """A revision and its ancestors, as far as they are kept. Both lists are newest first."""
    lineage = []
    for each in revisions:
        if each.number == number:
            lineage.append(each)
            number = each.parent
    return lineage


def _this_call() -> Call:
    call = running_call()
    assert call is not None
    return call


class SessionTools:
    def __init__(
        self, store: SessionStore[Any], setup: Setup, describe: Callable[[Any], str] | None
    ) -> None:
        if describe is not None:
            _arguments.plain_function("describe", describe)
        self._store = store
        self._resolver = setup.resolver
        self._noun = setup.resolver.noun
        self._plural = setup.resolver.advice.plural
        self._describe = describe
        self._mode = Mode(setup=setup, timeout=setup.store.timeout(None), creates=False)

    def choose(self, wanted: Iterable[str]) -> dict[str, SessionTool]:
        tools = self._all()
        kinds = list(wanted) if isinstance(wanted, Iterable) else [wanted]
        if not all(kind in list(tools) for kind in kinds):
            raise ValueError(f"tools must be a list of some of {list(tools)}, not {wanted!r}.")
        if self._describe is not None:
            kinds.append("list")
        if "undo" in kinds and not self._store.config.undo_depth:
            raise ValueError(
                'The tool "undo" needs revisions, and this store keeps none. '
                "Pass it a config such as SessionConfig(undo_depth=20)."
            )
        if not self._resolver.has_handles:
            kinds = [kind for kind in kinds if kind in ("end", "undo")]
        return {kind: tools[kind] for kind in kinds}

    def _all(self) -> dict[str, SessionTool]:
        noun, idle = self._noun, _idle_time(self._store.config.ttl)
        without_block = evolve(self._mode, opens=False)
        return {
            "create": SessionTool(
                f"create_{noun}",
                f"Start a new {noun} and return its {noun}_id. "
                f"Pass that with every later call. {idle} A short title helps to find it again.",
                self._create,
                evolve(self._mode, new=True),
                _ADDS,
            ),
            "end": SessionTool(
                f"end_{noun}",
                f"End the {noun} and discard all that it holds.",
                self._end,
                without_block,
                _REMOVES,
                takes_id=True,
            ),
            "list": SessionTool(
                f"list_{self._plural}",
                f"List your {self._plural}, most recently used first. With a query, only those "
                "whose title has all of its words. `more` counts those beyond the limit.",
                self._list,
                without_block,
                _READS,
            ),
            "fork": SessionTool(
                f"fork_{noun}",
                f"Copy the {noun} and return the {noun}_id of the copy. "
                "Changes to either leave the other as it is.",
                self._fork,
                without_block,
                _ADDS,
                takes_id=True,
            ),
            "undo": SessionTool(
                f"undo_{noun}",
                f"Take back the last change to the {noun}, or as many as `steps`. "
                "To redo, pass the `was` of an earlier result as `revision` instead.",
                self._undo,
                evolve(self._mode, tool=f"undo_{noun}", creates=True),
                _REVERTS,
                takes_id=True,
            ),
        }

    async def _create(self, session: Session[Any], title: str = "") -> dict[str, str]:
        session.title = title
        return {f"{self._noun}_id": session.id}

    async def _end(self) -> dict[str, bool]:
        call = _this_call()
        target = await call.find(self._mode)
        try:
            await call.enter(self._mode, target)
            assert call.session is not None
            call.session.delete()
        except SessionNotFound:
            if target.source is by_handle:
                raise
            return {"ended": False}
        except StateError:  # No block opens on a state that cannot be read.
            await call.setup.store.end(target.key)
            call.note_ending(target.key)
        return {"ended": True}

    async def _fork(self) -> dict[str, str]:
        call = _this_call()
        target = call.target = await call.find(self._mode)
        owner, session_id = target.key
        try:
            handle = await self._store.aio.for_owner(owner or None).fork(session_id)
        except SessionNotFound as error:
            if target.source is by_handle:
                raise self._resolver.missing(target, error.reason) from None
            message = f"There is nothing to copy: you have no {self._noun} yet, or it has ended."
            raise SessionNotFound(message, error.reason) from None
        try:  # As with any new session, the copy goes again unless this call commits.
            await call.enter(evolve(self._mode, new=True), Target((owner, handle), by_handle))
        except StateError:
            await call.setup.store.end((owner, handle))
            raise
        return {f"{self._noun}_id": handle}

    async def _undo(
        self, session: Session[Any], steps: int = 1, revision: int | None = None
    ) -> dict[str, Any]:
        if revision is not None and steps != 1:
            raise SessionError("Pass either steps or revision, not both. Nothing was changed.")
        if steps < 1:
            raise SessionError(f"steps must be 1 or more, not {steps}. Nothing was changed.")
        was, revisions = session.revision, session.revisions()
        await (session.aio.undo(steps) if revision is None else session.aio.rewind(revision))
        in_effect = _lineage(revisions, session.revision)
        undone = [each.tool for each in _lineage(revisions, was) if each not in in_effect]
        return {"undone": undone, "revision": session.revision, "was": was}

    async def _list(self, query: str = "", limit: int = 20) -> dict[str, Any]:
        owner = self._resolver.owner_of(_this_call().caller)
        if not owner:
            advice = self._resolver.advice.how_to_get_a_handle(owner)
            raise InvalidSessionId(f"Only a signed-in caller can list {self._plural}. {advice}")
        if limit < 1:
            raise SessionError(f"limit must be 1 or more, not {limit}.")
        words = set(_folded(query).split())
        found = [
            each
            for each in await self._store.aio.for_owner(owner).list_sessions(limit=sys.maxsize)
            if HANDLE.fullmatch(each.session_id)
            and all(word in _folded(each.title or "") for word in words)
        ]
        shown = found[:limit]
        return {
            f"{self._noun}_ids": [each.session_id for each in shown],
            "details": [await self._details(each) for each in shown],
            "more": len(found) - len(shown),
        }

    async def _details(self, info: SessionInfo) -> dict[str, str | None]:
        details = {
            f"{self._noun}_id": info.session_id,
            # One lone surrogate would keep the whole list from being sent.
            "title": info.title and info.title.encode(errors="replace").decode(),
            "last_used": info.last_active.isoformat(timespec="seconds"),
        }
        if self._describe is not None:
            details["description"] = await self._description(info, self._describe)
        return details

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
