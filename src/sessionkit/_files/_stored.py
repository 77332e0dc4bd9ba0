"""Moves content to and from the backend, a piece at a time."""

import os
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable

from attrs import frozen

from .._engine._drivers import Driver
from .._engine._engine import Engine
from .._engine._head import NO_MANIFEST, damaged
from .._engine._holds import Hold
from .._engine._pieces import piece_name, runs_of
from ._manifest import Blob, Manifest

# Small enough that no database is kept busy by one, and large enough that round trips count little.
PIECE_SIZE = 512 * 1024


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
    return Blob(version, size, tuple((run.start, run.stop) for run in runs_of(numbers)))


@frozen
class StoredFiles:
    """Reads the blobs and documents of a session that somebody holds."""

    _engine: Engine
    _hold: Hold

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
