"""The revisions that a session keeps beside its current one, so that it can go back.

The commit that leaves a revision stores that revision's state as a part of its own. Its blobs stay
where they are, for as long as `_pieces.py` sees that a revision has their manifest.
"""

from bisect import insort
from operator import attrgetter

from ._draft import Draft
from ._head import Revision
from ._pieces import needed_by

_NUMBER = attrgetter("number")


def state_name(number: int) -> str:
    return f"s{number}"


def keep_previous(draft: Draft, state: bytes | None) -> None:
    """Keep the revision that this write leaves, with its state, and drop those beyond bounds."""
    head, config, left = draft.head, draft.bounds.config, draft.before.revision
    kept = list(head.kept)
    size = len(state or b"")
    manifest = draft.before.manifest
    insort(
        kept, Revision(left.number, left.parent, left.at, left.tool, size, manifest), key=_NUMBER
    )
    head.kept_size += size
    if state:
        draft.parts[state_name(left.number)] = state
    while len(kept) > config.undo_depth or (head.files and _has_too_many_bytes(draft, kept)):
        _forget(draft, kept.pop(0))
    head.kept = tuple(kept)


def go_to(draft: Draft, number: int) -> None:
    """Make a kept revision the current one. The caller stores its state and manifest."""
    head = draft.head
    (head.revision,) = (revision for revision in head.kept if revision.number == number)
    head.kept = tuple(revision for revision in head.kept if revision.number != number)
    _forget(draft, head.revision)


def _forget(draft: Draft, revision: Revision) -> None:
    draft.head.kept_size -= revision.state_size
    draft.remove_part(state_name(revision.number))


def _has_too_many_bytes(draft: Draft, kept: list[Revision]) -> bool:
    assert draft.head.files is not None
    runs = needed_by((revision.manifest for revision in kept), draft.head.files.replaced)
    return 0 < draft.bounds.config.max_blob_bytes < sum(run.size for run in runs)
