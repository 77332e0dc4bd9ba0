"""Restoring from an archive: check all of it, store one session after another, mend the order."""

import logging
import os
import shutil
import sqlite3
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from ..._config import SessionConfig
from ..._engine import _tallies
from ..._engine._arrivals import PlaceTaken
from ..._engine._claims import WRITER
from ..._engine._drivers import Driver
from ..._engine._head import Head, record_key, to_bytes
from ..._engine._locks import Hold
from ..._engine._namespace import config_from
from ..._engine._reads import PAGE, Reads
from ..._engine._rules import HUGE, Rules
from ..._engine._steps import Step, together
from ..._errors import LimitExceeded, SessionError, SessionNotFound
from ..._files._manifest import MOST_BLOBS
from ..._state._codec import unpack
from ..._state._json import dumps
from ..._system._files import AnyPath, make_private_directory
from .._shared import Shared
from . import _archive, _lines, _order
from ._archive import HEADER, SESSIONS, ArchiveReader, refusal
from ._copies import NewFiles, held, interrupted, store_copy
from ._lines import File, Line
from ._long_work import Progress, scratch_database

log = logging.getLogger("sessionkit")

_ATTEMPTS = 3


async def restore(
    shared: Shared,
    scope: str | None,
    path: AnyPath,
    overwrite: bool,
    progress: Progress,
    io: Driver,
) -> int:
    if not isinstance(overwrite, bool):
        raise TypeError(f"overwrite must be True or False, not {overwrite!r}.")
    engine = shared.engine
    queries = await engine.for_reading(io)  # A store without a config learns its bounds here.
    engine.namespace.check_keys()
    with scratch_database() as scratch, _archive.reading(_archive.path_of(path)) as archive:
        progress(0, archive.sessions)
        is_empty = not (await queries.census(io, None)).stored
        await _ArchiveCheck(shared, io, archive, scratch).run(scope, is_empty)
        await shared.begin_writing(io)
        await engine.begin_storing(io)
        restorer = _Restorer(shared, io, archive, overwrite)
        count = expired = 0
        for done, (_, line) in enumerate(_read_lines(archive, engine.namespace.rules), 1):
            engine.check_open()
            if _has_expired(shared, line):
                expired += 1
            else:
                count += await restorer.restore(line)
            progress(done, archive.sessions)
            await io.pause()
        if count and not is_empty:
            await _order.sort_in(engine, io, scratch)
    engine.cleanup.forget_all()  # Some of these may expire sooner than any that it knew of.
    if expired:
        log.warning(
            "%d of the archive's sessions have expired under this store's ttl or max_age, "
            "and were left out.",
            expired,
        )
    return count


def archived_config(path: AnyPath) -> SessionConfig:
    """The bounds of the store that an archive was exported from."""
    with _archive.reading(_archive.path_of(path)) as archive:
        try:
            return config_from(archive.header["bounds"])
        except (KeyError, ValueError, TypeError, AttributeError) as error:
            raise refusal(f"the bounds in {HEADER} are damaged") from error


def _read_lines(archive: ArchiveReader, rules: Rules) -> Iterator[tuple[int, Line]]:
    # JSON may spend 12 bytes on a character. The rest is for the lists of files, and for types.
    characters = (rules.config.max_state_bytes or HUGE) + rules.max_chars + 8000 * rules.max_changes
    longest = min(12 * characters + 100 * rules.max_turns + 64 * 2**20, HUGE)
    for number, text in archive.lines(longest):
        try:
            line = _lines.decode(text)
        except (ValueError, TypeError, OverflowError, RecursionError, SessionError) as error:
            problem = str(error).rstrip(".")
            raise refusal(f"line {number} of {SESSIONS} is damaged: {problem}") from error
        yield number, line


def _has_expired(shared: Shared, line: Line) -> bool:
    engine = shared.engine
    return engine.now() > engine.namespace.rules.deadline(line.copy.head(Head(), b""))


def _too_much(problem: str, remedy: str) -> LimitExceeded:
    return LimitExceeded(*refusal(problem, remedy).args)


def _check_bound(what: str, amount: int, name: str, bound: int) -> None:
    if 0 < bound < amount:
        problem = f"{what.format(f'{amount:,}')}, and {name} is {bound:,}"
        raise _too_much(problem, "Restore it into a store with larger bounds.")


def _check_room(directory: Path, needed: int) -> None:
    existing = next(each for each in (directory, *directory.parents) if each.exists())
    if needed > (free := shutil.disk_usage(existing).free):
        problem = f"it needs {needed:,} bytes in {directory}, and {free:,} are free"
        raise _too_much(problem, "Make room on that disk.")


class _ArchiveCheck:
    """All that can be known before anything is written. It fills the table `archived`."""

    def __init__(
        self, shared: Shared, io: Driver, archive: ArchiveReader, scratch: sqlite3.Connection
    ) -> None:
        self._shared = shared
        self._engine = shared.engine
        self._io = io
        self._archive = archive
        self._scratch = scratch

    async def run(self, scope: str | None, is_empty: bool) -> None:
        backend, workspaces = self._engine.backend, self._shared.workspaces
        if backend.directory is not None or not backend.durable:  # All of it stays on this machine.
            _check_room(backend.directory or workspaces.root, self._archive.unpacked_size)
        if workspace_size := await self._check_lines(scope):
            _check_room(workspaces.root, workspace_size)
        if not is_empty:
            await self._note_existing()
        await self._check_caps()
        for _ in self._archive.verify_files():
            await self._io.pause()

    async def _check_lines(self, scope: str | None) -> int:
        """Return the size of all workspaces."""
        namespace = self._engine.namespace
        self._scratch.execute("CREATE TABLE archived (key PRIMARY KEY, tag, shard, rank, is_new)")
        workspace_size = 0
        rank = -HUGE  # A time that never falls, so that it keeps the archive's order.
        for number, line in _read_lines(self._archive, namespace.rules):
            if scope is not None and line.copy.key[0] != scope:
                problem = f"line {number} of {SESSIONS} is another owner's"
                raise refusal(problem, "Restore it on the store itself, not on an owner's view.")
            for file in line.files:
                self._archive.claim(file.location)
            self._check_session(f"the session on line {number} has", line)
            workspace_size += sum(file.location.size for file in line.workspace)
            key = record_key(line.copy.key)
            rank = max(rank, line.copy.last_active)
            is_new = not _has_expired(self._shared, line)
            row = (key, key.partition("/")[0], namespace.shard_of(key), rank, is_new)
            try:
                self._scratch.execute("INSERT INTO archived VALUES (?, ?, ?, ?, ?)", row)
            except sqlite3.IntegrityError:
                raise refusal(f"line {number} of {SESSIONS} repeats a session") from None
            await self._io.pause()
        return workspace_size

    def _check_session(self, it_has: str, line: Line) -> None:
        copy, config = line.copy, self._shared.config
        state_size = len(copy.state or b"")
        if copy.state and 0 < config.max_state_bytes < state_size:  # Its envelope does not count.
            state_size = len(to_bytes(dumps(unpack(copy.state)[1])))
        characters = sum(len(question) + len(answer or "") for question, answer, _ in copy.turns)
        blob_size = sum(file.location.size for file in line.blobs + line.documents)
        for what, amount, name in (
            ("{} bytes of state", state_size, "max_state_bytes"),
            ("{} turns", len(copy.turns), "max_turns_per_session"),
            ("{} characters of history", characters, "max_history_chars"),
            ("{} changes", len(copy.changes), "max_changes"),
            ("{} bytes of blobs", blob_size, "max_blob_bytes"),
        ):
            _check_bound(f"{it_has} {what}", amount, name, getattr(config, name))
        own_tallies = dict.fromkeys(copy.tallies.keys() - _tallies.ADAPTERS_OWN, 0.0)
        if len(line.blobs) > MOST_BLOBS or _tallies.without_room({}, own_tallies):
            raise refusal(f"{it_has} more blobs or counters than any store keeps")

    async def _note_existing(self) -> None:
        def existing(reads: Reads, keys: list[str]) -> Step[list[tuple[str]]]:
            found = yield from together(map(reads.contents, keys))
            return [(key,) for key, contents in zip(keys, found, strict=True) if contents]

        rows = self._scratch.execute("SELECT key FROM archived ORDER BY key")
        while keys := [key for (key,) in rows.fetchmany(PAGE)]:
            found = await self._engine.read(self._io, existing, keys)
            self._scratch.executemany("UPDATE archived SET is_new = 0 WHERE key = ?", found)
            await self._io.pause()

    async def _check_caps(self) -> None:
        """Nothing is evicted to make room for an archive."""
        rules, io = self._engine.namespace.rules, self._io
        queries = await self._engine.for_reading(io)
        sharded = " for each shard" if len(queries.shards(None)) > 1 else ""
        by_shard = "SELECT shard, count(*) FROM archived WHERE is_new GROUP BY shard"
        for shard, new in self._scratch.execute(by_shard):
            total = new + ((await queries.census(io, None, [shard])).live or 0)
            what = "with it there would be {} sessions"
            _check_bound(what, total, f"max_sessions{sharded}", rules.max_sessions)
        everybody = (await queries.census(io, None)).stored
        by_owner = "SELECT tag, count(*) FROM archived WHERE is_new AND tag != '' GROUP BY tag"
        for tag, new in self._scratch.execute(by_owner):
            if new + everybody > rules.max_owned:
                total = new + ((await queries.census(io, tag)).live or 0)
                what = "with it one owner would have {} sessions"
                _check_bound(what, total, "max_sessions_per_owner", rules.max_owned)
                await io.pause()


class _Restorer:
    def __init__(self, shared: Shared, io: Driver, archive: ArchiveReader, overwrite: bool) -> None:
        self._shared = shared
        self._io = io
        self._archive = archive
        self._overwrite = overwrite

    async def restore(self, line: Line) -> bool:
        """Return False if the session exists, and was left as it is."""
        shared, io, key = self._shared, self._io, line.copy.key
        for _ in range(_ATTEMPTS):
            with suppress(PlaceTaken):
                await self._store(line, None)
                return True
            found = await shared.engine.read(io, Reads.contents, record_key(key))
            if found and not self._overwrite:
                return False
            # Asking for a session that has expired ends it, which frees its place.
            with suppress(SessionNotFound, PlaceTaken):
                async with held(shared, io, key, WRITER) as (hold, replaced):
                    if not self._overwrite:
                        return False
                    await self._store(line, hold)
                await shared.endings.drop_belongings(io, replaced.uid.decode())
                return True
        raise interrupted()

    async def _store(self, line: Line, replacing: Hold | None) -> None:
        add_files = partial(self._add_files, line) if line.files or line.directories else None
        await store_copy(self._shared, self._io, line.copy, add_files, replacing)

    async def _add_files(self, line: Line, new: NewFiles) -> None:
        for file in line.blobs:
            new.manifest.blobs[file.name] = await new.add(self._chunks(file))
        for file in line.documents:
            new.manifest.documents[file.name] = await new.add(self._chunks(file))
        if line.workspace or line.directories:
            workspace = new.workspace()
            for name in line.directories:
                make_private_directory(workspace / name)
            for file in line.workspace:
                await self._unpack(file, workspace / file.name)

    async def _unpack(self, file: File, path: Path) -> None:
        make_private_directory(path.parent)
        mode = 0o700 if file.is_executable else 0o600
        with open(path, "xb", opener=partial(os.open, mode=mode)) as target:
            async for chunk in self._chunks(file):
                target.write(chunk)

    async def _chunks(self, file: File) -> AsyncIterator[bytes]:
        for chunk in self._archive.chunks(file.location):
            await self._io.pause()
            yield chunk
