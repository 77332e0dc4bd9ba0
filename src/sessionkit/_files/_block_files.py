"""A block's blobs and documents: those of the commit that it opened on, and what it makes of them.

Content is stored as soon as it is put, but counts only once a committed manifest names it.
"""

import math
import os
from collections.abc import AsyncIterable, AsyncIterator
from io import FileIO
from pathlib import Path
from typing import Protocol

from .._engine._drivers import Driver
from .._errors import LimitExceeded
from .._live._cache import OpenBlock
from .._live._table import Entry
from ._local import writing_in
from ._manifest import Blob, Manifest
from ._store_files import BlockStorage, Change, HeldBlock, StoreFiles
from ._stored import chunks_of

Chunks = AsyncIterable[bytes | memoryview]


class FilesBlock(OpenBlock, HeldBlock, Protocol):
    """A block, as far as its files need to know it."""

    @property
    def is_readonly(self) -> bool: ...

    @property
    def is_cleared(self) -> bool: ...

    def check(self) -> None: ...

    def check_writable(self) -> None: ...

    def files(self) -> "BlockFiles": ...


class Unsaved(Protocol):
    """A document that a writing block has. The commit saves all, and then stores all."""

    async def save(self, io: Driver, files: "BlockFiles") -> None: ...

    async def store(self, io: Driver, files: "BlockFiles") -> None: ...


class BlockFiles:
    """Several threads or tasks of the block may use it at once. They take the cache's lock."""

    def __init__(self, shared: StoreFiles, block: FilesBlock) -> None:
        self.shared = shared
        self.block = block
        self.lock = shared.cache.lock
        self.usage = block.live_usage()
        self.unsaved: dict[str, Unsaved] = {}
        self._storage = BlockStorage(shared, block)
        # A writer's manifests, once it has needed them, and the size of the new one's content.
        self._old: Manifest | None = None
        self._new = Manifest()
        self._size = 0

    async def manifest(self, io: Driver) -> Manifest:
        """What the block sees. A writer changes it with `assign`."""
        if self._old is None:
            committed = await self._storage.manifest(io)
            if self.block.is_readonly:
                return committed
            with self.lock:
                if self._old is None:
                    documents = {} if self.block.is_cleared else committed.documents
                    self.replace_all(Manifest(committed.blobs, documents))
                    self._old = committed
        return self._new

    def assign(self, names: dict[str, Blob], name: str, blob: Blob | None) -> None:
        """Set or remove one of the manifest's blobs or documents."""
        with self.lock:
            if name in names:
                self._size -= names[name].size
            if blob is None:
                names.pop(name, None)
            else:
                names[name] = blob
                self._size += blob.size

    def replace_all(self, manifest: Manifest) -> None:
        """Give a writer these blobs and documents, and forget what it has done to documents."""
        with self.lock:
            self.unsaved.clear()
            self._new.blobs = manifest.blobs.copy()
            self._new.documents = manifest.documents.copy()
            self._size = manifest.size

    def clear_documents(self) -> None:
        with self.lock:
            self.replace_all(Manifest(self._new.blobs))

    def chunks(self, io: Driver, blob: Blob) -> AsyncIterator[memoryview]:
        return self._storage.content.chunks(io, blob)

    async def new_file(self, io: Driver, entry: Entry, name: str) -> Path:
        """A private path with no file yet. What is put there goes when the entry is closed."""
        new_file = self.shared.local.new_file
        path, entry.closer = await io.call(new_file, self._storage.origin, entry.record_key, name)
        return path

    async def download(self, io: Driver, blob: Blob, entry: Entry, name: str) -> Path:
        path = await self.new_file(io, entry, name)
        with writing_in(path.parent):
            await io.call(path.touch, 0o600)
            async for chunk in self.chunks(io, blob):
                await io.call(_append, path, chunk)
        return path

    def check_size(self, title: str, size: int, replacing: Blob | None) -> None:
        """Raise unless content of this size fits in. The manifest must have been asked for."""
        assert self._old is not None
        limit = self._storage.max_bytes or math.inf
        others = self._size - (replacing.size if replacing else 0)
        # A session that is above a lowered limit may do anything but grow.
        if others + size > limit and others + size > self._old.size:
            raise LimitExceeded(
                f"{title} is too large: this session's blobs and documents may take {limit:,} "
                f"bytes together (max_blob_bytes), and the others take {others:,}. "
                "It was not stored."
            )

    async def upload(
        self, io: Driver, title: str, chunks: Chunks, size: int, replacing: Blob | None
    ) -> Blob:
        """Store content of at least `size` bytes, and stop as soon as it cannot fit."""

        async def within_limit() -> AsyncIterator[bytes | memoryview]:
            total = 0
            async for chunk in chunks:
                total += len(chunk)
                self.check_size(title, total, replacing)
                yield chunk

        self.check_size(title, size, replacing)
        return await self._storage.content.add(io, within_limit())

    async def upload_path(
        self, io: Driver, title: str, path: os.PathLike[str], replacing: Blob | None
    ) -> Blob:
        with await io.call(FileIO, path) as file:
            size = os.fstat(file.fileno()).st_size
            return await self.upload(io, title, chunks_of(io, file), size, replacing)

    async def prepare_commit(self, io: Driver) -> Change | None:
        """For a writer that has ended: save its documents, and return what its commit changes."""
        new = await self.manifest(io)
        assert self._old is not None
        with self.lock:  # Whoever gets it next finds that the block has ended.
            unsaved, self.unsaved = self.unsaved, {}
        for document in unsaved.values():  # All first: one may grow by what another shrinks.
            await document.save(io, self)
        for document in unsaved.values():
            await document.store(io, self)
        if new == self._old:
            return None
        self.retire_outdated(new)
        return self._storage.change(self._old, new)

    def roll_back(self) -> None:
        self.unsaved = {}  # A large value should not wait for the collection of this block.
        if self._old is not None and self._new != self._old:
            self.retire_outdated(self._old)

    def retire_outdated(self, manifest: Manifest) -> None:
        """Let go of the session's copies and documents that this manifest does not have."""
        usage = self.usage
        with self.lock:
            contents = set(manifest.contents())
            for table in self.shared.cache.tables:
                for entry in table.of_session(usage.uid) if table.is_versioned else ():
                    if entry.source not in contents and not entry.is_newer_than(usage):
                        usage.displaced += table.retire([entry])


def _append(path: Path, chunk: memoryview) -> None:
    with path.open("ab") as file:
        file.write(chunk)
