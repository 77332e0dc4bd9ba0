"""The tools that `install` adds. Each is a method, whose parameters the model fills in."""

import logging
import sys
from collections.abc import Callable, Iterable
from datetime import timedelta
from functools import partial, update_wrapper
from typing import Any
from unicodedata import normalize

from .. import _arguments
from .._errors import InvalidSessionId, SessionError, SessionNotFound, StateError
from .._store._for_adapters import Key
from .._store._ids import HANDLE, new_handle
from .._store._session import Session
from .._store._store import SessionStore
from .._values import Revision, SessionInfo
from ._call import Call, CallerBlock, Mode, Setup, running_calls
from ._identity._sources import by_handle

log = logging.getLogger("sessionkit")

_DESCRIPTIONS = {
    "create": "Start a new {noun} and return its {noun}_id. Pass that with every later call. "
    "{idle} A short title helps to find it again.",
    "end": "End the {noun} and discard all that it holds.",
    "list": "List your {plural}, most recently used first. With a query, only those whose title "
    "has all of its words. `more` counts those beyond the limit.",
    "fork": "Copy the {noun} and return the {noun}_id of the copy. "
    "Changes to either leave the other as it is.",
    "undo": "Take back the last change to the {noun}, or as many as `steps`. "
    "To redo, pass the `was` of an earlier result as `revision` instead.",
}


def _idle_time(ttl: timedelta) -> str:
    if ttl in (timedelta(0), timedelta.max):
        return "It does not expire while idle."
    seconds, units = ttl.total_seconds(), {"hour": 3600, "minute": 60, "second": 1}
    unit = next((name for name, length in units.items() if seconds % length == 0), "second")
    amount = seconds / units[unit]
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


def _this_call() -> tuple[Call, CallerBlock[Any]]:
    call = running_calls()[0]
    assert call.block is not None
    return call, call.block


def _existing_session(block: CallerBlock[Any], tolerated: Any = ()) -> Key | None:
    """`None` if a source other than handles has picked a session that does not exist."""
    target, refusal = block.target, block.refusal
    if target and target.source is not by_handle and isinstance(refusal, SessionNotFound):
        return None
    if refusal and not isinstance(refusal, tolerated):
        raise refusal
    return target and target.key


class SessionTools:
    def __init__(
        self, store: SessionStore[Any], setup: Setup, describe: Callable[[Any], str] | None
    ) -> None:
        if describe is not None:
            _arguments.plain_function("describe", describe)
        self._store = store
        self._setup = setup
        self._advice = setup.resolver.advice
        self._id_name = f"{self._advice.noun}_id"
        self._describe = describe

    def choose(self, wanted: Iterable[str]) -> list[tuple[Callable[..., Any], Mode]]:
        """The wanted tools, and how each uses its session."""
        kinds = list(wanted) if isinstance(wanted, Iterable) else [wanted]
        if not all(kind in [*_DESCRIPTIONS] for kind in kinds):
            raise ValueError(f"tools must be a list of some of {[*_DESCRIPTIONS]}, not {wanted!r}.")
        if self._describe is not None:
            kinds.append("list")
        if "undo" in kinds and not self._store.config.undo_depth:
            raise ValueError(
                'The tool "undo" needs revisions, and this store keeps none. '
                "Pass it a config such as SessionConfig(undo_depth=20)."
            )
        if not self._setup.resolver.has_handles:
            kinds = [kind for kind in kinds if kind in ("end", "undo")]
        return [self._tool(kind) for kind in dict.fromkeys(kinds)]

    def _tool(self, kind: str) -> tuple[Callable[..., Any], Mode]:
        """The method for a tool, under that tool's name and description."""
        method, noun, plural = getattr(self, f"_{kind}"), self._advice.noun, self._advice.plural
        function: Any = update_wrapper(partial(method), method)
        function.__name__ = function.__qualname__ = f"{kind}_{plural if kind == 'list' else noun}"
        idle = _idle_time(self._store.config.ttl)
        function.__doc__ = _DESCRIPTIONS[kind].format(noun=noun, plural=plural, idle=idle)
        function.hints = {
            "readOnlyHint": kind == "list",
            "destructiveHint": kind in ("end", "undo"),
            "idempotentHint": kind in ("end", "list"),
            "openWorldHint": False,
        }
        options: dict[str, Any] = {
            "create": {"new": True},
            "end": {"creates": False, "tolerated": SessionError},
            "list": {"refusal": SessionError("It opens none."), "tolerated": SessionError},
            "fork": {"creates": False, "tolerated": SessionError, "readonly": True},
            "undo": {"tool": function.__name__},
        }
        timeout = self._setup.store.timeout(None)
        return function, Mode(self._setup, timeout, role=kind, **options[kind])

    async def _create(self, session: Session[Any], title: str = "") -> dict[str, str]:
        session.title = title
        return {self._id_name: session.id}

    async def _end(self) -> dict[str, bool]:
        call, block = _this_call()
        key = _existing_session(block, StateError)
        if block.session:
            block.session.delete()
        elif key:  # No block opens on what cannot be read.
            call.at_commit = partial(self._end_unreadable, key, block.caller.local)
        return {"ended": key is not None}

    async def _end_unreadable(self, key: Key, is_local: bool) -> None:
        await self._store.aio.for_owner(key[0] or None).delete(key[1])
        if self._setup.publisher:
            self._setup.publisher.withdraw(key, is_local)

    async def _fork(self) -> dict[str, str]:
        call, block = _this_call()
        if (key := _existing_session(block)) is None:
            raise SessionError(f"There is nothing to copy: you have no {self._advice.noun} now.")
        # The copy may evict a session, which nothing could bring back.
        call.at_commit = partial(self._setup.store.fork, key, handle := new_handle())
        return {self._id_name: handle}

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
        owner = self._setup.resolver.owner_of(_this_call()[1].caller)
        if not owner:
            advice = self._advice.how_to_get_a_handle(owner)
            raise InvalidSessionId(
                f"Only a signed-in caller can list {self._advice.plural}. {advice}"
            )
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
            f"{self._id_name}s": [each.session_id for each in shown],
            "details": [await self._details(each) for each in shown],
            "more": len(found) - len(shown),
        }

    async def _details(self, info: SessionInfo) -> dict[str, str | None]:
        details = {
            self._id_name: info.session_id,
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
            log.exception("describe= failed for a %s", self._advice.noun)
            return "(It cannot be described.)"
