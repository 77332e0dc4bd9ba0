"""A table keeps the values of one kind, such as those of one `@store.live` function.

An entry is *kept* while its table offers it to new blocks, and *retired* before and after that.
A retired entry is closed once nothing uses it. Methods that retire entries return them, and their
caller passes them to `LiveCache.close` outside the lock.

Who uses an entry is a set and not a count, so a step that a KeyboardInterrupt has cut short can
simply be taken again. Every method needs the cache's lock.
"""

from collections import OrderedDict
from collections.abc import Iterable
from itertools import count
from typing import Any

from attrs import Factory, define

from .._engine._drivers import Signal
from .._state._compare import are_equal
from ._closers import Closer

_serials = count()

# Values of these types may be one object by chance, so their identity means nothing.
IMMUTABLE = (str, bytes, int, float, tuple, type(None))


@define(eq=False)
class Usage:
    """One block, as the cache knows it."""

    uid: str = ""
    record_key: str = ""
    clears: int = 0
    commit: int = 0  # The number of the commit that it sees. A writer sees the one that it makes.
    is_open: bool = True
    editing: "Usage | None" = None  # That of the block from which `edit()` was called.
    entries: dict["Entry", None] = Factory(dict)  # Those that it has used, the latest last.
    displaced: list["Entry"] = Factory(list)  # Those that it has retired, to close when it ends.


@define(eq=False)
class Entry:
    table: "Table"
    key: object  # Tells it from the session's other entries in the table.
    source: object  # What it was built from. A call with another source needs another value.
    uid: str
    record_key: str
    clears: int
    newest_user: Usage  # Of all blocks that have used it, the one on the latest commit.
    value: Any = None
    closer: Closer | None = None
    serial: int = 0  # In the order in which values became ready.
    last_used: int = 0
    is_retired: bool = True
    was_given: bool = False  # For a document: whether the value came from `set`, not from `load`.
    was_edited: bool = False
    users: set[object] = Factory(set)  # Blocks, and entries that need it.
    needs: list["Entry"] = Factory(list)  # What it may be built from, such as local copies.

    def is_newer_than(self, usage: Usage) -> bool:
        return self.newest_user.commit > usage.commit

    def use(self, usage: Usage) -> None:
        usage.entries.pop(self, None)
        usage.entries[self] = None
        self.users.add(usage)
        if not self.is_newer_than(usage):
            self.newest_user = usage

    def hide(self) -> None:
        """Keep the blocks that have this retired entry from finding it again."""
        self.key = object()

    def need_copies(self, usage: Usage) -> None:
        """Keep the local copies that this block has asked for, in place of any earlier ones."""
        used = [*usage.entries, *(usage.editing.entries if usage.editing else ())]
        usage.displaced += self.release_needs()
        for entry in used:
            if entry.table.holds_copies:
                self.need(entry)

    def need(self, other: "Entry") -> None:
        """Keep another entry in use until this one is closed."""
        self.needs.append(other)
        other.users.add(self)

    def release_needs(self) -> list["Entry"]:
        needs = self.needs
        for other in needs:
            other.users.discard(self)
        self.needs = []
        return needs


@define(eq=False)
class Build:
    """An entry that is being built. Other callers who want it wait."""

    entry: Entry
    usage: Usage
    builder: object  # A thread or a task.
    is_async: bool
    waiters: list[Signal] = Factory(list)


class Table:
    """Subclasses say what happens when the table is full."""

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
        self.builds: list[Build] = []
        self._by_session: dict[str, list[Entry]] = {}

    def new_entry(self, usage: Usage, key: object, source: object) -> Entry:
        return Entry(self, key, source, usage.uid, usage.record_key, usage.clears, usage)

    def of_session(self, uid: str) -> list[Entry]:
        return list(self._by_session.get(uid, ()))

    def kept(self, uid: str, key: object) -> Entry | None:
        for entry in self._by_session.get(uid, ()):
            if are_equal(entry.key, key) and not entry.is_retired:
                return entry
        return None

    def is_idle(self, entry: Entry, now: int) -> bool:
        return not entry.users and 0 < self.idle * 1e6 < now - entry.last_used

    def current(self, usage: Usage, key: object, now: int) -> Entry | None:
        """The kept entry, unless it is from before a `clear()` or has been idle for too long."""
        entry = self.kept(usage.uid, key)
        if entry is None or entry.clears < usage.clears or self.is_idle(entry, now):
            return None
        return entry

    def candidates(self, usage: Usage, key: object, now: int) -> list[Entry]:
        """What a block may be given. One on an older commit may have a value of its own."""
        kept = self.current(usage, key, now)
        found = [] if kept is None else [kept]
        if self.is_versioned or (kept is not None and kept.is_newer_than(usage)):
            for own in reversed(usage.entries):
                if own.table is self and are_equal(own.key, key):
                    return [own, *found]
        return found

    def find(self, usage: Usage, key: object, source: object, now: int) -> Entry | None:
        for entry in self.candidates(usage, key, now):
            if are_equal(entry.source, source):
                return entry
        return None

    def build_of(self, uid: str, key: object) -> Build | None:
        for build in self.builds:
            if build.entry.uid == uid and are_equal(build.entry.key, key):
                return build
        return None

    def end_builds(self, builds: Iterable[Build]) -> None:
        for build in list(builds):
            for waiter in build.waiters:
                waiter.set()
            if build in self.builds:
                self.builds.remove(build)

    def prepare(self, usage: Usage, entry: Entry, now: int) -> list[Entry]:
        """Retire what must be closed before this entry is built."""
        return []

    def has_room(self) -> bool:
        """Whether one more entry may be kept."""
        return True

    def is_over_bounds(self) -> bool:
        return 0 < self.max_live < len(self.entries)

    def retire_excess(self) -> list[Entry]:
        retired: list[Entry] = []
        while self.is_over_bounds() and (unused := self.least_recently_used()):
            retired += self.retire([unused])
        return retired

    def add(self, usage: Usage, entry: Entry) -> list[Entry]:
        """Give a block its new value, and keep that unless a newer commit's is in its place."""
        entry.serial = next(_serials)
        entry.use(usage)
        earlier = self.kept(entry.uid, entry.key)
        if earlier is not None and earlier.is_newer_than(usage):
            return []
        replaced = self.retire([earlier] if earlier else [])
        if self.has_room():
            self.entries[entry] = None
            self._by_session.setdefault(entry.uid, []).append(entry)
            entry.is_retired = False
        return replaced + self.retire_excess()

    def retire(self, entries: Iterable[Entry]) -> list[Entry]:
        retired = list(entries)
        for entry in retired:
            entry.is_retired = True
            others = [each for each in self.of_session(entry.uid) if each is not entry]
            if others:
                self._by_session[entry.uid] = others
            else:
                self._by_session.pop(entry.uid, None)
            self.entries.pop(entry, None)
        return retired

    def least_recently_used(self) -> Entry | None:
        """Of the entries that are neither in use nor being replaced."""
        for entry in self.entries:
            if not entry.users and self.build_of(entry.uid, entry.key) is None:
                return entry
        return None
