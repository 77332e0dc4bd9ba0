"""Compares what the workers were told with what the store holds."""

import sys
from collections import Counter

from chaos import workload
from sessionkit import SessionBusy


def check(store, document, entries):
    """Yield a sentence for each problem. `entries` are the lines of all journals."""
    listed = [info.session_id for info in store.list_sessions(limit=sys.maxsize)]
    if store.session_count() != len(listed):
        yield f"{store.session_count()} sessions are counted, and {len(listed)} are listed"

    stored = Counter()
    for session_id in listed:
        turns = store.history(session_id)
        stored.update((session_id, turn.question) for turn in turns)
        in_blocks = [turn.question for turn in turns if turn.answer == "block"]
        try:
            with store.open(session_id) as session:
                if problem := workload.check_session(session, document):
                    yield f"torn: in {session_id}, {problem}"
                if session.state.get("names", []) != in_blocks:
                    yield f"torn: in {session_id}, the state and the turns differ"
        except SessionBusy:
            yield f"stuck: {session_id} is still locked"

    for (session_id, name), times in stored.items():
        if times > 1:
            yield f"doubled: {name} is in {session_id} {times} times"

    for outcome, kind, session_id, name, *detail in entries:
        is_there = (session_id, name) in stored
        if outcome == "wrong":
            yield f"wrong: {kind} {name} on {session_id}: {detail[0]}"
        elif outcome == "acknowledged" and kind == "create_and_delete":
            if session_id in listed:
                yield f"revived: {session_id} was deleted"
        elif outcome == "acknowledged" and kind != "read":
            if not is_there:
                yield f"lost: {name} is not in {session_id}"
        elif is_there and (kind == "roll_back" or (outcome, kind) == ("refused", "update")):
            yield f"kept: {name} is in {session_id}, though its block was {outcome}"
        # Any other call failed or was cancelled, and may or may not have taken effect.
