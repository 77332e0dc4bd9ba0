"""What blobs and documents leave in a database and on this machine."""

import random

from sessionkit._engine._head import head_of
from sessionkit._engine._pieces import NO_FILES, piece_name
from sessionkit._files._stored import PIECE_SIZE
from sessionkit._store._store import shared_by


def content(size, seed=0):
    """Bytes that differ from piece to piece, and from seed to seed."""
    return random.Random(seed).randbytes(size)


LARGE = 2 * PIECE_SIZE + 7  # Three pieces.


def stored_pieces(place):
    """How many pieces there are, manifests included."""
    total = 0
    for shard in place.shards():
        for record in place.records(shard):
            numbers = range((head_of(record).files or NO_FILES).next_number + 1)
            total += len(place.raw.get(shard, record.key, list(map(piece_name, numbers)))[1])
    return total


def local_files(store):
    """The local copies of all processes, and any directory that lacks its file."""
    root = shared_by(getattr(store, "_store", store)).workspaces.copies
    directories = [path for path in root.glob("*") if path.is_dir()]
    return [path for directory in directories for path in list(directory.iterdir()) or [directory]]
