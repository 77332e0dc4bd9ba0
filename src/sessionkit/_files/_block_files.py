"""A block's blobs and documents: those of the commit that it opened on, and what it makes of them.

Content is stored as soon as it is put, but counts only once a committed manifest names it.
"""

import math
import os
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import suppress
from io import BytesIO, FileIO
from pathlib import Path
from typing import Any, Protocol

from .._engine._drivers import Driver
from .._engine._head import Head
from .._engine._locks import Hold
from .._engine._pieces import FilesChange
from .._errors import LimitExceeded
from .._live._cache import OpenBlock
from .._live._table import Entry
from ._manifest import Blob, Manifest
from ._store_files import StoreFiles
from ._stored import Readable, StoredFiles, chunks_of

Chunks = AsyncIterable[bytes | memoryview]


class FilesBlock(OpenBlock, Protocol):
    """A block, as far as its files need to know it."""

    head: Head
    hold: Hold

    @property
    def is_readonly(self) -> bool: ...

    @property
    def is_cleared(self) -> bool: ...

    def check(self) -> None: ...

    def check_writable(self) -> None: ...

    def files(self) -> "BlockFiles": ...


class Unsaved(Protocol):
    """A document that a block has set or edited."""

    entry: Entry
    is_borrowed: bool

    async def store(self, io: Driver, files: "BlockFiles") -> None: ...


def _remaining_size(file: Any) -> int:
    """How much there is left to read, or 0 if that is not known."""
    # Other files may claim to be seekable and then read to their end for good, as gzip's do.
    if not isinstance(getattr(file, "raw", file), FileIO | BytesIO):
        return 0
    with suppress(OSError):  # A pipe.
        start: int = file.tell()
        end: int = file.seek(0, os.SEEK_END)
        file.seek(start)
        return end - start
    return 0


def _append(path: Path, chunk: memoryview) -> None:
    with path.open("ab") as file:
        file.write(chunk)


class BlockFiles:
    """Several threads or tasks of the block may use it at once. They take the cache's lock."""

    def __init__(self, shared: StoreFiles, block: FilesBlock) -> None:
        self.shared = shared
        self.block = block
        self.lock = shared.cache.lock
        self.usage = block.live_usage()
        self.unsaved: dict[str, Unsaved] = {}
        self._hold = block.hold
        self._stored = StoredFiles(shared.engine, block.hold)
        # A writer's manifests, once it has needed them.
        self._old = Manifest()
        self._new: Manifest | None = None

    async def manifest(self, io: Driver) -> Manifest:
        """What the block sees. A writer changes it in place, under the lock."""
        if self._new is not None:
            return self._new
        block = self.block
        if self._hold is not block.hold:  # A blank session has been stored since.
            self._stored = StoredFiles(self.shared.engine, block.hold)
            self._hold = block.hold
        committed = await self.shared.manifest(io, self._stored, block.head)
        if block.is_readonly:
            return committed
        with self.lock:
            if self._new is None:
                self._old = committed
                documents = {} if block.is_cleared else committed.documents.copy()
                self._new = Manifest(committed.blobs.copy(), documents)
            return self._new

    def clear_documents(self) -> None:
        with self.lock:
            self.unsaved.clear()
            if self._new is not None:
                self._new.documents.clear()

    def chunks(self, io: Driver, blob: Blob) -> AsyncIterator[memoryview]:
        return self._stored.chunks(io, blob)

    async def new_file(self, io: Driver, entry: Entry, name: str) -> Path:
        """A private path with no file yet. What is put there goes when the entry is closed."""
        origin = self.shared.engine.namespace.origin
        new_file = self.shared.local.new_file
        path, entry.closer = await io.call(new_file, origin, entry.record_key, name)
        return path

    async def download(self, io: Driver, blob: Blob, entry: Entry, name: str) -> Path:
        path = await self.new_file(io, entry, name)
        with self.shared.local.errors_explained():
            await io.call(path.touch, 0o600)
            async for chunk in self.chunks(io, blob):
                await io.call(_append, path, chunk)
        return path

    def check_size(self, title: str, size: int, replacing: Blob | None) -> None:
        """Raise unless content of this size fits in. The manifest must have been asked for."""
        assert self._new is not None
        limit = self.shared.engine.namespace.rules.config.max_blob_bytes or math.inf
        with self.lock:
            others = self._new.size - (replacing.size if replacing else 0)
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
        return await self._stored.add(io, within_limit())

    async def upload_file(
        self, io: Driver, title: str, file: Readable, replacing: Blob | None
    ) -> Blob:
        size = await io.call(_remaining_size, file)
        return await self.upload(io, title, chunks_of(io, file), size, replacing)

    async def upload_path(
        self, io: Driver, title: str, path: os.PathLike[str], replacing: Blob | None
    ) -> Blob:
        with await io.call(FileIO, path) as file:
            return await self.upload_file(io, title, file, replacing)

    async def prepare_commit(self, io: Driver) -> FilesChange | None:
        """For a writer that has ended: save its documents, and return what its commit changes."""
        new = await self.manifest(io)
        with self.lock:  # Whoever gets it next finds that the block has ended.
            unsaved = self.unsaved
            self.unsaved = {}
        for name in unsaved:  # All first, so that one may grow by what another shrinks.
            new.documents.pop(name, None)
        for document in unsaved.values():
            await document.store(io, self)
        if new == self._old:
            return None
        self.retire_outdated(new)
        change = self._stored.change(self._old, new)
        self.shared.remember(self.block.head.uid, change.stamp, new.copy())
        return change

    def roll_back(self) -> None:
        self.unsaved = {}  # A large value should not wait for the collection of this block.
        if self._new is not None and self._new != self._old:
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
