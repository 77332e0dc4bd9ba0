"""What all blocks of one store share for their blobs and documents."""

from pathlib import Path
from weakref import WeakValueDictionary

from .._engine._drivers import Driver
from .._engine._engine import Engine
from .._engine._head import Head
from .._engine._holds import Hold
from .._live._cache import LiveCache
from .._live._table import Entry, Table
from ._local import LocalFiles
from ._manifest import Manifest
from ._stored import StoredFiles

# Bounds on the local copies that nothing uses.
MOST_COPIES = 256
MOST_COPIED_BYTES = 512 * 2**20
COPY_IDLE = 600  # Seconds.

_MOST_CACHED_NAMES = 20_000  # In all cached manifests together.


class CopyTable(Table):
    """Local copies by their blob's name. Those in use are kept even beyond the bounds."""

    holds_copies = True
    is_versioned = True

    def is_over_bounds(self) -> bool:
        sizes = (entry.source.size for entry in self.entries)
        return super().is_over_bounds() or sum(sizes) > MOST_COPIED_BYTES


class StoreFiles:
    def __init__(self, engine: Engine, cache: LiveCache, directory: Path) -> None:
        self.engine = engine
        self.cache = cache
        self.local = LocalFiles(directory)
        self.copies = CopyTable("a local copy", MOST_COPIES, COPY_IDLE)
        cache.tables.append(self.copies)
        # By the `id` of the value, to notice when one object is given to two documents.
        self.document_entries: WeakValueDictionary[int, Entry] = WeakValueDictionary()
        self.forget_manifests()

    def forget_manifests(self) -> None:
        self._manifests: dict[tuple[str, int], Manifest] = {}  # By uid and stamp.
        self._cached_names = 0

    async def manifest(self, io: Driver, hold: Hold, head: Head) -> Manifest:
        """The manifest of the commit that `head` shows. Nobody may change it."""
        if head.files is None:
            return Manifest()
        manifest = self._manifests.get((head.uid, head.files.stamp))
        if manifest is None:
            manifest = await StoredFiles(self.engine, hold).manifest(io, head.manifest)
            self.remember(head.uid, head.files.stamp, manifest)
        return manifest

    def remember(self, uid: str, stamp: int, manifest: Manifest) -> None:
        if self._cached_names > _MOST_CACHED_NAMES:
            self.forget_manifests()
        self._cached_names += 10 + len(manifest.contents())  # An empty one takes room too.
        self._manifests[uid, stamp] = manifest
