"""Whether an archive can be stored, which is settled before anything of it is."""

import shutil
from pathlib import Path

from ..._engine import _tallies
from ..._engine._bounds import HUGE, Bounds
from ..._engine._drivers import Driver
from ..._engine._head import Head, to_bytes, to_text
from ..._files._manifest import MOST_BLOBS
from ..._state import _json
from ..._state._codec import unpack
from .._shared import Shared
from ._archive import ArchiveReader, refusal, too_much
from ._listing import Listing
from ._whole import Whole


def most_characters(bounds: Bounds) -> int:
    """How much a session within these bounds can hold, apart from files."""
    characters = (bounds.config.max_state_bytes or HUGE) + bounds.max_chars
    return characters + 8000 * bounds.max_changes + 10 * bounds.max_turns


async def vet(
    shared: Shared,
    io: Driver,
    archive: ArchiveReader,
    listing: Listing,
    scope: str | None,
    overwrite: bool,
) -> None:
    """Raise unless all of it can be stored beside the listed sessions. It is listed too."""
    backend, bounds = shared.engine.backend, shared.engine.namespace.bounds
    root = shared.workspaces.root
    if backend.directory is not None or not backend.durable:  # All of it stays on this machine.
        _check_disk(backend.directory or root, archive.unpacked_size)
    workspace_size = 0
    for where, whole in archive.sessions(most_characters(bounds)):
        if scope not in (None, whole.key[0]):
            remedy = "Restore it on the store itself, not on an owner's view."
            raise refusal(f"{where} is another owner's", remedy)
        size = _checked_size(f"the session on {where} has", whole, bounds)
        if not listing.add_archived(whole.head_after(Head()), size):
            raise refusal(f"{where} repeats a session")
        workspace_size += sum(file.size for file in whole.workspace)
        await io.pause()
    if workspace_size:
        _check_disk(root, workspace_size)
    _check_totals(listing, bounds, overwrite, is_sharded=backend.shards > 1)
    for entry in archive.entries():
        async for _ in archive.content(entry):
            await io.pause()


def _checked_size(it_has: str, whole: Whole, bounds: Bounds) -> int:
    """Check one session against its own bounds, and return the bytes that it will count for."""
    state = whole.state or b""
    state_size = len(state)
    if 0 < bounds.config.max_state_bytes < state_size:
        # Its notes did not count when the first archives were written.
        state_size = len(_json.to_bytes(unpack(state)[1]))
    history = "".join(turn.question + turn.answer for turn in whole.turns)
    blob_size = sum(file.size for file in whole.blobs + whole.documents)
    for amount, unit, name in (
        (state_size, "bytes of state", "max_state_bytes"),
        (len(whole.turns), "turns", "max_turns_per_session"),
        (len(history), "characters of history", "max_history_chars"),
        (len(whole.changes), "changes", "max_changes"),
        (blob_size, "bytes of blobs", "max_blob_bytes"),
    ):
        _check_bound(it_has, amount, unit, name, getattr(bounds.config, name))
    if len(whole.blobs) > MOST_BLOBS or _tallies.without_room({}, whole.tallies):
        raise refusal(f"{it_has} more blobs or counters than any store keeps")
    return len(state) + len(to_bytes(history)) + blob_size


def _check_totals(listing: Listing, bounds: Bounds, overwrite: bool, *, is_sharded: bool) -> None:
    """Nothing is evicted to make room for an archive. What it does not add to may be too large."""
    there, one = "with it there would be", "with it one owner would have"
    for _, total in listing.totals("sessions", "shard", overwrite):
        name = "max_sessions for each shard" if is_sharded else "max_sessions"
        _check_bound(there, total, "sessions", name, bounds.max_sessions)
    for _, total in listing.totals("bytes", "NULL", overwrite):
        _check_bound(there, total, "bytes", "max_total_bytes", bounds.config.max_total_bytes)
    for owner, total in listing.totals("sessions", "owner", overwrite):
        if quota := bounds.quota_of(to_text(owner)):
            _check_bound(one, total, "sessions", "their quota", quota.max_sessions)
        elif owner:
            _check_bound(one, total, "sessions", "max_sessions_per_owner", bounds.max_owned)
    for owner, total in listing.totals("bytes", "owner", overwrite):
        if quota := bounds.quota_of(to_text(owner)):
            _check_bound(one, total, "bytes", "their quota", quota.max_bytes)


def _check_bound(it_has: str, amount: int, unit: str, name: str, bound: int) -> None:
    if 0 < bound < amount:
        raise too_much(f"{it_has} {amount:,} {unit}, and {name} is {bound:,}")


def _check_disk(directory: Path, needed: int) -> None:
    existing = next(each for each in (directory, *directory.parents) if each.exists())
    if needed > (free := shutil.disk_usage(existing).free):
        problem = f"it needs {needed:,} bytes in {directory}, and {free:,} are free"
        raise too_much(problem, "Make room on that disk.")
