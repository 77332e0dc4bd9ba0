"""A table keeps the values of one kind, such as those of one `@store.live` function.

An entry is *kept* while its table offers it to new blocks, and *retired* before and after that.
A retired entry is closed once nothing uses it. Methods that retire entries return them, and their
caller passes them to `LiveCache.close` outside the lock.

Who uses an entry is a set and not a count, so a step that a KeyboardInterrupt has cut short can
simply be taken again. Every method needs the cache's lock.
"""

from asyncio import AbstractEventLoop
from collections import OrderedDict
from collections.abc import Iterable
from itertools import count
from typing import Any, Literal

from attrs import Factory, define

from .._engine._drivers import Signal, current_task
from ._closers import AsyncCloser, Closer

Bound = Literal["max_live", "idle"]

_serials = count()


@define(eq=False)
class Usage:
    """One block, as the cache knows it."""

    uid: str = ""
    record_key: str = ""
    clears: int = 0
    commit: int = 0  # The number of the commit that it sees. A writer sees the one that it makes.
    is_open: bool = True
    editing: "Usage | None" = None  # That of the block from which `edit()` was called.
    displaced: list["Entry"] = Factory(list)  # Those that it has retired, to close when it ends.
    builds: list["Build"] = Factory(list)
    # For each live object that it has built: the bound for which the one before was closed.
    endings: dict[tuple["Table", object], Bound | None] = Factory(dict)

    # The entries that it has used, the latest last, and three ways to look for one of them.
    entries: dict["Entry", None] = Factory(dict)
    by_key: dict[tuple["Table", object], "Entry"] = Factory(dict)
    by_value: dict[int, "Entry"] = Factory(dict)  # By `id`.
    copies: set["Entry"] = Factory(set)


@define(eq=False)
class Entry:
    table: "Table"
    key: object  # Tells it from the session's other entries in the table.
    source: Any  # What it was built from. A call with another source needs another value.
    uid: str
    record_key: str
    clears: int
    newest_user: Usage  # Of all blocks that have used it, the one on the latest commit.
    value: Any = None
    closer: Closer | AsyncCloser | None = None
    loop: AbstractEventLoop | None = None  # Where an async function has built it.
    serial: int = 0  # In the order in which values became ready.
    last_used: int = 0
    is_void: bool = False  # Then even the blocks that have it do not get it again.
    users: set[object] = Factory(set)  # Blocks, and entries that need it.
    needs: set["Entry"] = Factory(set)  # The local copies that it may be built from.
    # For a document: its file's digest, and what stands for the value as it is now in arguments.
    digest: bytes = b""
    stamp: object = None
    was_shared: bool = False  # Whether a read-only block has had the document since it was saved.

    @property
    def is_retired(self) -> bool:
        return self not in self.table.entries

    def is_newer_than(self, usage: Usage) -> bool:
        return self.newest_user.commit > usage.commit

    def works_here(self) -> bool:
        if self.is_void or self.loop is None:
            return not self.is_void
        task = current_task()
        return task.get_loop() is self.loop if task else not self.loop.is_closed()

    def use(self, usage: Usage) -> None:
        usage.entries.pop(self, None)
        usage.entries[self] = None
        self.users.add(usage)
        usage.by_key[self.table, self.key] = usage.by_value[id(self.value)] = self
        if self.table.holds_copies:
            usage.copies.add(self)
        if not self.is_newer_than(usage):
            self.newest_user = usage
        self.table.touch(self)

    def need_copies(self, usage: Usage) -> None:
        """Keep the local copies that this block has asked for, in place of any earlier ones."""
        usage.displaced += self.release_needs()
        self.needs = usage.copies.union(usage.editing.copies if usage.editing else ())
        for copy in self.needs:
            copy.users.add(self)

    def release_needs(self) -> set["Entry"]:
        needs = self.needs
        for copy in needs:
            copy.users.discard(self)
        self.needs = set()
        return needs


@define(eq=False)
class Build:
    """An entry that is being built. Other callers who want it wait."""

    entry: Entry
    builder: object  # A thread or a task.
    is_async: bool
    waiters: list[Signal] = Factory(list)

    def end(self) -> None:
        builds, place = self.entry.table.builds, (self.entry.uid, self.entry.key)
        for waiter in self.waiters:
            waiter.set()
        if builds.get(place) is self:
            del builds[place]


class Table:
    """What exceeds its bounds goes when a block ends. Subclasses may make room sooner."""

    holds_copies = False
    # Whether a source is a stored version, so that a value is right for it for ever.
    is_versioned = False

    def __init__(self, name: str, max_live: int, idle: float) -> None:
        self.name = name
        self.max_live = max_live
        self.idle = idle  # In seconds.
        self.forget_all()

    def forget_all(self) -> None:
        self.entries: OrderedDict[Entry, None] = OrderedDict()  # Least recently used first.
        self.builds: dict[tuple[str, object], Build] = {}  # By uid and key.
        self._by_session: dict[str, dict[object, Entry]] = {}

    def new_entry(self, usage: Usage, key: object = None, source: object = None) -> Entry:
        return Entry(self, key, source, usage.uid, usage.record_key, usage.clears, usage)

    def of_session(self, uid: str) -> list[Entry]:
        return list(self._by_session.get(uid, {}).values())

    def kept(self, uid: str, key: object) -> Entry | None:
        entry = self._by_session.get(uid, {}).get(key)
        return None if entry is None or entry.is_retired else entry

    def touch(self, entry: Entry) -> None:
        if not entry.is_retired:
            self.entries.move_to_end(entry)

    def is_idle(self, entry: Entry, now: int) -> bool:
        return not entry.users and 0 < self.idle * 1e6 < now - entry.last_used

    def candidates(self, usage: Usage, key: object, now: int) -> list[Entry]:
        """What a block may be given. One on an older commit may have a value of its own."""
        kept = self.kept(usage.uid, key)
        if kept and (kept.clears < usage.clears or self.is_idle(kept, now)):
            kept = None
        may_have_own = self.is_versioned or (kept and kept.is_newer_than(usage))
        own = usage.by_key.get((self, key)) if may_have_own else None
        return [entry for entry in (own, kept) if entry and entry.works_here()]

    def lend(self, usage: Usage, key: object, source: object, now: int) -> Entry | None:
        """Give a block the entry that was built from this source, if there is one."""
        for entry in self.candidates(usage, key, now):
            if entry.source == source:
                entry.use(usage)
                return entry
        return None

    def prepare(self, usage: Usage, key: object, now: int) -> list[Entry]:
        """Retire what must be closed before a value with this key is built."""
        return []

    def add(self, usage: Usage, entry: Entry) -> list[Entry]:
        """Give a block its new value, and keep that unless a newer commit's is in its place."""
        entry.serial = next(_serials)
        entry.use(usage)
        earlier = self.kept(entry.uid, entry.key)
        if earlier and earlier.is_newer_than(usage):
            return []
        replaced = self.retire([earlier] if earlier else [])
        self._by_session.setdefault(entry.uid, {})[entry.key] = entry
        self.entries[entry] = None
        return replaced

    def retire(self, entries: Iterable[Entry], bound: Bound | None = None) -> list[Entry]:
        """`bound` is the setting for which they go, if any."""
        retired = list(entries)
        for entry in retired:
            self.entries.pop(entry, None)
            siblings = self._by_session.get(entry.uid, {})
            if siblings.get(entry.key) is entry:
                del siblings[entry.key]
            if not siblings:
                self._by_session.pop(entry.uid, None)
        return retired

    def is_over_bounds(self) -> bool:
        return 0 < self.max_live < len(self.entries)

    def retire_excess(self) -> list[Entry]:
        retired: list[Entry] = []
        while self.is_over_bounds() and (unused := self.least_recently_used()):
            retired += self.retire([unused], "max_live")
        return retired

    def least_recently_used(self) -> Entry | None:
        """Of the entries that are neither in use nor being replaced."""
        unused = (entry for entry in self.entries if not entry.users)
        return next((each for each in unused if (each.uid, each.key) not in self.builds), None)
