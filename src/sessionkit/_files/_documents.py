"""`store.document`: an object that is kept in memory, and saved as a blob whenever it changes.

A kept value always equals the stored version that is its entry's source. So `edit` takes the value
out of the table before anybody changes it, and only saving it puts it back.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Generic, TypeVar

from attrs import define

from .. import _arguments
from .._engine._drivers import BLOCKING, Awaiting, Driver, run
from .._errors import MissingState, StateError
from .._live._table import IMMUTABLE, Entry, Table
from ._block_files import BlockFiles, FilesBlock
from ._manifest import LONGEST_NAME, Blob
from ._store_files import StoreFiles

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

    def has_room(self) -> bool:
        return not 0 < self.max_live <= len(self.entries) or bool(self.least_recently_used())

    async def fetch(self, io: Driver, files: BlockFiles, entry: Entry, blob: Blob) -> None:
        """Give a new entry the stored value. The file stays, since a value may read it later."""
        await self.load(io, files, entry, await files.download(io, blob, entry, self._file_name))

    async def load(self, io: Driver, files: BlockFiles, entry: Entry, path: Path) -> None:
        await io.pause()
        entry.value = await io.call(self._load, path)
        files.shared.document_entries[id(entry.value)] = entry

    async def save(self, io: Driver, files: BlockFiles, entry: Entry, value: Any) -> Path:
        """Write a value to a file that goes when this new entry is closed."""
        await io.pause()
        path = await files.new_file(io, entry, self._file_name)
        await io.call(self._save, value, path)
        if not os.path.isfile(path):
            raise StateError(
                f"{self.title} was not stored, because its `save` wrote no file at the path that "
                "it was given. If it adds a suffix to the path, pass that as suffix=."
            )
        return path


@define
class UnsavedDocument:
    table: DocumentTable
    entry: Entry
    # Whether the value is also another block's, session's or document's, and so must not change.
    is_borrowed: bool = False

    async def store(self, io: Driver, files: BlockFiles) -> None:
        table, cache, usage = self.table, files.shared.cache, files.usage
        temporary = table.new_entry(usage, None, None)
        try:
            path = await table.save(io, files, temporary, self.entry.value)
            blob = await files.upload_path(io, table.title, path, None)
        finally:
            await cache.close(io, [temporary])
        await io.pause()
        manifest = await files.manifest(io)
        with files.lock:
            manifest.documents[table.name] = blob
            # Kept before the commit, so that the next writer finds it. Nobody asks for it sooner.
            if not self.is_borrowed:
                self.entry.source = blob
                usage.displaced += cache.add(usage, self.entry)


class AsyncDocument(Generic[SessionT, V]):
    """`document.aio`: its calls as coroutines, which run `load` in a thread."""

    def __init__(
        self, table: DocumentTable, block_of: BlockOf, driver: Callable[[], Driver]
    ) -> None:
        self._table = table
        self._block_of = block_of
        self._driver = driver

    def _files(self, session: SessionT, *, to_write: bool) -> BlockFiles:
        block = self._block_of(session, self._table.title)
        if to_write:
            block.check_writable()
        return block.files()

    async def get(self, session: SessionT) -> V | None:
        """Return the value, only to read, or `None` if there is none."""
        table, files = self._table, self._files(session, to_write=False)

        async def fetch(entry: Entry) -> None:
            assert blob is not None
            await table.fetch(io, files, entry, blob)

        with self._driver() as io:
            manifest = await files.manifest(io)
            if unsaved := files.unsaved.get(table.name):
                entry = unsaved.entry
            elif blob := manifest.documents.get(table.name):
                entry = await files.shared.cache.get(io, files.block, table, None, blob, fetch)
            else:
                if table.of_session(files.usage.uid):  # Another process has deleted it.
                    files.retire_outdated(manifest)
                return None
        value: V = entry.value
        return value

    async def edit(self, session: SessionT) -> V:
        """Return the value, to change. It is stored at the commit."""
        table, files = self._table, self._files(session, to_write=True)
        with self._driver() as io:
            manifest = await files.manifest(io)
            while (entry := self._take(files, manifest.documents.get(table.name))) is None:
                await self._load_own(io, files, manifest.documents.get(table.name))
        value: V = entry.value
        return value

    def _take(self, files: BlockFiles, blob: Blob | None) -> Entry | None:
        """The value that the block may change, if there is one that no other block has."""
        table = self._table
        with files.lock:
            usage = files.block.live_usage()
            if unsaved := files.unsaved.get(table.name):
                entry = None if unsaved.is_borrowed else unsaved.entry
            elif blob is None:
                raise MissingState(
                    f"This session has no {table.name} yet. Create or load it first."
                )
            else:
                entry = table.find(usage, None, blob, files.shared.cache.now())
                if entry is None or not entry.users <= {usage}:
                    return None
                self._begin_edit(files, entry)
            if entry is not None:
                entry.source = object()  # What was built from the value is out of date.
                entry.was_edited = True
            return entry

    async def _load_own(self, io: Driver, files: BlockFiles, blob: Blob | None) -> None:
        table = self._table
        borrowed = files.unsaved.get(table.name)
        entry = table.new_entry(files.usage, None, object())
        try:
            if borrowed is not None:
                path = await table.save(io, files, entry, borrowed.entry.value)
                await table.load(io, files, entry, path)
            elif blob is not None:
                await table.fetch(io, files, entry, blob)
            else:
                return
            await io.pause()
            with files.lock:
                files.block.check()
                if files.unsaved.get(table.name) is borrowed:  # Else another task was first.
                    self._begin_edit(files, entry)
        finally:
            await files.shared.cache.close(io, [entry])

    def _begin_edit(self, files: BlockFiles, entry: Entry, *, is_borrowed: bool = False) -> None:
        entry.use(files.usage)
        entry.table.retire([entry])
        entry.source = object()
        files.unsaved[self._table.name] = UnsavedDocument(self._table, entry, is_borrowed)

    async def set(self, session: SessionT, value: V) -> None:
        """Make this the value. It is stored at the commit."""
        table, files = self._table, self._files(session, to_write=True)
        with files.lock:
            usage = files.block.live_usage()
            lender = _entry_with(files.shared, value)
            if lender is not None and lender.table is table and lender.uid == usage.uid:
                # It came from `get` or `edit`, and may have been changed since.
                if lender.users <= {usage}:
                    self._begin_edit(files, lender)
                    return
                usage.displaced += table.retire([lender])
            elif lender is not None and lender.was_given and lender.was_edited and not lender.users:
                raise StateError(
                    f"{table.title} was not set, because this very object was set before and has "
                    "another session's or document's edits in it. Pass a new object each time, "
                    "such as copy.deepcopy(template)."
                )
            entry = table.new_entry(usage, None, None)
            entry.value = value
            entry.was_given = True
            self._begin_edit(files, entry, is_borrowed=lender is not None)
            entry.need_copies(usage)
            if lender is None:
                files.shared.document_entries[id(value)] = entry
            else:
                entry.need(lender)

    async def delete(self, session: SessionT) -> bool:
        """Remove the value at the commit, and return whether there was one."""
        files = self._files(session, to_write=True)
        with self._driver() as io:
            manifest = await files.manifest(io)
        with files.lock:
            files.block.check()
            unsaved = files.unsaved.pop(self._table.name, None)
            stored = manifest.documents.pop(self._table.name, None)
        return unsaved is not None or stored is not None


def _entry_with(files: StoreFiles, value: object) -> Entry | None:
    """The entry that has this very object, if it is kept or in use."""
    entry = None if isinstance(value, IMMUTABLE) else files.document_entries.get(id(value))
    return entry if entry is not None and (entry.users or not entry.is_retired) else None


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
        """Return the value, or `None` if there is none. Other blocks share it: only read it."""
        return run(self._calls.get(session))

    def edit(self, session: SessionT) -> V:
        """Return the value, to change in place. It is stored at the commit.

        Raises `MissingState` if there is none, and `StateError` in a read-only block.
        """
        return run(self._calls.edit(session))

    def set(self, session: SessionT, value: V) -> None:
        """Make this the value. It is stored at the commit, and is the store's from then on."""
        run(self._calls.set(session, value))

    def delete(self, session: SessionT) -> bool:
        """Remove the value at the commit, and return whether there was one."""
        return run(self._calls.delete(session))
