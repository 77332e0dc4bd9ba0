"""Sessions that hold something of every kind, and a way to compare all of it."""

import stat
from datetime import date
from decimal import Decimal
from pathlib import Path
from weakref import WeakKeyDictionary

LARGE = bytes(range(256)) * 4200  # Three pieces.
_notes = WeakKeyDictionary()


def notes_of(store):
    if store not in _notes:
        _notes[store] = store.document(
            "notes", load=Path.read_text, save=lambda text, path: path.write_text(text)
        )
    return _notes[store]


def fill(store, session_id, word, owner=None, *, large=False):
    """`word` is in all that the session holds."""
    with store.for_owner(owner).open(session_id) as session:
        session.state[f"{word}-field"] = [f"{word}-value", date(2026, 1, 2), Decimal("1.10")]
        session.record(f"{word}-question", f"{word}-answer\r\n\u2028")
        session.record_change(f"{word}-tool", f"{word}-summary")
        session.record_change("quiet")
        session.count(**{f"{word}-counter": 1.5})
        session.alert(f"{word}-alert")
        session.blobs.put(f"../{word}-name.txt", f"{word}-blob".encode() + LARGE * large)
        session.blobs.put("empty", b"")
        notes_of(store).set(session, f"{word}-document")


def add_workspace(store, session_id, word, owner=None):
    with store.for_owner(owner).open(session_id) as session:
        session.file("in/é ü.csv").write_text(f"{word}-file")
        session.file("run.sh").touch(0o700)
        session.file("empty").mkdir()


def files_of(store, session_id, owner=None):
    """The blobs, the document, the workspace and the lifetime. This marks the session active."""
    with store.for_owner(owner).open(session_id, create=False, readonly=True) as session:
        blobs = {name: session.blobs.read(name) for name in session.blobs.sizes()}
        workspace = {
            path.relative_to(session.workspace).as_posix(): (
                path.is_file() and (path.read_bytes(), bool(path.stat().st_mode & stat.S_IXUSR))
            )
            for path in session.workspace.rglob("*")
        }
        return blobs, notes_of(store).get(session), workspace, session.ttl, session.is_blank


def snapshots(store):
    listed = store.list_sessions(limit=10**6)
    return [store.for_owner(each.owner).snapshot(each.session_id) for each in listed]
