"""What the workers store, and how to tell whether it is whole.

Every write has a name of its own. A block adds that name to a list in the state, in a document and
in a blob, and records it as a turn. So all four must always hold the same names.
"""

import json

from sessionkit import SessionConfig, SessionStore

CONFIG = SessionConfig(max_sessions=0, max_turns_per_session=0, lock_timeout=5)


def open_store(backend):
    """Return a store and its document."""
    store = SessionStore(CONFIG, backend=backend)
    document = store.document(
        "names",
        load=lambda path: json.loads(path.read_text()),
        save=lambda names, path: path.write_text(json.dumps(names)),
        max_live=2,
    )
    return store, document


def blob_of(names):
    """Now and then it is large enough for several pieces, all of which depend on the names."""
    line = json.dumps(names).encode() + b"\n"
    return line * (700_000 // len(line) if len(names) % 25 == 0 else 1)


def disagreement(names, in_document, in_blob):
    """Say how a session's state, document and blob differ, if they do."""
    if (in_document or []) != names:
        return f"the state ends with {names[-3:]}, the document with {(in_document or [])[-3:]}"
    if in_blob != (blob_of(names) if names else None):
        return f"the state ends with {names[-3:]}, the blob with {(in_blob or b'')[-40:]}"
    return None


def check_session(session, document):
    in_blob = session.blobs.read("names") if session.blobs.sizes() else None
    return disagreement(session.state.get("names", []), document.get(session), in_blob)


async def check_session_async(session, document):
    blobs = session.aio.blobs
    in_blob = await blobs.read("names") if await blobs.sizes() else None
    return disagreement(session.state.get("names", []), await document.aio.get(session), in_blob)


def add_name(session, document, name):
    names = session.state.setdefault("names", [])
    if names:
        document.edit(session).append(name)
    else:
        document.set(session, [name])
    names.append(name)
    session.blobs.put("names", blob_of(names))
    session.record(name, "block")


async def add_name_async(session, document, name):
    names = session.state.setdefault("names", [])
    if names:
        (await document.aio.edit(session)).append(name)
    else:
        await document.aio.set(session, [name])
    names.append(name)
    await session.aio.blobs.put("names", blob_of(names))
    session.record(name, "block")
