"""A block's blobs and documents: those of the commit that it opened on, and what it makes of them.

Content is stored as soon as it is put, but counts only once a committed manifest names it.
"""

import math
import os
from collections.abc import AsyncIterator
from contextlib import suppress
from io import BytesIO, FileIO
from pathlib import Path
from typing import Any, Protocol
from unicodedata import normalize

from .._engine._drivers import BLOCKING, Driver
from .._errors import LimitExceeded
from .._live._cache import OpenBlock
from .._live._table import Entry
from ._local import writing_in
from ._manifest import Blob, Manifest
from ._store_files import BlockStorage, Change, HeldBlock, StoreFiles
from ._stored import Readable, chunks_of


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
    """A document that a writing block has."""

    async def store(self, io: Driver, files: "BlockFiles", stored: Blob | None) -> Blob:
        """Return its content, which is `stored` if that has not changed."""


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
        # A manifest's blobs, and their names by the spelling with composed accents.
        self._spellings: tuple[object, dict[str, str]] = None, {}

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

    def stored_name(self, manifest: Manifest, name: str) -> str:
        """A blob's name as the session spells it. A Mac decomposes the accents in file names."""
        blobs = manifest.blobs
        if name in blobs or name.isascii():
            return name
        with self.lock:
            if self._spellings[0] is not blobs:
                self._spellings = blobs, {normalize("NFC", each): each for each in blobs}
            spellings, composed = self._spellings[1], normalize("NFC", name)
            if spellings.get(composed) not in blobs:
                spellings[composed] = name  # It may be about to be put.
            return spellings[composed]

    def assign(self, names: dict[str, Blob], name: str, blob: Blob | None) -> Blob | None:
        """Set or remove one of the manifest's blobs or documents, and return what it was."""
        with self.lock:
            earlier = names.get(name) if blob else names.pop(name, None)
            if blob:
                names[name] = blob
            self._size += _size_of(blob) - _size_of(earlier)
        return earlier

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
        others = self._size - _size_of(replacing)
        # A session that is above a lowered limit may do anything but grow.
        if others + size > limit and others + size > self._old.size:
            raise LimitExceeded(
                f"{title} is too large: this session's blobs and documents may take {limit:,} "
                f"bytes together (max_blob_bytes), and the others take {others:,}. "
                "It was not stored."
            )

    async def upload(
        self, io: Driver, title: str, file: Readable | os.PathLike[str], replacing: Blob | None
    ) -> Blob:
        """Store the rest of a file, and stop as soon as it cannot fit."""
        if isinstance(file, os.PathLike):
            with await io.call(FileIO, file) as opened:
                return await self.upload(io, title, opened, replacing)
        reader = BLOCKING if isinstance(file, BytesIO) else io

        async def within_limit() -> AsyncIterator[bytes]:
            total = 0
            async for chunk in chunks_of(reader, file):
                total += len(chunk)
                self.check_size(title, total, replacing)
                yield chunk

        position, rest = await reader.call(_position_and_rest, file)
        self.check_size(title, rest, replacing)
        blob = await self._storage.content.add(io, within_limit())
        if position and not blob.size:
            raise ValueError(
                f"{title} was not stored: the file is at its end, as after writing or reading it. "
                "Rewind it with seek(0) first."
            )
        return blob

    async def prepare_commit(self, io: Driver) -> Change | None:
        """For a writer that has ended: save its documents, and return what its commit changes."""
        new = await self.manifest(io)
        assert self._old is not None
        with self.lock:  # Whoever gets it next finds that the block has ended.
            unsaved, self.unsaved = self.unsaved, {}
        # All leave first, so that one may grow by what another shrinks.
        stored = {name: self.assign(new.documents, name, None) for name in unsaved}
        for name, document in unsaved.items():
            self.assign(new.documents, name, await document.store(io, self, stored[name]))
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


def _size_of(blob: Blob | None) -> int:
    return blob.size if blob else 0


def _position_and_rest(file: Any) -> tuple[int, int]:
    """How much of a file lies before its position and after it, or 0 where that is not known."""
    start = end = 0
    with suppress(AttributeError, OSError):  # A pipe, or an object that can only read.
        start = end = file.tell()
        # Other files may claim to be seekable and then read to their end for good, as gzip's do.
        if isinstance(getattr(file, "raw", file), FileIO | BytesIO):
            end = file.seek(0, os.SEEK_END)
            file.seek(start)
    return start, end - start


def _append(path: Path, chunk: memoryview) -> None:
    with path.open("ab") as file:
        file.write(chunk)
