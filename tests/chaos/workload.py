"""What the workers store, and how to tell whether it is whole.

Every write has a name of its own. A block adds that name to a list in the state, in a document and
in blobs, so these must always hold the same names. It also records a turn, as does a block that
goes back to a revision. Turns are never taken back, so they tell what each revision must hold.
"""

import json

from sessionkit import SessionConfig, SessionStore

CONFIG = SessionConfig(
    max_sessions=0,
    max_sessions_per_owner=0,
    max_turns_per_session=0,
    lock_timeout=5,
    undo_depth=3,
)
KEYS = [bytes(range(32)).hex(), bytes(range(32, 64)).hex()]


def open_store(backend, keys=KEYS):
    """Return a store and its document."""
    store = SessionStore(CONFIG, backend=backend, encryption_keys=keys)
    document = store.document(
        "names",
        load=lambda path: json.loads(path.read_text()),
        save=lambda names, path: path.write_text(json.dumps(names)),
        max_live=2,
    )
    return store, document


def blobs_of(names):
    """One changes with each name, and may have several pieces. Revisions share the other."""
    if not names:
        return {}
    line = json.dumps(names).encode() + b"\n"
    return {
        "names": line * (700_000 // len(line) if len(names) % 10 == 0 else 1),
        "every third": json.dumps(names[::3]).encode(),
    }


def disagreement(names, in_document, blobs):
    """Say how a session's state, document and blobs differ, if they do."""
    if (in_document or []) != names:
        return f"the state ends with {names[-3:]}, the document with {(in_document or [])[-3:]}"
    if blobs != blobs_of(names):
        ends = {name: content[-40:] for name, content in blobs.items()}
        return f"the state ends with {names[-3:]}, the blobs with {ends}"
    return None


def check_session(session, document):
    blobs = {name: session.blobs.read(name) for name in session.blobs.sizes()}
    return disagreement(session.state.get("names", []), document.get(session), blobs)


async def check_session_async(session, document):
    blobs = {name: await session.aio.blobs.read(name) for name in await session.aio.blobs.sizes()}
    return disagreement(session.state.get("names", []), await document.aio.get(session), blobs)


def _add_to_state(session, name):
    """Return the blobs that must change with it."""
    names = session.state.setdefault("names", [])
    before = blobs_of(names)
    names.append(name)
    session.record(name, "block")
    return blobs_of(names).items() - before.items()


def add_name(session, document, name):
    if session.state.get("names"):
        document.edit(session).append(name)
    else:
        document.set(session, [name])
    for blob in _add_to_state(session, name):
        session.blobs.put(*blob)


async def add_name_async(session, document, name):
    if session.state.get("names"):
        (await document.aio.edit(session)).append(name)
    else:
        await document.aio.set(session, [name])
    for blob in _add_to_state(session, name):
        await session.aio.blobs.put(*blob)


def note_rewind(session, name):
    session.record(name, f"to {session.revision}")


def revisions_by(turns):
    """The names in each revision that these turns have made, and the current one's number."""
    revisions, current = [[]], 0
    for turn in turns:
        if turn.answer == "block":
            revisions.append([*revisions[current], turn.question])
            current = len(revisions) - 1
        elif turn.answer.startswith("to "):
            current = int(turn.answer.removeprefix("to "))
    return revisions, current
