"""Storing a whole session that comes from elsewhere: a fork, or one from an archive.

It appears with one write. Its pieces of blobs are stored before that, where nobody sees them: on a
record that reads as ended, or uncommitted under the writer's claim on the session that it replaces.
"""

from collections.abc import Callable, Collection, Sequence

from attrs import Factory, define

from .._errors import Reason
from . import _logs, _pieces, _tallies
from ._claims import ARRIVING, WRITER, Claims
from ._head import FIXED_PARTS, STATE, Head, Key, new_uid, record_key
from ._locks import Hold
from ._logs import Entry
from ._namespace import Namespace
from ._pieces import FilesChange, Pieces
from ._records import Draft, Records
from ._steps import Step
from ._tallies import Tallies


@define(kw_only=True)
class Copy:
    """What a session holds besides its files. Times are as in `Head`."""

    key: Key
    created_at: int
    aged_from: int
    last_active: int
    ttl: int
    is_blank: bool
    state: bytes | None
    first_turn: int
    turns: Sequence[Entry]
    changes: Sequence[Entry]
    tallies: Tallies = Factory(dict)

    def head(self, before: Head, uid: bytes) -> Head:
        """Its head without turns and changes, in the place of an ended session."""
        head = before.successor(self.key, uid, self.last_active)
        head.created_at = self.created_at
        head.aged_from = self.aged_from
        head.ttl = self.ttl
        head.is_blank = self.is_blank
        head.has_state = self.state is not None
        head.first_turn = self.first_turn
        head.next_turn = self.first_turn
        return head


class PlaceTaken(Exception):
    """Another session is under the key, or somebody has removed what was prepared there."""


class Arrival:
    """The steps for one session. `replacing` is the writer's hold on the one in its place."""

    def __init__(
        self,
        namespace: Namespace,
        records: Records,
        claims: Claims,
        copy: Copy,
        replacing: Hold | None,
    ) -> None:
        self._namespace = namespace
        self._records = records
        self._claims = claims
        self._copy = copy
        self._replacing = replacing
        self._first_piece: int | None = None  # Set once it has been prepared.
        self.record_key = record_key(copy.key)
        self.uid = new_uid()

    def prepare(self) -> Step[None]:
        """Make room for pieces. A claim keeps the sweep from them, and from the new workspace."""

        def edit(draft: Draft) -> None:
            if self._replacing is None:
                draft.head.uid = self.uid
                draft.head.pieces = b""
            elif draft.head.is_damaged:  # Its parts cannot be named later.
                draft.drop_all = True
            self._claims.add(draft.head, ARRIVING + self.uid)

        if self._claims.must_announce:
            yield from self._claims.announce()
        self._claims.want(self.record_key, ARRIVING + self.uid, self)
        head = yield from self._save(edit)
        self._first_piece = Pieces.of(head).next_number

    def add_piece(self, content: bytes) -> Step[int]:
        head = yield from self._save(lambda draft: _pieces.add(draft, content))
        return Pieces.of(head).next_number - 1

    def complete(self, manifest: bytes | None, old_pieces: Collection[int] | None) -> Step[Draft]:
        """Make the session visible, as the newest in the order, with its own times.

        `old_pieces` are those that the replaced session's manifest names, if that is known.
        """
        draft = self._records.guess(self.record_key)
        while True:
            yield from self._check_place(draft)
            self._fill(draft, manifest, old_pieces)
            if (yield from self._records.save(draft, now=self._copy.last_active)):
                return draft

    def give_up(self) -> None:
        """Call this in the end, before the hold is released."""
        self._claims.give_up(self.record_key, self)

    def undo(self) -> Step[bool]:
        """Remove what was prepared. Return False if the session has arrived after all.

        On a session that was to be replaced, releasing the hold drops the pieces.
        """
        draft = yield from self._records.load(self.record_key)
        if draft.head.uid != self.uid:
            return True
        return bool(draft.head.ending) and (yield from self._records.remove(draft))

    def _save(self, edit: Callable[[Draft], object]) -> Step[Head]:
        draft = self._records.guess(self.record_key)
        while True:
            yield from self._check_place(draft)
            edit(draft)
            if (yield from self._records.save(draft, for_uid=self.uid)):
                return draft.head

    def _check_place(self, draft: Draft) -> Step[None]:
        while not self._is_ours(draft.head):
            if not (yield from self._records.refresh(draft)):
                raise PlaceTaken
        if self._first_piece is not None:
            draft.drop_all = False

    def _is_ours(self, head: Head) -> bool:
        if self._replacing is not None:
            return head.uid == self._replacing.uid and self._claims.has(head, WRITER)
        if self._first_piece is None:
            return bool(head.ending)
        has_its_pieces = Pieces.of(head).first_uncommitted == self._first_piece
        return bool(head.ending) and head.uid == self.uid and has_its_pieces

    def _earlier_pieces(self, head: Head, in_manifest: Collection[int] | None) -> Collection[int]:
        assert self._first_piece is not None
        if in_manifest is None:
            return range(1, self._first_piece)
        pieces = Pieces.of(head)
        earlier = {pieces.manifest, *in_manifest}
        earlier.update(range(pieces.first_uncommitted, self._first_piece))
        for run in pieces.replaced:
            earlier.update(range(run.first, run.stop))
        return earlier

    def _fill(
        self, draft: Draft, manifest: bytes | None, old_pieces: Collection[int] | None
    ) -> None:
        copy, rules, before = self._copy, self._namespace.rules, draft.head
        if self._first_piece is None or manifest is None:
            draft.drop_all = True
        elif self._replacing is not None:
            _logs.clear(draft)
            draft.drop += FIXED_PARTS
            draft.drop += map(_pieces.piece_name, self._earlier_pieces(before, old_pieces))
        ended = before if before.ending else before.ended(Reason.DELETED)
        head = draft.head = copy.head(ended, self.uid)
        if manifest is not None:
            next_number = Pieces.of(before).next_number
            Pieces(next_number=next_number, first_uncommitted=next_number).store_in(head)
            _pieces.commit(draft, FilesChange(manifest, (), ()))
        if copy.state is not None:
            draft.parts[STATE] = copy.state
        if copy.tallies:
            _tallies.write(head, self.record_key, self._records.cipher, copy.tallies)
        _logs.add_turns(draft, copy.turns, rules)
        _logs.add_changes(draft, copy.changes, rules)
