"""A block's blobs and documents: those of the commit that it opened on, and what it makes of them.

Content is stored as soon as it is put, but counts only once a committed manifest names it.
"""

import math
import os
from collections.abc import AsyncIterator
from functools import partial
from io import BytesIO, FileIO
from pathlib import Path
from typing import Protocol
from unicodedata import normalize

from .._engine import _rules
from .._engine._drivers import BLOCKING, Driver
from .._engine._head import Head
from .._engine._holds import Hold
from .._engine._pieces import FilesChange
from .._errors import LimitExceeded
from .._live._cache import OpenBlock
from .._live._table import Entry
from ._local import writing_in
from ._manifest import Blob, Manifest
from ._sources import Bytes, Content, position_and_rest, read_piece
from ._store_files import StoreFiles
from ._stored import StoredFiles, add_blob


class FilesBlock(OpenBlock, Protocol):
    """A block, as far as its files need to know it."""

    head: Head
    hold: Hold
    is_readonly: bool

    @property
    def is_cleared(self) -> bool: ...

    def check(self) -> None: ...

    def check_writable(self) -> None: ...

    def files(self) -> "BlockFiles": ...


class Unsaved(Protocol):
    """A document that a writing block has."""

    async def store(self, io: Driver) -> Blob: ...


class BlockFiles:
    """Several threads or tasks of the block may use it at once. They take the cache's lock."""

    def __init__(self, shared: StoreFiles, block: FilesBlock) -> None:
        self.shared = shared
        self.block = block
        self.lock = shared.cache.lock
        self.usage = block.live_usage()
        self.unsaved: dict[str, Unsaved] = {}
        # A writer's manifests, once it has needed them, and the size of the new one's content.
        self._old: Manifest | None = None
        self._new = Manifest()
        self._size = 0
        self._added: list[int] = []  # The numbers of the pieces that it has stored.
        # A manifest's blobs, and their names by the spelling with composed accents.
        self._spellings: tuple[object, dict[str, str]] = None, {}

    async def manifest(self, io: Driver) -> Manifest:
        """What the block sees. A writer changes it with `assign`."""
        if self._old is None:
            committed = await self.shared.manifest(io, self.block.hold, self.block.head)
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
        return StoredFiles(self.shared.engine, self.block.hold).chunks(io, blob)

    async def new_file(self, io: Driver, entry: Entry, name: str) -> Path:
        """A private path with no file yet. What is put there goes when the entry is closed."""
        new_file, origin = self.shared.local.new_file, self.shared.engine.namespace.origin
        path, entry.closer = await io.call(new_file, origin, entry.record_key, name)
        return path

    async def download(self, io: Driver, entry: Entry, name: str) -> Path:
        """Write the blob that is the entry's source to a new file."""
        path = await self.new_file(io, entry, name)
        with writing_in(path.parent):
            await io.call(path.touch, 0o600)
            async for chunk in self.chunks(io, entry.source):
                await io.call(_append, path, chunk)
        return path

    def check_size(
        self, title: str, size: int, replacing: Blob | None = None, seen: Manifest | None = None
    ) -> float:
        """Raise unless content of this size fits in, and return the most that does.

        A writer must have asked for the manifest. A reader passes it as `seen`.
        """
        old = seen or self._old
        assert old is not None
        limit = self.shared.engine.namespace.bounds.config.max_blob_bytes or math.inf
        others = (seen.size if seen else self._size) - _size_of(replacing)
        # A session that is above a lowered limit may do anything but grow.
        if size > (room := max(limit, old.size) - others):
            raise LimitExceeded(
                f"{title} is too large: this session's blobs and documents may take {limit:,} "
                f"bytes together (max_blob_bytes), and the others take {others:,}. "
                "It was not stored."
            )
        return room

    async def upload(
        self, io: Driver, title: str, content: Content, replacing: Blob | None = None
    ) -> Blob:
        """Store content, and stop as soon as it cannot fit."""
        if isinstance(content, os.PathLike):
            with await io.call(FileIO, content) as opened:
                return await self.upload(io, title, opened, replacing)
        file = BytesIO(bytes(content)) if isinstance(content, Bytes) else content
        reader = BLOCKING if isinstance(file, BytesIO) else io

        async def within_limit() -> AsyncIterator[bytes]:
            total = 0
            while chunk := await reader.call(read_piece, file):
                total += len(chunk)
                self.check_size(title, total, replacing)
                yield chunk

        position, rest = await reader.call(position_and_rest, file)
        self.check_size(title, rest, replacing)
        blob = await add_blob(io, within_limit(), partial(self._add_piece, io))
        if position and not blob.size:
            raise ValueError(
                f"{title} was not stored: the file is at its end, as after writing or reading it. "
                "Rewind it with seek(0) first."
            )
        self._added += blob.pieces()
        return blob

    async def _add_piece(self, io: Driver, piece: bytes) -> int:
        engine, hold = self.shared.engine, self.block.hold
        draft = await engine.update(io, hold.record_key, _rules.add_piece, hold, piece, hold=hold)
        assert draft.head.files is not None
        return draft.head.files.next_number - 1

    async def prepare_commit(self, io: Driver) -> FilesChange | None:
        """For a writer that has ended: save its documents, and return what its commit changes."""
        new = await self.manifest(io)
        assert self._old is not None
        with self.lock:  # Whoever gets it next finds that the block has ended.
            unsaved, self.unsaved = self.unsaved, {}
        for name in unsaved:  # All leave first, so that one may grow by what another shrinks.
            self.assign(new.documents, name, None)
        for name, document in unsaved.items():
            blob = await document.store(io)
            self.check_size(f"The document {name!r}", blob.size)  # Others may have grown.
            self.assign(new.documents, name, blob)
        if new == self._old:
            return None
        self.retire_outdated(new)
        replaced = [
            (range(*run), blob.size if run is blob.runs[0] else 0)
            for blob in set(self._old.contents()) - set(new.contents())
            for run in blob.runs
        ]
        change = FilesChange(new.encode(), new.size, new.pieces(), self._added.copy(), replaced)
        self.shared.remember(self.usage.uid, change.stamp, new.copy())
        return change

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


def _append(path: Path, chunk: memoryview) -> None:
    with path.open("ab") as file:
        file.write(chunk)
