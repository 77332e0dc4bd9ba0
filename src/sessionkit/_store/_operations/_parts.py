"""The names of a session's stored parts, which a backend cannot list."""

from ..._engine import _logs
from ..._engine._drivers import Driver
from ..._engine._engine import Engine
from ..._engine._head import FIXED_PARTS, Draft, Head
from ..._engine._pieces import NO_FILES, piece_name
from ..._engine._revisions import state_name
from ..._files._manifest import Manifest


async def committed_pieces(engine: Engine, io: Driver, draft: Draft) -> tuple[Head, list[str]]:
    """A head no older than the draft's, and the pieces that it keeps for any commit or reader."""
    while draft.head.manifest and piece_name(draft.head.manifest) not in draft.asked:
        draft = await engine.records.load(io, draft.key, [piece_name(draft.head.manifest)])
    files = draft.head.files or NO_FILES
    numbers = [number for run in files.replaced for number in range(run.first, run.stop)]
    if files.manifest:
        manifest = Manifest.decode(draft.opened_parts().get(piece_name(files.manifest), b""))
        numbers += [files.manifest, *manifest.pieces()]
    return draft.head, list(map(piece_name, numbers))


def other_parts(head: Head) -> list[str]:
    """The names of all parts that a session may have, but for its pieces."""
    states = [state_name(revision.number) for revision in head.kept]
    return [*FIXED_PARTS, *states, *_logs.names(head, head.next_turn, changes=True)]
