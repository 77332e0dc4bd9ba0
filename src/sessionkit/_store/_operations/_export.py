"""Writing a store's sessions to an archive, least recently active first."""

import logging
import os
import sqlite3
import stat
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from ..._engine._drivers import Driver, iterate
from ..._engine._head import ENDED, damaged, head_of, owner_tag, record_key
from ..._engine._namespace import bounds_of
from ..._engine._pieces import NO_MANIFEST, manifest_of
from ..._engine._queries import Queries
from ..._engine._reads import Contents, Reads
from ..._engine._steps import Step, together
from ..._errors import SessionNotFound, StateError, shorten
from ..._files._manifest import Blob
from ..._files._stored import PIECE_SIZE
from ..._system._files import AnyPath
from ..._system._trees import leaves
from ..._values import moment
from .._shared import Shared
from . import _archive, _lines
from ._archive import ArchiveWriter
from ._copies import Source, copy_of, last_commit
from ._lines import File, Line
from ._long_work import Progress, scratch_database

log = logging.getLogger("sessionkit")

_BATCH = 16  # Sessions that are read, and so in memory, at a time.


async def export(
    shared: Shared, scope: str | None, given: AnyPath, progress: Progress, io: Driver
) -> int:
    engine, path = shared.engine, _archive.path_of(given)
    tag = scope and owner_tag(scope)
    queries = await engine.for_reading(io)
    _check_destination(path, engine.backend.location)
    about = {
        "exported_at": moment(engine.now()).isoformat(),
        "namespace": engine.namespace.name,
        "bounds": bounds_of(shared.config),
    }
    with scratch_database() as scratch, _archive.writing(path, about) as writer:
        total = await _note_order(queries, io, tag, scratch)
        rows = scratch.execute("SELECT key FROM sessions ORDER BY time, shard DESC, sequence")
        exporter = _Exporter(shared, io, writer)
        done = 0
        while keys := [key for (key,) in rows.fetchmany(_BATCH)]:
            for key, found in zip(keys, await engine.read(io, _read_all, keys), strict=True):
                await exporter.add(key, found)
            done += len(keys)
            progress(done, total)
            await io.pause()
    if exporter.left_out:
        log.warning("The export leaves out %d links or devices in workspaces.", exporter.left_out)
    return writer.sessions


def _check_destination(path: Path, database: str) -> None:
    if not path.parent.is_dir():
        raise FileNotFoundError(f"There is no directory {path.parent} to export into.")
    if path.exists() and (not path.is_file() or os.path.realpath(database) == str(path)):
        raise ValueError(f"An export must not replace {path}. Name a file such as sessions.zip.")


async def _note_order(
    queries: Queries, io: Driver, tag: str | None, scratch: sqlite3.Connection
) -> int:
    """Find each session once, by its key: a write would move it in any other order."""
    scratch.execute("CREATE TABLE sessions (time, shard, sequence, key)")
    shards = queries.shards(tag)
    by_clock = len(shards) > 1  # As in listings, since shards share no sequence.
    for number, shard in enumerate(shards):
        async for page in queries.records(io, tag, [shard]):
            rows = [
                (head_of(each).last_active if by_clock else 0, number, each.sequence, each.key)
                for each in page
                if ENDED not in each.groups
            ]
            scratch.executemany("INSERT INTO sessions VALUES (?, ?, ?, ?)", rows)
    return scratch.total_changes


def _read_all(reads: Reads, keys: Sequence[str]) -> Step[list[Contents | StateError | None]]:
    def read(key: str) -> Step[Contents | StateError | None]:
        try:
            return (yield from reads.whole(key))
        except StateError as error:
            return error

    return together(map(read, keys))


class _Exporter:
    def __init__(self, shared: Shared, io: Driver, writer: ArchiveWriter) -> None:
        self._shared = shared
        self._io = io
        self._writer = writer
        self.left_out = 0

    async def add(self, key: str, found: Contents | StateError | None) -> None:
        try:
            if isinstance(found, StateError):
                raise found
            if found is None:
                return
            if record_key(found.head.key) != key:  # No encryption vouches for the head's owner.
                raise damaged("record")
            await self._add(found)
        except StateError as error:  # An archive that lacks a session must not pass for a backup.
            session = shorten(key.partition("/")[2])
            raise StateError(f"Nothing was exported, because of {session}. {error}") from error

    async def _add(self, found: Contents) -> None:
        if manifest_of(found.head) == NO_MANIFEST:  # Then nothing needs to be held, or written.
            self._add_line(found, Line(copy_of(found)))
            return
        try:
            async with last_commit(self._shared, self._io, found.head.key) as source:
                blobs = self._add_blobs(source, source.manifest.blobs)
                documents = self._add_blobs(source, source.manifest.documents)
        except SessionNotFound:
            self._writer.abandon_line()
        else:
            self._add_line(source.contents, Line(copy_of(source.contents), blobs, documents))

    def _add_blobs(self, source: Source, blobs: dict[str, Blob]) -> list[File]:
        return [
            File(name, self._writer.add_file(name, iterate(source.files.chunks(self._io, blob))))
            for name, blob in blobs.items()
        ]

    def _add_line(self, found: Contents, line: Line) -> None:
        origin = self._shared.engine.namespace.origin
        if workspace := self._shared.workspaces.find(origin, found.head.uid.decode()):
            for path in leaves(workspace):
                with suppress(FileNotFoundError):  # A tool has removed it meanwhile.
                    self._add_from_workspace(path, path.relative_to(workspace).as_posix(), line)
        self._writer.add_line(_lines.encode(line))

    def _add_from_workspace(self, path: Path, name: str, line: Line) -> None:
        mode = path.lstat().st_mode
        if stat.S_ISDIR(mode):
            line.directories.append(name)
        elif stat.S_ISREG(mode):
            with path.open("rb") as file:
                location = self._writer.add_file(name, iter(partial(file.read, PIECE_SIZE), b""))
            line.workspace.append(File(name, location, bool(mode & stat.S_IXUSR)))
        else:
            self.left_out += 1
