"""The commands that work on a store: all but `status`."""

import json
import sys
from argparse import Namespace
from typing import Any

from .._arguments import whole_number
from .._engine._bounds import HUGE
from .._engine._drivers import BLOCKING
from .._engine._drivers import run as finish
from .._engine._head import NO_OWNER, record_key
from .._errors import shorten
from .._store._operations._export import export
from .._store._operations._rekey import rekey
from .._store._operations._restore import restore
from .._store._store import SessionStore, shared_by
from .._store._undo import revisions_in
from .._values import Revision, json_ready
from ..backends._interface import FORMAT
from . import _reports
from ._opening import open_store
from ._progress import progress_line
from ._text import CommandError, printable

# For the commands that count: the name in JSON, the sentence, and the usual cause of a 0.
_COUNTS = {
    "prune": ("pruned", "Removed {} expired session{}.", ""),
    "erase": ("erased", "Erased {} session{}.", ""),
    "export": ("exported", "Exported {} session{}.", "The namespace has no live ones."),
    "restore": ("restored", "Restored {} session{}.", "The archive has none."),
    "rekey": ("rekeyed", "Rewrote {} session{}.", "Nothing was plain or under an older key."),
}
_LEFT_OUT = {
    "existing": "Left out {:,} that the store has: --overwrite replaces them.",
    "expired": "Left out {:,} that its ttl or max_age has ended.",
}


def run(options: Namespace) -> str:
    with open_store(options) as store:
        for_scripts, for_people = _perform(store, options)
    return json.dumps(for_scripts, indent=2) if options.json else for_people


def _perform(store: SessionStore[Any], options: Namespace) -> tuple[object, str]:
    """Return the result for scripts, and for people."""
    if options.command == "migrate":  # Opening the store has done it.
        return {"format": FORMAT}, f"The namespace {options.namespace!r} is in format {FORMAT}."
    if options.command == "stats":
        totals = json_ready(store.stats()) | {"bytes": store.usage().bytes}
        return totals, _reports.table(list(totals.items()))
    view = store if options.owner is None else store.for_owner(options.owner)
    if options.command in _COUNTS:
        name, sentence, usual_cause = _COUNTS[options.command]
        count, note = _count(view, options)
        if not (count or note):
            is_about_owner = options.owner is not None and options.command != "restore"
            note = (is_about_owner and _unknown_owner(store, options.owner)) or usual_cause
        if options.json and note and not count:
            print(f"sessionkit: {note}", file=sys.stderr)
        return {name: count}, f"{sentence.format(count, '' if count == 1 else 's')} {note}".strip()
    if options.command == "list":
        limit = HUGE if options.limit is None else whole_number("--limit", options.limit)
        if sessions := view.list_sessions(limit=limit):
            return [json_ready(each) for each in sessions], _reports.listing(sessions)
        if not limit:
            return [], "Nothing was listed, because --limit is 0. Leave it out to list all."
        return [], (options.owner and _unknown_owner(store, options.owner)) or "No sessions."
    if options.command == "show" and (snapshot := view.snapshot(options.id)):
        revisions, current = _revisions(store, options)
        history = {"revision": current, "revisions": list(map(json_ready, revisions))}
        return snapshot.to_dict() | history, _reports.details(snapshot, revisions, current)
    if options.command == "delete" and view.delete(options.id):
        return {"deleted": True}, "Deleted 1 session."
    raise _missing(store, options)


def _count(view: SessionStore[Any], options: Namespace) -> tuple[int, str]:
    """Run a command that counts sessions. Return the count, and what it has left out."""
    if options.command == "prune":
        return view.prune(), ""
    if options.command == "erase":
        return view.erase(), ""
    shared, owner = shared_by(view), options.owner
    with progress_line(options.command) as progress:
        if options.command == "export":
            return finish(export(shared, owner, options.file, progress, BLOCKING)), ""
        if options.command == "rekey":
            return finish(rekey(shared, owner, progress, BLOCKING)), ""
        counts = finish(restore(shared, owner, options.file, options.overwrite, progress, BLOCKING))
    notes = [note.format(counts[cause]) for cause, note in _LEFT_OUT.items() if counts[cause]]
    return counts["stored"], " ".join(notes)


def _revisions(store: SessionStore[Any], options: Namespace) -> tuple[list[Revision], int]:
    """All revisions, and the current one's number. A block would mark the session active."""
    engine, key = shared_by(store).engine, record_key((options.owner or NO_OWNER, options.id))
    head = finish(engine.records.load(BLOCKING, key)).head
    return revisions_in(engine.cipher, key, head), head.revision.number


def _unknown_owner(store: SessionStore[Any], owner: str) -> str:
    """What to tell if this owner has no sessions. People often give only a part of the name."""
    if store.for_owner(owner).session_count():
        return ""
    owners = (each.owner for each in store.iter_sessions() if each.owner)
    similar = sorted({each for each in owners if owner.strip().casefold() in each.casefold()})
    hint = f"Did you mean {' or '.join(map(repr, similar[:3]))}?" if similar else ""
    hint = hint or "`sessionkit list` shows the owners as --owner takes them."
    return printable(f"The owner {owner!r} has no live sessions. {hint}")


def _missing(store: SessionStore[Any], options: Namespace) -> CommandError:
    if ended := store.for_owner(options.owner).ending(options.id):
        hint = _reports.ending(ended)
    elif found := next((s for s in store.iter_sessions() if s.session_id == options.id), None):
        hint = f"Pass --owner {found.owner!r}." if found.owner else "Leave --owner out."
    else:
        hint = "`sessionkit list` shows the ids. For one that has ended, give its --owner too."
    return CommandError(
        f"No such session: {shorten(options.id)} in namespace {options.namespace!r}. {hint}"
    )
