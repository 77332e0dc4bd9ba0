"""`store.document`: an object that is kept in memory, and saved as a blob whenever it changes.

A kept value always equals the stored version that is its entry's source. Read-only blocks share it.
A writing block takes it out of the table, or loads its own, and only saving it puts it back.
Nothing stops a read-only block from changing the value, so the next writer checks that none has.
"""

import hashlib
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

from attrs import define

from .. import _arguments
from .._engine._drivers import BLOCKING, Awaiting, Driver, run
from .._errors import MissingState, StateError
from .._live._table import Entry, Table
from ._block_files import BlockFiles, FilesBlock
from ._manifest import LONGEST_NAME, Blob

V = TypeVar("V")
SessionT = TypeVar("SessionT")

# Returns the block of a session that an author passed to the thing with this name, or raises.
BlockOf = Callable[[Any, str], FilesBlock]


def _checked_suffix(suffix: str) -> str:
    suffix = _arguments.text("suffix", suffix)
    if len(suffix) > 50 or any(character in suffix for character in "/\\:\0"):
        raise ValueError(f"suffix must be the end of a file's name, like '.json', not {suffix!r}.")
    return f".{suffix}" if suffix and "." not in suffix else suffix


class DocumentTable(Table):
    """One document's values, and how they are read from a file and written to one."""

    is_versioned = True

    def __init__(
        self,
        name: str,
        load: Callable[[Path], Any],
        save: Callable[[Any, Path], object],
        suffix: str,
        max_live: int,
        idle: _arguments.Duration,
    ) -> None:
        name = _arguments.label("name", name)
        if len(name) > LONGEST_NAME:
            raise ValueError(f"name must have at most {LONGEST_NAME} characters.")
        max_live = _arguments.whole_number("max_live", max_live)
        super().__init__(name, max_live, _arguments.seconds("idle", idle))
        self.title = f"The document {name!r}"
        _arguments.plain_function("load", load)
        _arguments.plain_function("save", save)
        self._load = load
        self._save = save
        self._file_name = f"document{_checked_suffix(suffix)}"

    async def fetch(self, io: Driver, files: BlockFiles, entry: Entry) -> None:
        """Give a new entry the stored value that is its source."""
        path = await files.download(io, entry, self._file_name)
        entry.digest = await io.call(_digest, path)
        await self._read(io, files, entry, path)

    async def _read(self, io: Driver, files: BlockFiles, entry: Entry, path: Path) -> None:
        """The file stays for as long as the entry, since the value may read it later."""
        await io.pause()
        entry.value = await io.call(self._load, path)
        entry.stamp = object()
        files.shared.document_entries[id(entry.value)] = entry

    async def save(self, io: Driver, files: BlockFiles, entry: Entry, value: Any) -> Path:
        """Write a value to a file that goes when this new entry is closed."""
        await io.pause()
        path = await files.new_file(io, entry, self._file_name)
        await io.call(self._save, value, path)
        if not os.path.isfile(path):
            raise self._refusal(
                "its `save` wrote no file at the path that it was given. "
                "If it adds a suffix to the path, pass that as suffix=."
            )
        if others := sorted(set(os.listdir(path.parent)) - {path.name}):
            raise self._refusal(
                f"its `save` also wrote {others[0]!r}, which would be lost. A document is one "
                "file: pack several into a zip, and remove those that `load` does not need."
            )
        entry.digest = await io.call(_digest, path)
        return path

    async def load_saved(self, io: Driver, files: BlockFiles, entry: Entry, path: Path) -> None:
        try:
            await self._read(io, files, entry, path)
        except Exception as error:
            cause = f"its `load` raises {type(error).__name__} for what its `save` wrote."
            raise self._refusal(cause) from error

    def _refusal(self, cause: str) -> StateError:
        return StateError(f"{self.title} was not stored, because {cause}")


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


@define
class Draft:
    """A document as a writing block has it.

    Attributes:
        given: The object that was passed to `set`. It may be a template, so it is copied before
            the block may change it.
        entry: Has the value that this block alone may change, once it has asked for that.
    """

    table: DocumentTable
    files: BlockFiles
    stored: Blob | None
    was_set: bool = False
    given: Any = None
    entry: Entry | None = None

    async def own(self, io: Driver) -> Entry:
        """The value, as an object that no other block has."""
        table, files = self.table, self.files
        if entry := self.entry or await self._take_kept(io):
            return self._adopt(entry)
        entry = table.new_entry(files.usage, None, None if self.was_set else self.stored)
        try:
            if self.was_set:
                path = await table.save(io, files, entry, self.given)
                await table.load_saved(io, files, entry, path)
            else:
                await table.fetch(io, files, entry)
            return self._adopt(entry)
        finally:
            await files.shared.cache.close(io, [entry])  # Unless the block has adopted it.

    def _adopt(self, entry: Entry) -> Entry:
        with self.files.lock:
            usage = self.files.block.live_usage()
            self.entry = self.entry or entry  # Another task of this block may have been quicker.
            self.entry.use(usage)
            return self.entry

    async def _take_kept(self, io: Driver) -> Entry | None:
        """Take the stored value out of the table, if it is there, free and unchanged."""
        with self.files.lock:
            usage = self.files.block.live_usage()
            kept = self.table.kept(usage.uid, None)
            if self.was_set or kept is None or kept.users or kept.source != self.stored:
                return None
            kept.use(usage)
            self.table.retire([kept])
        return None if kept.was_shared and await self._has_changed(io, kept) else kept

    async def _has_changed(self, io: Driver, kept: Entry) -> bool:
        saved = self.table.new_entry(self.files.usage)
        try:
            await self.table.save(io, self.files, saved, kept.value)
        except Exception:  # A reader may have added what cannot be saved.
            return True
        finally:
            await self.files.shared.cache.close(io, [saved])
        return saved.digest != kept.digest

    async def store(self, io: Driver) -> Blob:
        """Return its content, which is `stored` if that has not changed."""
        table, files, usage, blob = self.table, self.files, self.files.usage, self.stored
        if blob and not (self.entry or self.was_set):  # It could not be loaded.
            return blob
        with files.lock:
            known = self.entry or table.kept(usage.uid, None)
            saved = table.new_entry(usage)
            saved.use(usage)
        path = await table.save(io, files, saved, self.entry.value if self.entry else self.given)
        entry = self.entry if self.entry and not self.was_set else saved
        if not (blob and known and (known.source, known.digest) == (blob, saved.digest)):
            blob = await files.upload(io, table.title, path)
            entry.stamp = object()
        if entry is saved:  # After the upload, because `load` may change its file.
            await table.load_saved(io, files, saved, path)
        # Kept before the commit, so that the next writer finds it. Nobody asks for it sooner.
        with files.lock:
            entry.source, entry.digest, entry.was_shared = blob, saved.digest, False
            usage.displaced += files.shared.cache.add(usage, entry)
        return blob


class AsyncDocument(Generic[SessionT, V]):
    """`document.aio`: its calls as coroutines, which run `load` in a thread."""

    def __init__(
        self, table: DocumentTable, block_of: BlockOf, driver: Callable[[], Driver]
    ) -> None:
        self._table = table
        self._block_of = block_of
        self._driver = driver

    def _files_to_write(self, session: SessionT) -> BlockFiles:
        block = self._block_of(session, self._table.title)
        block.check_writable()
        return block.files()

    async def get(self, session: SessionT) -> V | None:
        """Return the value, or `None` if there is none. A writing block stores changes to it."""
        files = self._block_of(session, self._table.title).files()
        with self._driver() as io:
            entry = await (self._shared if files.block.is_readonly else self._own)(io, files)
        return None if entry is None else cast(V, entry.value)

    async def edit(self, session: SessionT) -> V:
        """Return the value, to change. It is stored at the commit."""
        with self._driver() as io:
            entry = await self._own(io, self._files_to_write(session))
        if entry is None:
            name = self._table.name
            raise MissingState(f"This session has no {name} yet. Create or load it first.")
        entry.stamp = object()  # What was built from the value is out of date.
        return cast(V, entry.value)

    async def _shared(self, io: Driver, files: BlockFiles) -> Entry | None:
        table, manifest = self._table, await files.manifest(io)
        if blob := manifest.documents.get(table.name):
            fetch = partial(table.fetch, io, files)
            entry = await files.shared.cache.get(io, files.block, table, None, blob, fetch)
            entry.was_shared = True
            return entry
        if table.kept(files.usage.uid, None):  # Another process has deleted it.
            files.retire_outdated(manifest)
        return None

    async def _own(self, io: Driver, files: BlockFiles) -> Entry | None:
        name, manifest = self._table.name, await files.manifest(io)
        with files.lock:
            files.block.check()
            if stored := manifest.documents.get(name):
                files.unsaved.setdefault(name, Draft(self._table, files, stored))
            draft = cast(Draft | None, files.unsaved.get(name))
        return await draft.own(io) if draft else None

    async def set(self, session: SessionT, value: V) -> None:
        """Make this the value. It is stored at the commit."""
        table, files = self._table, self._files_to_write(session)
        with self._driver() as io:
            manifest = await files.manifest(io)
            with files.lock:
                files.block.check()
                draft = cast(Draft | None, files.unsaved.get(table.name))
                if draft and draft.entry and draft.entry.value is value:
                    draft.was_set, draft.entry.stamp = True, object()
                    return
                stored = manifest.documents.get(table.name)
                files.unsaved[table.name] = Draft(table, files, stored, was_set=True, given=value)
                lender = files.shared.document_entries.get(id(value))
                if lender:  # It came from a `get`, and may have been changed since.
                    files.usage.displaced += lender.table.retire([lender])
            if lender:  # Its own document may yet be edited, so it is copied as it is now.
                await self._own(io, files)

    async def delete(self, session: SessionT) -> bool:
        """Remove the value at the commit, and return whether there was one."""
        name, files = self._table.name, self._files_to_write(session)
        with self._driver() as io:
            manifest = await files.manifest(io)
        with files.lock:
            files.block.check()
            draft = files.unsaved.pop(name, None)
            return bool(files.assign(manifest.documents, name, None) or draft)


class Document(Generic[SessionT, V]):
    """An object that each session may have, which is part of its commit. See `store.document`.

    `aio` has the same calls as coroutines.
    """

    def __init__(self, table: DocumentTable, block_of: BlockOf) -> None:
        self._name = table.name
        self._calls: AsyncDocument[SessionT, V] = AsyncDocument(table, block_of, lambda: BLOCKING)
        self.aio: AsyncDocument[SessionT, V] = AsyncDocument(table, block_of, Awaiting)

    def __repr__(self) -> str:
        return f"<Document {self._name!r}>"

    def get(self, session: SessionT) -> V | None:
        """Return the value, or `None` if there is none.

        A writing block stores changes to it. Read-only blocks share it, and must not change it.
        """
        return run(self._calls.get(session))

    def edit(self, session: SessionT) -> V:
        """Return the value, to change in place. It is stored at the commit.

        Raises `MissingState` if there is none, and `StateError` in a read-only block.
        """
        return run(self._calls.edit(session))

    def set(self, session: SessionT, value: V) -> None:
        """Make this the value. The commit saves it, and keeps a copy loaded from that file."""
        run(self._calls.set(session, value))

    def delete(self, session: SessionT) -> bool:
        """Remove the value at the commit, and return whether there was one."""
        return run(self._calls.delete(session))
