"""Which pieces of blobs a session keeps.

A piece is a numbered part that never changes. Only the writer adds pieces, and it ends with a
*manifest*: the piece that says which others make up which blob. A commit names the new manifest,
and the runs of pieces that it replaces. Those stay while a reader or a kept revision has a
manifest from the time in which they were in use.
"""

import os
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence, Set

from attrs import Factory, define
from msgspec.structs import replace

from ._head import ARRIVING, WRITER, Draft, Files, Revision, Run

NO_FILES = Files()
BATCH = (
    32  # Pieces to drop in one of a block's writes, so that the database is never busy for long.
)
_UNNEEDED = 0  # As `Run.until`.


def piece_name(number: int) -> str:
    return f"p{number}"


def runs_of(numbers: Iterable[int]) -> list[range]:
    """The same numbers in the same order, with consecutive ones joined."""
    runs: list[range] = []
    for number in numbers:
        if runs and runs[-1].stop == number:
            runs[-1] = range(runs[-1].start, number + 1)
        else:
            runs.append(range(number, number + 1))
    return runs


@define
class FilesChange:
    """What a commit does to the pieces."""

    manifest: bytes
    size: int  # Of the content that it names.
    pieces: Set[int]  # All that it names.
    added: Sequence[int] = ()  # All that the writer has added.
    replaced: Sequence[tuple[range, int]] = ()  # The runs that it no longer names, and their bytes.
    stamp: int = Factory(lambda: int.from_bytes(os.urandom(6)))


def add(draft: Draft, content: bytes) -> int:
    files = draft.head.files or NO_FILES
    draft.head.files = replace(files, next_number=files.next_number + 1)
    draft.parts[piece_name(files.next_number)] = content
    return files.next_number


def are_all_there(files: Files | None, added: Sequence[int]) -> bool:
    """Whether a writer's pieces are still stored. A crash of the database may have lost some."""
    files = files or NO_FILES
    uncommitted = range(files.first_uncommitted, files.next_number)
    return len(set(added)) == len(added) and all(number in uncommitted for number in added)


def commit(draft: Draft, change: FilesChange) -> None:
    """Make this the current manifest, and drop the uncommitted pieces that it does not name."""
    old = draft.head.files or NO_FILES
    number = add(draft, change.manifest)
    unnamed = sorted(set(range(old.first_uncommitted, number)) - change.pieces)
    # An undo brings pieces back.
    replaced = [run for run in old.replaced if run.first not in change.pieces]
    replaced += [Run(run.start, run.stop, size, number) for run, size in change.replaced]
    replaced += [Run(run.start, run.stop, 0, _UNNEEDED) for run in runs_of(unnamed)]
    if old.manifest:
        replaced.append(Run(old.manifest, old.manifest + 1, 0, number))
    after = number + 1
    draft.head.files = Files(number, change.stamp, change.size, after, after, tuple(replaced))


def drop_uncommitted(draft: Draft) -> None:
    files = draft.head.files
    if files is not None and files.first_uncommitted < files.next_number:
        replaced = (*files.replaced, Run(files.first_uncommitted, files.next_number, 0, _UNNEEDED))
        draft.head.files = replace(files, first_uncommitted=files.next_number, replaced=replaced)


def _count_within(manifests: Sequence[int], run: Run) -> int:
    """How many of these sorted manifests are from a run's time."""
    return bisect_left(manifests, run.until) - bisect_left(manifests, run.first)


def kept_for(revisions: Sequence[Revision], runs: Iterable[Run]) -> list[Run]:
    """Those of the replaced runs that one of these revisions names."""
    manifests = sorted(each.manifest for each in revisions)
    lacking = Counter(first for each in revisions for first in each.lacks)
    return [run for run in runs if _count_within(manifests, run) > lacking.get(run.first, 0)]


def drop_unneeded(draft: Draft) -> int:
    """Drop what nobody can ask for. Return the bytes that are kept for revisions."""
    head = draft.head
    if not any(claim.name[0] in (WRITER, ARRIVING) for claim in head.claims):
        drop_uncommitted(draft)
    if head.files is None or not (replaced := head.files.replaced):
        return 0
    for_revisions = kept_for(head.kept, replaced)
    needed = set(for_revisions)
    being_read = sorted(claim.manifest for claim in head.claims)
    left, room = [], BATCH if draft.drops_in_batches else head.files.next_number
    for run in replaced:
        if run in needed or _count_within(being_read, run) > 0:
            left.append(run)
            continue
        dropped = range(run.first, run.stop)[:room]
        draft.drop += map(piece_name, dropped)
        room -= len(dropped)
        if run.first + len(dropped) < run.stop:
            left.append(Run(run.first + len(dropped), run.stop, 0, _UNNEEDED))
    head.files = replace(head.files, replaced=tuple(left))
    return sum(run.size for run in for_revisions)


def has_more_to_drop(files: Files) -> bool:
    return any(run.until == _UNNEEDED for run in files.replaced)


def drop_batch(draft: Draft) -> None:
    """The rule for what a block's last write has left."""
    draft.drops_in_batches = True
    draft.flush = False
