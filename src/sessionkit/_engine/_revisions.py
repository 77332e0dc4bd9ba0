"""The revisions that a session keeps beside its current one, so that it can go back.

The commit that leaves a revision stores that revision's state as a part of its own. Its blobs stay
where they are, for as long as `_pieces.py` sees that a revision has their manifest.
"""

from collections.abc import Set
from operator import attrgetter

from msgspec.structs import replace

from ._head import Draft, Revision
from ._pieces import NO_FILES, kept_for


def state_name(number: int) -> str:
    return f"s{number}"


def keep_current(draft: Draft, state: bytes | None) -> None:
    """Keep the revision that this write leaves, with its state."""
    head, left, size = draft.head, draft.head.revision, len(state or b"")
    left = Revision(left.number, left.parent, left.at, left.tool, size, draft.before.manifest)
    head.kept += (left,)
    if left.number != head.next_revision - 1:  # An undo had gone back to it.
        head.kept = tuple(sorted(head.kept, key=attrgetter("number")))
    head.kept_size += size
    if state:
        draft.parts[state_name(left.number)] = state


def note_returns(draft: Draft, pieces: Set[int]) -> None:
    """Where an undo brings pieces back, the revisions from in between must not keep them later."""
    returned = [run for run in (draft.before.files or NO_FILES).replaced if run.first in pieces]

    def noted(revision: Revision) -> Revision:
        lacks = (run.first for run in returned if run.until <= revision.manifest)
        return replace(revision, lacks=(*revision.lacks, *lacks))

    draft.head.kept = tuple(map(noted, draft.head.kept))


def go_to(draft: Draft, number: int) -> None:
    """Make a kept revision the current one. The caller stores its state and manifest."""
    head = draft.head
    (head.revision,) = (revision for revision in head.kept if revision.number == number)
    head.kept = tuple(revision for revision in head.kept if revision.number != number)
    _drop_state(draft, head.revision)


def drop_oldest(draft: Draft) -> None:
    """Bring the kept revisions within their bounds."""
    head, depth = draft.head, draft.bounds.config.undo_depth
    while len(head.kept) > depth or (head.files and _has_too_many_bytes(draft)):
        drop_one(draft)


def drop_one(draft: Draft) -> None:
    _drop_state(draft, draft.head.kept[0])
    draft.head.kept = draft.head.kept[1:]


def _drop_state(draft: Draft, revision: Revision) -> None:
    draft.head.kept_size -= revision.state_size
    draft.remove_part(state_name(revision.number))


def _has_too_many_bytes(draft: Draft) -> bool:
    runs = kept_for(draft.head.kept, (draft.head.files or NO_FILES).replaced)
    return 0 < draft.bounds.config.max_blob_bytes < sum(run.size for run in runs)
