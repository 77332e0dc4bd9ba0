"""Writing a store's sessions to an archive, least recently active first."""

import logging
import os
import stat
from contextlib import suppress
from functools import partial
from pathlib import Path

from ..._engine._bounds import bounds_of
from ..._engine._drivers import Driver, iterate
from ..._engine._head import owner_tag
from ..._errors import SessionNotFound, StateError, shorten
from ..._files._stored import PIECE_SIZE
from ..._system._files import AnyPath
from ..._system._trees import leaves
from ..._values import moment
from .._shared import Shared
from . import _archive, _lines
from ._archive import ArchiveWriter
from ._lines import Line
from ._long_work import Progress, list_stored, scratch_database
from ._whole import Copy, read_copy, source_of

log = logging.getLogger("sessionkit")


async def export(
    shared: Shared, scope: str | None, given: AnyPath, progress: Progress, io: Driver
) -> int:
    engine, path = shared.engine, _archive.path_of(given)
    await engine.reading(io)
    _check_destination(path, engine.backend.location)
    namespace = engine.namespace
    about = {
        "exported_at": moment(engine.now()).isoformat(),
        "namespace": namespace.name,
        "bounds": bounds_of(shared.config),
        "has_quotas": bool(namespace.meta and namespace.meta["has_quotas"]),
    }
    # As in listings: shards share no sequence, so their clocks must do.
    order = "sequence" if namespace.only_shard else "last_active, shard DESC, sequence"
    left_out = 0
    with scratch_database() as scratch, _archive.writing(path, about) as writer:
        total = await list_stored(engine, io, scope and owner_tag(scope), scratch)
        for done, (key,) in enumerate(scratch.execute(f"SELECT key FROM stored ORDER BY {order}")):
            try:
                left_out += await _add_session(shared, io, writer, key)
            except StateError as error:  # An archive that lacks a session is no backup.
                session = shorten(key.partition("/")[2])
                raise StateError(f"Nothing was exported, because of {session}. {error}") from error
            progress(done + 1, total)
            await io.pause()
    if left_out:
        log.warning("The export leaves out %d links or devices in workspaces.", left_out)
    return writer.sessions


def _check_destination(path: Path, database: str) -> None:
    if not path.parent.is_dir():
        raise FileNotFoundError(f"There is no directory {path.parent} to export into.")
    if path.exists() and (not path.is_file() or os.path.realpath(database) == str(path)):
        raise ValueError(f"An export must not replace {path}. Name a file such as sessions.zip.")


async def _add_session(shared: Shared, io: Driver, writer: ArchiveWriter, key: str) -> int:
    """Add whichever session is under the key. Return how many of its files were left out."""
    engine, workspaces = shared.engine, shared.workspaces
    while copy := await read_copy(engine, io, key):
        with suppress(SessionNotFound):
            copy, line = await _with_blobs(shared, io, writer, copy)
            workspace = workspaces.find(engine.namespace.origin, copy.head.uid)
            left_out = _add_workspace(writer, workspace, line) if workspace else 0
            # The workspace is whole only if its session has outlasted the reading.
            if not workspaces.may_exist() or (
                (await engine.records.load(io, key)).head.uid == copy.head.uid
            ):
                writer.add_line(_lines.encode(line))
                return left_out
        writer.abandon_line()  # The session has ended, and another may have taken its place.
        await io.pause()
    return 0


async def _with_blobs(
    shared: Shared, io: Driver, writer: ArchiveWriter, copy: Copy
) -> tuple[Copy, Line]:
    if not copy.head.manifest:  # Then nothing needs to be held.
        return copy, _lines.line_of(copy)
    async with source_of(shared, io, copy.head.key) as source:
        line, manifest = _lines.line_of(source.copy), source.manifest
        for files, blobs in ((line.blobs, manifest.blobs), (line.documents, manifest.documents)):
            for name, blob in blobs.items():
                files.append(writer.add_file(name, iterate(source.files.chunks(io, blob))))
        return source.copy, line


def _add_workspace(writer: ArchiveWriter, workspace: Path, line: Line) -> int:
    left_out = 0
    for path in leaves(workspace):
        if _archive.is_unfinished(path):  # Copied into itself, it would grow without end.
            continue
        name = path.relative_to(workspace).as_posix()
        with suppress(FileNotFoundError):  # A tool has removed it meanwhile.
            mode = path.lstat().st_mode
            if stat.S_ISDIR(mode):
                line.directories.append(name)
            elif stat.S_ISREG(mode):
                with path.open("rb") as content:
                    file = writer.add_file(name, iter(partial(content.read, PIECE_SIZE), b""))
                file.executable = bool(mode & stat.S_IXUSR)
                line.workspace.append(file)
            else:
                left_out += 1
    return left_out
