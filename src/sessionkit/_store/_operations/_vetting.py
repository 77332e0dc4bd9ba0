"""All that can be known about an archive before anything of it is stored."""

import shutil
import sqlite3
from collections.abc import Iterator
from pathlib import Path

import msgspec

from ..._engine import _tallies
from ..._engine._bounds import HUGE, Bounds
from ..._engine._drivers import Driver
from ..._engine._head import record_key, to_bytes, to_text
from ..._errors import LimitExceeded, SessionError
from ..._files._manifest import MOST_BLOBS
from ..._state import _json
from .._shared import Shared
from . import _lines
from ._archive import SESSIONS, ArchiveReader, refusal
from ._lines import Line
from ._whole import Copy

_DAMAGE = (ValueError, TypeError, OverflowError, RecursionError, msgspec.MsgspecError, SessionError)
# What a line may have beyond its bounded content. It is enough for the list of 400,000 files.
_SPARE_BYTES = 64 * 2**20
_SPARE_MARKS = 4 * 2**20

# For each shard, owner or all together: the sessions and bytes in the end, and those added.
_TOTALS = """
    SELECT {scope}, sum(sessions), sum(sessions * is_added), sum(size), sum(size * is_added) FROM (
        SELECT shard, owner, 1 AS sessions, size, 0 AS is_added FROM stored UNION ALL
        SELECT new.shard, new.owner, old.key IS NULL, new.size - coalesce(old.size, 0), 1
        FROM archived AS new LEFT JOIN stored AS old USING (key)
        WHERE is_live AND (:overwrite OR old.key IS NULL)
    ) GROUP BY 1
"""


def sessions_in(archive: ArchiveReader, bounds: Bounds) -> Iterator[tuple[int, Line, Copy]]:
    """Each session, with the number of its line."""
    characters = (bounds.config.max_state_bytes or HUGE) + bounds.max_chars
    characters += 8000 * bounds.max_changes + 10 * bounds.max_turns
    longest = min(12 * characters + _SPARE_BYTES, HUGE)  # JSON may spend 12 bytes on a character.
    for number, text in archive.lines(longest):
        # Parsing takes up to a hundred bytes of memory for each of these marks, so they count too.
        if len(text) == longest or sum(map(text.count, b"[{,:")) > characters + _SPARE_MARKS:
            raise _too_much(f"line {number} of {SESSIONS} is larger than this store's bounds allow")
        try:
            line, copy = _lines.decode(text)
        except _DAMAGE as error:
            problem = str(error).removesuffix(" Nothing was changed.").rstrip(".")
            raise refusal(f"line {number} of {SESSIONS} is damaged: {problem}") from error
        except MemoryError:
            problem = f"line {number} of {SESSIONS} does not fit in memory"
            raise _too_much(problem, "Restore it with more.") from None
        yield number, line, copy


async def vet(
    shared: Shared,
    io: Driver,
    archive: ArchiveReader,
    scratch: sqlite3.Connection,
    scope: str | None,
    overwrite: bool,
) -> None:
    """Raise unless all of it can be stored. This reads the table `stored`, and fills `archived`."""
    engine, root = shared.engine, shared.workspaces.root
    backend, namespace, bounds = engine.backend, engine.namespace, engine.namespace.bounds
    if backend.directory is not None or not backend.durable:  # All of it stays on this machine.
        _check_disk(backend.directory or root, archive.unpacked_size)
    scratch.execute("CREATE TABLE archived (key PRIMARY KEY, shard, owner, size, rank, is_live)")
    workspace_size = 0
    rank = -HUGE  # A time that never falls, so that it keeps the archive's order.
    for number, line, copy in sessions_in(archive, bounds):
        head, key = copy.head, record_key(copy.head.key)
        if scope not in (None, head.key[0]):
            problem = f"line {number} of {SESSIONS} is another owner's"
            raise refusal(problem, "Restore it on the store itself, not on an owner's view.")
        for file in line.files:
            archive.claim(file)
        size = _checked_size(f"the session on line {number} has", line, copy, bounds)
        workspace_size += sum(file.size for file in line.workspace)
        rank = max(rank, head.last_active)
        shard = namespace.shards.index(namespace.shard_of(key))
        row = (key, shard, head.owner, size, rank, engine.now() <= head.deadline(bounds))
        try:
            scratch.execute("INSERT INTO archived VALUES (?, ?, ?, ?, ?, ?)", row)
        except sqlite3.IntegrityError:
            raise refusal(f"line {number} of {SESSIONS} repeats a session") from None
        await io.pause()
    if workspace_size:
        _check_disk(root, workspace_size)
    _check_totals(scratch, bounds, overwrite, is_sharded=not namespace.only_shard)
    for _ in archive.verify_files():
        await io.pause()


def _checked_size(it_has: str, line: Line, copy: Copy, bounds: Bounds) -> int:
    """Check one session against its own bounds, and return the bytes that it will count for."""
    # Without its notes, which did not count when the first archives were written.
    state_size = len(_json.to_bytes(line.state["state"])) if line.state else 0
    history = "".join(turn.question + turn.answer for turn in line.turns)
    blob_size = sum(file.size for file in line.blobs + line.documents)
    for amount, unit, name in (
        (state_size, "bytes of state", "max_state_bytes"),
        (len(line.turns), "turns", "max_turns_per_session"),
        (len(history), "characters of history", "max_history_chars"),
        (len(line.changes), "changes", "max_changes"),
        (blob_size, "bytes of blobs", "max_blob_bytes"),
    ):
        _check_bound(it_has, amount, unit, name, getattr(bounds.config, name))
    own_tallies = dict.fromkeys(copy.tallies.keys() - _tallies.ADAPTERS_OWN, 0.0)
    if len(line.blobs) > MOST_BLOBS or _tallies.without_room({}, own_tallies):
        raise refusal(f"{it_has} more blobs or counters than any store keeps")
    return len(copy.state or b"") + len(to_bytes(history)) + blob_size


def _check_totals(
    scratch: sqlite3.Connection, bounds: Bounds, overwrite: bool, *, is_sharded: bool
) -> None:
    """Nothing is evicted to make room for an archive. What it does not add to may be too large."""

    def totals(scope: str) -> Iterator[tuple[bytes, int, int]]:
        rows = scratch.execute(_TOTALS.format(scope=scope), {"overwrite": overwrite})
        for name, sessions, more_sessions, size, more_bytes in rows:
            yield name, sessions if more_sessions else 0, size if more_bytes > 0 else 0

    there, one = "with it there would be", "with it one owner would have"
    for _, sessions, _ in totals("shard"):
        name = "max_sessions for each shard" if is_sharded else "max_sessions"
        _check_bound(there, sessions, "sessions", name, bounds.max_sessions)
    for _, _, size in totals("NULL"):
        _check_bound(there, size, "bytes", "max_total_bytes", bounds.config.max_total_bytes)
    for owner, sessions, size in totals("owner"):
        if (sessions or size) and (quota := bounds.quota_of(to_text(owner))):
            _check_bound(one, sessions, "sessions", "their quota", quota.max_sessions)
            _check_bound(one, size, "bytes", "their quota", quota.max_bytes)
        elif owner:
            _check_bound(one, sessions, "sessions", "max_sessions_per_owner", bounds.max_owned)


def _check_bound(it_has: str, amount: int, unit: str, name: str, bound: int) -> None:
    if 0 < bound < amount:
        raise _too_much(f"{it_has} {amount:,} {unit}, and {name} is {bound:,}")


def _check_disk(directory: Path, needed: int) -> None:
    existing = next(each for each in (directory, *directory.parents) if each.exists())
    if needed > (free := shutil.disk_usage(existing).free):
        problem = f"it needs {needed:,} bytes in {directory}, and {free:,} are free"
        raise _too_much(problem, "Make room on that disk.")


def _too_much(
    problem: str, remedy: str = "Restore it into a store with larger bounds."
) -> LimitExceeded:
    return LimitExceeded(*refusal(problem, remedy).args)
