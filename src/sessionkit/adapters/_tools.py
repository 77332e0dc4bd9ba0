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


def _this_call() -> tuple[Call, CallerBlock[Any]]:
    call = running_calls()[0]
    assert call.block is not None
    return call, call.block


def _has_no_session(block: CallerBlock[Any]) -> bool:
    """Whether a source other than handles has picked a session that does not exist."""
    is_handle = block.target is None or block.target.source is by_handle
    return isinstance(block.refusal, SessionNotFound) and not is_handle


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
        self._plural = setup.resolver.advice.plural
        self._describe = describe

    def choose(self, wanted: Iterable[str]) -> dict[str, Mode]:
        """How each of the wanted tools uses its session."""
        mode = partial(Mode, self._setup, self._setup.store.timeout(None))
        modes = {
            "create": mode(role="create", new=True),
            "end": mode(role="end", creates=False, tolerated=SessionError),
            "list": mode(
                role="list", refusal=SessionError("No session is open."), tolerated=SessionError
            ),
            "fork": mode(creates=False, tolerated=SessionError, readonly=True),
            "undo": mode(tool=f"undo_{self._noun}"),
        }
        kinds = list(wanted) if isinstance(wanted, Iterable) else [wanted]
        if not all(kind in list(modes) for kind in kinds):
            raise ValueError(f"tools must be a list of some of {list(modes)}, not {wanted!r}.")
        if self._describe is not None:
            kinds.append("list")
        if "undo" in kinds and not self._store.config.undo_depth:
            raise ValueError(
                'The tool "undo" needs revisions, and this store keeps none. '
                "Pass it a config such as SessionConfig(undo_depth=20)."
            )
        if not self._resolver.has_handles:
            kinds = [kind for kind in kinds if kind in ("end", "undo")]
        return {kind: modes[kind] for kind in kinds}

    def function(self, kind: str) -> Callable[..., Any]:
        """The method for a tool, under that tool's name and description."""
        method, noun, plural = getattr(self, f"_{kind}"), self._noun, self._plural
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
        return function  # type: ignore[no-any-return]

    async def _create(self, session: Session[Any], title: str = "") -> dict[str, str]:
        session.title = title
        return {f"{self._noun}_id": session.id}

    async def _end(self) -> dict[str, bool]:
        call, block = _this_call()
        if block.session:
            block.session.delete()
        elif isinstance(block.refusal, StateError):  # No block opens on what cannot be read.
            call.at_commit = partial(self._end_unreadable, block)
        elif block.refusal and not _has_no_session(block):
            raise block.refusal
        return {"ended": not _has_no_session(block)}

    async def _end_unreadable(self, block: CallerBlock[Any]) -> None:
        assert block.target is not None
        owner, session_id = block.target.key
        await self._store.aio.for_owner(owner or None).delete(session_id)
        if self._setup.publisher:
            self._setup.publisher.withdraw(block.target.key, block.caller.local)

    async def _fork(self) -> dict[str, str]:
        call, block = _this_call()
        if _has_no_session(block):
            raise SessionError(
                f"There is nothing to copy: you have no {self._noun} yet, or it has ended."
            )
        if block.refusal:
            raise block.refusal
        assert block.target is not None
        # The copy may evict a session, which nothing could bring back.
        call.at_commit = partial(self._setup.store.fork, block.target.key, handle := new_handle())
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
        owner = self._resolver.owner_of(_this_call()[1].caller)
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
