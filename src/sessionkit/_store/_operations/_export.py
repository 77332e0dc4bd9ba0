"""Writing a store's sessions to an archive, least recently active first."""

import logging
import os
import stat
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from ..._engine._bounds import bounds_of
from ..._engine._drivers import Driver, iterate
from ..._engine._head import owner_tag
from ..._errors import SessionNotFound, StateError, shorten
from ..._files._stored import PIECE_SIZE
from ..._state._codec import unpack
from ..._system._files import AnyPath
from ..._system._trees import leaves
from ..._values import moment
from .._shared import Shared
from ._archive import ArchiveWriter, is_unfinished, path_of, write_archive
from ._listing import Listing
from ._long_work import Progress
from ._reading import read_without_files, reading
from ._whole import Whole

log = logging.getLogger("sessionkit")


async def export(
    shared: Shared, scope: str | None, given: AnyPath, progress: Progress, io: Driver
) -> int:
    engine, path = shared.engine, path_of(given)
    await engine.reading(io)
    if not path.parent.is_dir():
        raise FileNotFoundError(f"There is no directory {path.parent} to export into.")
    is_database = os.path.realpath(engine.backend.location) == str(path)
    if path.exists() and (is_database or not path.is_file()):
        raise ValueError(f"An export must not replace {path}. Name a file such as sessions.zip.")
    about = {
        "exported_at": moment(engine.now()).isoformat(),
        "namespace": engine.namespace.name,
        "bounds": bounds_of(shared.config),
        "has_quotas": bool(engine.namespace.meta and engine.namespace.meta["has_quotas"]),
    }
    with closing(Listing(engine)) as listing, write_archive(path, about) as writer:
        total = await listing.look(io, scope and owner_tag(scope))
        for done, key in enumerate(listing.oldest_first(), 1):
            try:
                await _add_session(shared, io, writer, key)
            except StateError as error:  # An archive that lacks a session is no backup.
                session = shorten(key.partition("/")[2])
                raise StateError(f"Nothing was exported, because of {session}. {error}") from error
            progress(done, total)
            await io.pause()
    return writer.sessions


async def _add_session(shared: Shared, io: Driver, writer: ArchiveWriter, key: str) -> None:
    """Add whichever session is under the key."""
    engine, workspaces = shared.engine, shared.workspaces
    while found := await read_without_files(engine, io, key):
        head, whole = found
        with suppress(SessionNotFound):
            if head.manifest:  # Else nothing needs to be held.
                async with reading(shared, io, head.key) as (head, whole, content):
                    for files in (whole.blobs, whole.documents):
                        files[:] = [writer.add_file(f.name, iterate(content(f))) for f in files]
            if whole.state is not None:
                unpack(whole.state)  # This raises if it is damaged.
            if workspace := workspaces.find(head.uid):
                _add_workspace(writer, workspace, whole)
            # The workspace is whole only if its session has outlasted the reading.
            is_checked = workspaces.may_exist()
            if not is_checked or (await engine.records.load(io, key)).head.uid == head.uid:
                return writer.add_session(whole)
        await io.pause()  # The session has ended, and another may have taken its place.


def _add_workspace(writer: ArchiveWriter, workspace: Path, whole: Whole) -> None:
    if workspace.name.encode() in (whole.state or b""):
        whole.workspace_path = str(workspace)
    left_out = 0
    for path in leaves(workspace):
        if is_unfinished(path):  # Copied into itself, it would grow without end.
            continue
        name = path.relative_to(workspace).as_posix()
        with suppress(FileNotFoundError):  # A tool has removed it meanwhile.
            mode = path.lstat().st_mode
            if stat.S_ISDIR(mode):
                whole.directories.append(name)
            elif stat.S_ISREG(mode):
                with path.open("rb") as content:
                    file = writer.add_file(name, iter(partial(content.read, PIECE_SIZE), b""))
                file.executable = bool(mode & stat.S_IXUSR)
                whole.workspace.append(file)
            else:
                left_out += 1
    if left_out:
        log.warning("The export leaves out %d links or devices in %s.", left_out, workspace)
