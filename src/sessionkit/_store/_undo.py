"""Taking an open block back to one of its session's revisions."""

from .. import _arguments
from .._engine import _head
from .._engine._drivers import Driver
from .._engine._encryption import Cipher
from .._engine._head import Head
from .._engine._holds import Hold
from .._engine._revisions import state_name
from .._errors import MissingState
from .._files._manifest import Manifest
from .._files._stored import StoredFiles
from .._values import Revision, moment
from ._shared import Shared
from ._transaction import Rewound, Transaction, loading, saving


def _by_number(head: Head) -> dict[int, _head.Revision]:
    return {revision.number: revision for revision in (*head.kept, head.revision)}


def revisions_in(cipher: Cipher, key: str, head: Head) -> list[Revision]:
    return [
        Revision(
            number=number,
            parent=each.parent,
            at=moment(head.created_at if each.at is None else each.at),
            tool=cipher.unseal_text(each.tool, key, head.uid, "tool") or None,
        )
        for number, each in sorted(_by_number(head).items(), key=lambda item: -item[0])
    ]


def revisions_of(block: Transaction) -> list[Revision]:
    block.check()
    return revisions_in(block.shared.engine.cipher, block.record_key, block.head)


def ancestor(block: Transaction, steps: int) -> int:
    """The number of the revision that is so many steps before the block's."""
    block.check_writable()
    if isinstance(steps, int) and steps < 1:
        raise ValueError(f"steps must be 1 or more, not {steps}.")
    revisions, number = _by_number(block.head), block.revision
    for taken in range(_arguments.whole_number("steps", steps)):
        parent = revisions[number].parent
        if parent is None or parent not in revisions:
            reach = f"only {taken} step{'s' * (taken > 1)} can" if taken else "nothing can"
            raise _not_kept(block.shared, f"From revision {block.revision}, {reach} be undone.")
        number = parent
    return number


def _not_kept(shared: Shared, problem: str) -> MissingState:
    cause = "" if shared.config.undo_depth else " This store keeps no revisions: undo_depth is 0."
    return MissingState(f"{problem}{cause} Nothing was changed.")


async def read_revision(
    shared: Shared, io: Driver, hold: Hold, head: Head, number: int
) -> tuple[bytes | None, Manifest]:
    """The state and manifest of a revision other than the current one. `hold` is a writer's."""
    revisions = _by_number(head)
    if type(number) is not int:
        _arguments.whole_number("revision", number)
    if (revision := revisions.get(number)) is None:
        kept = ", ".join(map(str, sorted(revisions)[-50:]))
        raise _not_kept(shared, f"Revision {number} is not kept. These are: {kept}.")
    state = None
    if revision.state_size:
        reads = await shared.engine.reading(io)
        state = await reads.kept_part(io, hold, state_name(number), "revision")
    return state, await StoredFiles(shared.engine, hold).manifest(io, revision.manifest)


async def rewind(block: Transaction, io: Driver, number: int) -> None:
    """All that can fail comes before the block is changed."""
    block.check_writable()
    shared, head, codec = block.shared, block.head, block.shared.codec
    if type(number) is int and number == head.revision.number:
        stored = block.stored_state
        manifest = await StoredFiles(shared.engine, block.hold).manifest(io, head.manifest)
    else:
        stored, manifest = await read_revision(shared, io, block.hold, head, number)
    state, foreign = await loading(io, codec.load, stored)
    if stored is not None:  # What migrations make of it is still the same revision.
        stored = (
            await saving(io, lambda brief: codec.encode(state, stored, foreign, brief)) or stored
        )
    if head.files or block.used_files:
        await block.files().manifest(io)
        block.files().replace_all(manifest)
    block.start_from(state, foreign)
    block.rewound = Rewound(number, stored, manifest)
    block.is_handed_out = False
