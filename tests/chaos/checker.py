"""Compares what the workers were told with what the store holds."""

import sys
from collections import Counter
from contextlib import suppress

from support.parts import misfits, stored_parts

from chaos import workload
from sessionkit import SessionBusy, StateError, Usage
from sessionkit.backends import MemoryBackend


class _OnlyLooking(Exception):
    pass


def check(store, document, entries):
    """Yield a sentence for each problem. `entries` are the lines of all journals."""
    store.prune()
    listed = store.list_sessions(limit=sys.maxsize)
    yield from _check_counts(store, listed)
    yield from misfits(store)
    for key, head, parts in stored_parts(store):
        if head.claims:
            yield f"stuck: {key} is still held"
        if plain := [name for name, part in parts.items() if not part.startswith(b"\xff")]:
            yield f"plain: {key} has {plain}"

    stored = Counter()
    for info in listed:
        turns = store.for_owner(info.owner).history(info.session_id)
        stored.update((info.session_id, turn.question) for turn in turns)
        yield from _check_session(store, document, info)

    for (session_id, name), times in stored.items():
        if times > 1:
            yield f"doubled: {name} is in {session_id} {times} times"
    yield from _check_entries(entries, {info.session_id for info in listed}, stored)


def check_after_rekey(backend):
    """Once all is under the first key, that alone must read every revision."""
    store, _ = workload.open_store(backend())
    with store:
        store.rekey()
    store, _ = workload.open_store(backend(), workload.KEYS[:1])
    with store:
        yield from (f"{problem} (after a rekey)" for problem in misfits(store))


def check_export(path):
    store, document = workload.open_store(MemoryBackend())
    with store:
        store.restore(path)
        listed = store.list_sessions(limit=sys.maxsize)
        return [each for info in listed for each in _check_session(store, document, info, True)]


def _check_counts(store, listed):
    if store.session_count() != len(listed):
        yield f"miscounted: {store.session_count()} sessions, and {len(listed)} are listed"
    views = [(store, listed)] + [
        (store.for_owner(owner), [info for info in listed if info.owner == owner])
        for owner in {info.owner for info in listed}
    ]
    for view, infos in views:
        expected = Usage(sessions=len(infos), bytes=sum(info.size for info in infos))
        if view.usage() != expected:
            yield f"miscounted: {view.usage()}, and the listed ones come to {expected}"


def _check_session(store, document, info, is_restored=False):
    name = info.session_id
    try:
        with suppress(_OnlyLooking), store.for_owner(info.owner).open(name) as session:
            revisions, current = workload.revisions_by(session.history())
            if name.startswith("ses_"):  # A fork, of any revision.
                names = session.state.get("names", [])
                expected = {0: names if names in revisions else None}
            elif is_restored:
                expected = {0: revisions[current]}
            else:
                expected = dict(list(enumerate(revisions))[-workload.CONFIG.undo_depth - 1 :])
            kept = sorted(each.number for each in session.revisions())
            if kept != list(expected) or (len(kept) > 1 and session.revision != current):
                found, wanted = (session.revision, kept), (current, list(expected))
                yield f"torn: {name} has the revisions {found}, not {wanted}"
                raise _OnlyLooking
            for number, names in expected.items():
                session.rewind(number)
                if problem := workload.check_session(session, document):
                    yield f"torn: in revision {number} of {name}, {problem}"
                if session.state.get("names", []) != names:
                    yield f"torn: in revision {number} of {name}, the state and the turns differ"
            raise _OnlyLooking
    except SessionBusy:
        yield f"stuck: {name} is still locked"
    except StateError as error:
        yield f"unreadable: {name}: {error}"


def _check_entries(entries, listed, stored):
    for outcome, kind, session_id, name, *detail in entries:
        is_there = (session_id, name) in stored
        was_refused = outcome == "refused" and kind in ("update", "undo")
        if outcome == "wrong":
            yield f"wrong: {kind} {name} on {session_id}: {detail[0]}"
        elif outcome == "forked":
            if session_id not in listed:
                yield f"lost: the fork {session_id} is not there"
        elif outcome == "acknowledged" and kind == "create_and_delete":
            if session_id in listed:
                yield f"revived: {session_id} was deleted"
        elif outcome == "acknowledged" and kind not in ("read", "fork", "export", "rekey"):
            if not is_there:
                yield f"lost: {name} is not in {session_id}"
        elif is_there and (kind == "roll_back" or was_refused):
            yield f"kept: {name} is in {session_id}, though its block was {outcome}"
        # Any other call failed or was cancelled, and may or may not have taken effect.
