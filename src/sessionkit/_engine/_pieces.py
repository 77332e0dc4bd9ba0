"""Which pieces of blobs a session keeps.

A piece is a numbered part that never changes. Only the writer adds pieces, and it ends with a
*manifest*: the piece that says which others make up which blob. A commit names the new manifest,
and the runs of pieces that it replaces. Those stay while a reader of an older manifest needs them.
"""

import json
from collections.abc import Sequence

from attrs import Factory, astuple, define

from ._claims import WRITER, manifests_being_read, names_in
from ._head import Head
from ._records import Draft

NO_MANIFEST = 0


def piece_name(number: int) -> str:
    return f"p{number}"


@define
class Pieces:
    manifest: int = NO_MANIFEST
    first_uncommitted: int = 1
    next_number: int = 1
    # Replaced runs: the first piece, the one after the last, and the manifest that replaced them.
    replaced: list[list[int]] = Factory(list)

    @classmethod
    def of(cls, head: Head) -> "Pieces":
        return cls(*json.loads(head.pieces)) if head.pieces else cls()

    def store_in(self, head: Head) -> None:
        head.pieces = json.dumps(astuple(self), separators=(",", ":")).encode()


def manifest_of(head: Head) -> int:
    return Pieces.of(head).manifest if head.pieces else NO_MANIFEST


def add(draft: Draft, content: bytes) -> int:
    pieces = Pieces.of(draft.head)
    number = pieces.next_number
    pieces.next_number += 1
    pieces.store_in(draft.head)
    draft.parts[piece_name(number)] = content
    return number


def commit(draft: Draft, manifest: bytes, replaced: Sequence[range]) -> None:
    """Keep the pieces that the writer has added, under this new manifest."""
    number = add(draft, manifest)
    pieces = Pieces.of(draft.head)
    if pieces.manifest != NO_MANIFEST:
        replaced = [*replaced, range(pieces.manifest, pieces.manifest + 1)]
    pieces.replaced += [[run.start, run.stop, number] for run in replaced]
    pieces.manifest = number
    pieces.first_uncommitted = pieces.next_number
    pieces.store_in(draft.head)


def drop_unneeded(draft: Draft, *, has_new_writer: bool = False) -> None:
    """Drop what no reader can ask for, and what a writer left without committing it."""
    pieces = Pieces.of(draft.head)
    being_read = manifests_being_read(draft.head)
    needed = []
    for run in pieces.replaced:
        first, stop, replaced_by = run
        if any(first <= manifest < replaced_by for manifest in being_read):
            needed.append(run)
        else:
            draft.drop += map(piece_name, range(first, stop))
    pieces.replaced = needed
    if has_new_writer or WRITER not in names_in(draft.head):
        draft.drop += map(piece_name, range(pieces.first_uncommitted, pieces.next_number))
        pieces.first_uncommitted = pieces.next_number
    pieces.store_in(draft.head)
