"""Compares the parts that a database holds with those that its sessions' revisions name."""

from sessionkit import StateError
from sessionkit._engine._head import head_of
from sessionkit._engine._pieces import NO_FILES, piece_name
from sessionkit._engine._revisions import state_name
from sessionkit._files._manifest import Manifest
from sessionkit._store._store import shared_by


def _engine_of(store):
    return shared_by(getattr(store, "_store", store)).engine


def stored_parts(store):
    """Yield each record's key and head, with its states and pieces as they are stored."""
    engine = _engine_of(store)
    for shard in engine.namespace.shards:
        for record in engine.backend.walk(shard, "", 10**6):
            if record.groups:
                head = head_of(record)
                names = ["state", *map(state_name, range(head.next_revision + 1))]
                names += map(piece_name, range((head.files or NO_FILES).next_number + 8))
                yield record.key, head, engine.backend.get(shard, record.key, names)[1]


def misfits(store):
    """Yield a sentence for each session with a part too many or too few, or with a wrong size.

    Sessions that somebody holds are left out: their blocks may need more.
    """
    unseal = _engine_of(store).cipher.unseal
    for key, head, stored in stored_parts(store):
        if head.claims:
            continue
        try:
            parts = {name: unseal(part, key, head.uid, name) for name, part in stored.items()}
        except StateError as error:
            yield f"unreadable: {key}: {error}"
            continue
        states = {state_name(each.number) for each in head.kept if each.state_size}
        states |= {"state"} if head.state_size else set()
        numbers = {head.manifest, *(each.manifest for each in head.kept)} - {0}
        manifests = [parts[name] for name in map(piece_name, numbers) if name in parts]
        blobs = {blob for each in manifests for blob in Manifest.decode(each).contents()}
        named = states | set(map(piece_name, numbers.union(*(blob.pieces() for blob in blobs))))
        if missing := named - set(parts):
            yield f"missing: {key} lacks {sorted(missing)}"
        elif stray := set(parts) - named:
            yield f"orphaned: {key} still has {sorted(stray)}"
        else:
            size = sum(len(parts[name]) for name in states) + sum(blob.size for blob in blobs)
            if head.size != size + head.turn_bytes:
                yield f"miscounted: {key} has {size + head.turn_bytes} bytes, not {head.size}"
