"""Which pieces of blobs a session keeps.

A piece is a numbered part that never changes. Only the writer adds pieces, and it ends with a
*manifest*: the piece that says which others make up which blob. A commit names the new manifest,
and the runs of pieces that it replaces. Those stay while a reader of an older manifest needs them.

The head holds all this as numbers between spaces. Most of the time nothing waits to be committed
or dropped, and then there are only three, so that a block which uses no blob need not read them.
"""

import os
from collections.abc import Iterable, Sequence

from attrs import Factory, define

from ._claims import WRITER, manifests_being_read, names_in
from ._head import Head
from ._records import Draft

NO_MANIFEST = 0
BATCH = 32  # Pieces to drop in one write, so that the database is never busy for long.
_UNNEEDED = 0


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
    added: Sequence[int]  # All that the writer has added.
    replaced: Sequence[int]  # Those that the new manifest does not need, added ones included.
    stamp: int = Factory(lambda: int.from_bytes(os.urandom(6)))


@define
class Run:
    """Consecutive pieces that have been replaced."""

    first: int
    stop: int
    replaced_by: int  # The first manifest without them, or `_UNNEEDED` once nobody reads them.


@define
class Pieces:
    manifest: int = NO_MANIFEST
    stamp: int = 0  # Random for each manifest, since a failover can make a number come twice.
    next_number: int = 1
    first_uncommitted: int = 1
    replaced: list[Run] = Factory(list)

    @classmethod
    def of(cls, head: Head) -> "Pieces":
        if not head.pieces:
            return cls()
        manifest, stamp, next_number, *rest = map(int, head.pieces.split())
        first_uncommitted = rest[0] if rest else next_number
        replaced = [Run(*rest[start : start + 3]) for start in range(1, len(rest), 3)]
        return cls(manifest, stamp, next_number, first_uncommitted, replaced)

    def store_in(self, head: Head) -> None:
        numbers = [self.manifest, self.stamp, self.next_number]
        if self.replaced or self.first_uncommitted < self.next_number:
            numbers.append(self.first_uncommitted)
            for run in self.replaced:
                numbers += run.first, run.stop, run.replaced_by
        head.pieces = " ".join(map(str, numbers)).encode()


def manifest_of(head: Head) -> int:
    return int(head.pieces.partition(b" ")[0]) if head.pieces else NO_MANIFEST


def add(draft: Draft, content: bytes) -> int:
    pieces = Pieces.of(draft.head)
    number = pieces.next_number
    pieces.next_number += 1
    pieces.store_in(draft.head)
    draft.parts[piece_name(number)] = content
    return number


def are_all_there(head: Head, added: Sequence[int]) -> bool:
    """Whether a writer's pieces are still stored. A crash of the database may have lost some."""
    pieces = Pieces.of(head)
    uncommitted = range(pieces.first_uncommitted, pieces.next_number)
    return len(set(added)) == len(added) and all(number in uncommitted for number in added)


def commit(draft: Draft, change: FilesChange) -> None:
    """Keep the pieces that the writer has added, under this new manifest."""
    number = add(draft, change.manifest)
    pieces = Pieces.of(draft.head)
    # A piece whose write seemed to fail may have arrived, and then the writer does not know it.
    replaced = set(range(pieces.first_uncommitted, number)).difference(change.added)
    replaced.update(change.replaced)
    if pieces.manifest != NO_MANIFEST:
        replaced.add(pieces.manifest)
    pieces.replaced += [Run(run.start, run.stop, number) for run in runs_of(sorted(replaced))]
    pieces.manifest = number
    pieces.stamp = change.stamp
    pieces.first_uncommitted = pieces.next_number
    pieces.store_in(draft.head)


def _is_settled(head: Head) -> bool:
    return head.pieces.count(b" ") <= 2


def drop_unneeded(draft: Draft, *, has_new_writer: bool = False, in_batches: bool = False) -> None:
    """Drop what no reader can ask for, and what a writer left without committing it.

    With `in_batches`, all but the first batch are left for `drop_batch`.
    """
    if _is_settled(draft.head):
        return
    pieces = Pieces.of(draft.head)
    being_read = manifests_being_read(draft.head)
    for run in pieces.replaced:
        if not any(run.first <= manifest < run.replaced_by for manifest in being_read):
            run.replaced_by = _UNNEEDED
    has_uncommitted = pieces.first_uncommitted < pieces.next_number
    if has_uncommitted and (has_new_writer or WRITER not in names_in(draft.head)):
        pieces.replaced.append(Run(pieces.first_uncommitted, pieces.next_number, _UNNEEDED))
        pieces.first_uncommitted = pieces.next_number
    _drop(draft, pieces, BATCH if in_batches else pieces.next_number)


def has_more_to_drop(head: Head) -> bool:
    if _is_settled(head):
        return False
    return any(run.replaced_by == _UNNEEDED for run in Pieces.of(head).replaced)


def drop_batch(draft: Draft) -> None:
    _drop(draft, Pieces.of(draft.head), BATCH)


def _drop(draft: Draft, pieces: Pieces, limit: int) -> None:
    for run in pieces.replaced:
        if run.replaced_by == _UNNEEDED:
            dropped = range(run.first, run.stop)[:limit]
            draft.drop += map(piece_name, dropped)
            run.first += len(dropped)
            limit -= len(dropped)
    pieces.replaced = [run for run in pieces.replaced if run.first < run.stop]
    pieces.store_in(draft.head)
