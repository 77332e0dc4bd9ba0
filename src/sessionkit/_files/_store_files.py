"""What all blocks of one store share for their blobs and documents."""

from pathlib import Path
from typing import Protocol
from weakref import WeakValueDictionary

from .._engine._drivers import Driver
from .._engine._engine import Engine
from .._engine._head import Head
from .._engine._holds import Hold
from .._engine._pieces import FilesChange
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
        self._manifests: dict[str, tuple[int, Manifest]] = {}  # By uid, with the stamp.
        self._cached_names = 0

    async def manifest(self, io: Driver, stored: StoredFiles, head: Head) -> Manifest:
        """The manifest of the commit that `head` shows. Nobody may change it."""
        if head.files is None:
            return Manifest()
        cached = self._manifests.get(head.uid)
        if cached is not None and cached[0] == head.files.stamp:
            return cached[1]
        manifest = await stored.manifest(io, head.manifest)
        self.remember(head.uid, head.files.stamp, manifest)
        return manifest

    def remember(self, uid: str, stamp: int, manifest: Manifest) -> None:
        if self._cached_names > _MOST_CACHED_NAMES:
            self.forget_manifests()
        if earlier := self._manifests.get(uid):
            self._cached_names -= _weight(earlier[1])
        self._cached_names += _weight(manifest)
        self._manifests[uid] = stamp, manifest


class HeldBlock(Protocol):
    """A block, as far as the engine knows it."""

    head: Head
    hold: Hold


Change = FilesChange


class BlockStorage:
    """All that one block's files need of the engine."""

    def __init__(self, shared: StoreFiles, block: HeldBlock) -> None:
        self._shared = shared
        self._block = block
        self._hold = block.hold
        self.content = StoredFiles(shared.engine, block.hold)

    @property
    def origin(self) -> str:
        return self._shared.engine.namespace.origin

    @property
    def max_bytes(self) -> int:
        return self._shared.engine.namespace.bounds.config.max_blob_bytes

    async def manifest(self, io: Driver) -> Manifest:
        """That of the commit which the block sees. Nobody may change it."""
        if self._hold is not self._block.hold:  # A blank session has been stored since.
            self.content = StoredFiles(self._shared.engine, self._block.hold)
            self._hold = self._block.hold
        return await self._shared.manifest(io, self.content, self._block.head)

    def change(self, old: Manifest, new: Manifest) -> Change:
        change = self.content.change(old, new)
        self._shared.remember(self._block.head.uid, change.stamp, new.copy())
        return change


def _weight(manifest: Manifest) -> int:
    return 10 + len(manifest.blobs) + len(manifest.documents)  # An empty one takes room too.
