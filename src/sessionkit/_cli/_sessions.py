"""The commands that work on a store: all but `status`."""

import json
from argparse import Namespace
from typing import Any

from .._engine._drivers import BLOCKING
from .._engine._drivers import run as finish
from .._engine._rules import HUGE
from .._errors import shorten
from .._store._operations._export import export
from .._store._operations._rekey import rekey
from .._store._operations._restore import restore
from .._store._store import SessionStore, shared_by
from .._values import json_ready
from . import _reports
from ._opening import open_store
from ._progress import progress_line
from ._text import CommandError

# For the commands that count: the name in JSON, and the sentence.
_COUNTS = {
    "prune": ("pruned", "Removed {} expired session{}."),
    "erase": ("erased", "Erased {} session{}."),
    "export": ("exported", "Exported {} session{}."),
    "restore": ("restored", "Restored {} session{}."),
    "rekey": ("rekeyed", "Rewrote {} session{}."),
}


def _missing(store: SessionStore[Any], options: Namespace) -> CommandError:
    found = next((each for each in store.iter_sessions() if each.session_id == options.id), None)
    if found is None:
        hint = "It has ended, or the id is wrong: `sessionkit list` shows the ids."
    else:
        hint = f"Pass --owner {found.owner!r}." if found.owner else "Leave --owner out."
    return CommandError(
        f"No such session: {shorten(options.id)} in namespace {options.namespace!r}. {hint}"
    )


def _count(view: SessionStore[Any], options: Namespace) -> int:
    if options.command == "prune":
        return view.prune()
    if options.command == "erase":
        return view.erase()
    shared, owner = shared_by(view), options.owner
    with progress_line(options.command) as progress:
        if options.command == "export":
            work = export(shared, owner, options.file, progress, BLOCKING)
        elif options.command == "restore":
            work = restore(shared, owner, options.file, options.overwrite, progress, BLOCKING)
        else:
            work = rekey(shared, owner, progress, BLOCKING)
        return finish(work)


def _perform(store: SessionStore[Any], options: Namespace) -> tuple[object, str]:
    """Return the result for scripts, and for people."""
    if options.command == "stats":
        totals = json_ready(store.stats())
        return totals, _reports.table([[name, count] for name, count in totals.items()])
    view = store if options.owner is None else store.for_owner(options.owner)
    if options.command in _COUNTS:
        name, sentence = _COUNTS[options.command]
        count = _count(view, options)
        return {name: count}, sentence.format(count, "" if count == 1 else "s")
    if options.command == "list":
        sessions = view.list_sessions(limit=HUGE if options.limit is None else options.limit)
        return [json_ready(each) for each in sessions], _reports.listing(sessions)
    if options.command == "show" and (snapshot := view.snapshot(options.id)):
        return snapshot.to_dict(), _reports.details(snapshot)
    if options.command == "delete" and view.delete(options.id):
        return {"deleted": True}, "Deleted 1 session."
    raise _missing(store, options)


def run(options: Namespace) -> str:
    with open_store(options) as store:
        for_scripts, for_people = _perform(store, options)
    return json.dumps(for_scripts, indent=2) if options.json else for_people
