"""Moves content to and from the backend, a piece at a time."""

import os
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Protocol

from .._engine import _rules
from .._engine._drivers import Driver
from .._engine._engine import Engine
from .._engine._head import NO_MANIFEST, damaged
from .._engine._holds import Hold
from .._engine._pieces import FilesChange, piece_name, runs_of
from ._manifest import Blob, Manifest

# Small enough that no database is kept busy by one, and large enough that round trips count little.
PIECE_SIZE = 512 * 1024


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


async def chunks_of(io: Driver, file: Readable) -> AsyncIterator[bytes]:
    """The rest of a binary file, in chunks that each fill a piece."""
    while chunk := await io.call(_read_piece, file):
        yield chunk
        if len(chunk) < PIECE_SIZE:
            return


def _read_piece(file: Readable) -> bytes:
    chunk = bytearray()
    while len(chunk) < PIECE_SIZE:  # A pipe or a socket gives only what it has at the moment.
        more = file.read(PIECE_SIZE - len(chunk))
        if not isinstance(more, bytes | bytearray | memoryview):
            raise TypeError(
                f"content gave {type(more).__name__} instead of bytes. "
                "Pass a blocking binary file, such as open(name, 'rb')."
            )
        if not more:
            break
        chunk += more
    return bytes(chunk)


async def add_blob(
    io: Driver,
    chunks: AsyncIterable[bytes | memoryview],
    add_piece: Callable[[bytes], Awaitable[int]],
) -> Blob:
    """Make a piece of each chunk. `add_piece` stores one, and returns its number."""
    version = os.urandom(8).hex()
    numbers = []
    size = 0
    async for chunk in chunks:
        await io.pause()
        numbers.append(await add_piece(version.encode() + chunk))
        size += len(chunk)
    return Blob(version, size, tuple(runs_of(numbers)))


class StoredFiles:
    """The blobs and documents of a session that somebody holds. Only a writer can add any."""

    def __init__(self, engine: Engine, hold: Hold) -> None:
        self._engine = engine
        self._hold = hold
        self._added: list[int] = []

    async def manifest(self, io: Driver, number: int) -> Manifest:
        """That of the commit which the hold has or, for a writer, of a kept revision."""
        if number == NO_MANIFEST:
            return Manifest()
        return Manifest.decode(await self._piece(io, number))

    async def _piece(self, io: Driver, number: int, prefix: bytes = b"") -> bytes:
        reads = await self._engine.reading(io)
        return await reads.kept_part(io, self._hold, piece_name(number), "blob", prefix)

    async def chunks(self, io: Driver, blob: Blob) -> AsyncIterator[memoryview]:
        """The content. Raises if the session has ended or the hold was lost."""
        prefix = blob.version.encode()
        size = 0
        for number in blob.pieces():
            await io.pause()
            piece = await self._piece(io, number, prefix)
            size += len(piece) - len(prefix)
            yield memoryview(piece)[len(prefix) :]
        if size != blob.size:
            raise damaged("blob")

    async def add(self, io: Driver, chunks: AsyncIterable[bytes | memoryview]) -> Blob:
        """Store each chunk as a piece. They are kept if the commit's manifest has the result."""
        blob = await add_blob(io, chunks, partial(self._add_piece, io))
        self._added += blob.pieces()
        return blob

    async def _add_piece(self, io: Driver, piece: bytes) -> int:
        hold = self._hold
        draft = await self._engine.update(
            io, hold.record_key, _rules.add_piece, hold, piece, hold=hold
        )
        assert draft.head.files is not None
        return draft.head.files.next_number - 1

    def change(self, old: Manifest, new: Manifest) -> FilesChange:
        """For `Commit.files`. `old` is the manifest of the commit that the writer opened on."""
        replaced = [
            (run, blob.size if run is blob.runs[0] else 0)
            for blob in set(old.contents()) - set(new.contents())
            for run in blob.runs
        ]
        return FilesChange(new.encode(), new.size, new.pieces(), self._added.copy(), replaced)
