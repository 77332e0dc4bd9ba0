"""The steps that change one session. Each edits a draft, until saving it meets no conflict."""

from collections.abc import Callable, Mapping, Sequence

from attrs import Factory, define

from .._errors import Reason, SessionError
from . import _logs, _pieces, _tallies
from ._claims import READER, TRUST_AS_A_RULE, WRITER, Claims, reader_name
from ._cleanup import Cleanup, Removed
from ._head import FIXED_PARTS, STATE, Head, Key, damaged, new_uid
from ._locks import Hold, lost
from ._logs import Entry
from ._namespace import Namespace
from ._records import Draft, Records
from ._steps import Step
from ._tallies import Tallies


@define
class Commit:
    """All that a block changes."""

    tallies: Tallies = Factory(dict)  # Amounts to add.
    parts: Mapping[str, bytes] = Factory(dict)  # The state, and kept results.
    turns: Sequence[Entry] = ()
    changes: Sequence[Entry] = ()
    fills: bool = False  # Whether the session is no longer blank.
    ttl: int | None = None  # A new value for `Head.ttl`.
    files: _pieces.FilesChange | None = None  # Without it, the pieces that were added are dropped.
    clear: bool = False
    delete: bool = False
    reader: Hold | None = None  # A read-only block that moves on to this commit.


@define
class Released:
    draft: Draft
    tallies: Tallies | None = None  # The totals, if the commit added to them.
    refusal: SessionError | None = None  # Why nothing but tallies was committed.


class Writes:
    def __init__(
        self,
        namespace: Namespace,
        records: Records,
        claims: Claims,
        cleanup: Cleanup,
        now: Callable[[], int],
    ) -> None:
        self._namespace = namespace
        self._records = records
        self._claims = claims
        self._cleanup = cleanup
        self._now = now

    def add(self, key: Key, record_key: str, commit: Commit, removed: list[Removed]) -> Step[Draft]:
        """Commit without a lock, creating the session: a turn, or the state for a new handle."""
        draft = self._records.guess(record_key)
        rules = self._namespace.rules
        while True:
            now = self._now()
            head = draft.head
            if head.ending:
                draft.head = head.successor(key, new_uid(), now)
            elif head.is_damaged:
                if (yield from self._records.refresh(draft)):
                    continue
                raise damaged("record")
            elif (head.claims or now > rules.deadline(head)) and (
                yield from self._expire_if_due(draft, now, TRUST_AS_A_RULE, removed)
            ):
                continue
            if self._apply(draft, commit):
                yield from _logs.trim_characters(draft, self._records, rules)
            if (yield from self._records.save(draft, now=now)):
                return draft

    def acquire(self, hold: Hold, trust: float, may_queue: bool) -> Step[Draft | None]:
        """Try to take a claim. Return the session, or `None` if it is busy.

        A holder that was alive `trust` seconds ago is taken to be alive still.
        """
        records, claims = self._records, self._claims
        if claims.must_announce:
            yield from claims.announce()
        draft = records.guess(hold.record_key)
        while True:
            now = self._now()
            head = draft.head
            if head.ending and hold.create:
                hold.created = new_uid()
                head = draft.head = head.successor(hold.key, hold.created, now)
            elif (reason := head.reason_for(hold.uid)) or (head.is_damaged and not hold.is_upkeep):
                if (yield from records.refresh(draft)):
                    continue
                if reason:
                    raise self._namespace.rules.not_found(hold.key[1], reason)
                raise damaged("record")
            elif (head.claims or now > self._namespace.rules.deadline(head)) and (
                yield from self._expire_if_due(draft, now, trust, hold.removed)
            ):
                continue
            name = hold.name
            if name == READER:
                name = reader_name(head, _pieces.manifest_of(head))
                claims.give_up(hold.record_key, hold)
            elif head.claims and claims.is_behind_another(head, name):
                if (yield from self._queue(draft, hold, may_queue)):
                    return None
                continue
            claims.want(hold.record_key, name, hold)
            claims.add(head, name)
            if head.pieces:
                _pieces.drop_unneeded(draft, has_new_writer=name == WRITER, in_batches=True)
            # If a crash of the database loses a block's claim, its commit is refused.
            flush = head.uid == hold.created or hold.title is not None
            active_at = None if hold.is_upkeep else now
            if (yield from records.save(draft, now=active_at, read=hold.parts, flush=flush)):
                hold.is_stored = True
                if draft.found is not None or (yield from self._read_again(draft, hold, name)):
                    hold.uid = head.uid
                    return draft

    def _read_again(self, draft: Draft, hold: Hold, name: bytes) -> Step[bool]:
        """Fetch the parts that were lost with a reply. Return whether the claim covers them."""
        manifest = _pieces.manifest_of(draft.head)
        stored = yield from self._records.load(draft.key, hold.parts)
        draft.start_from(stored.record)
        draft.found = stored.found
        return self._claims.has(draft.head, name) and _pieces.manifest_of(draft.head) == manifest

    def _queue(self, draft: Draft, hold: Hold, may_queue: bool) -> Step[bool]:
        """Keep a place behind another process. Return False if the draft was out of date."""
        if self._claims.has(draft.head, hold.name) or not may_queue:
            return not (yield from self._records.refresh(draft))
        self._claims.want(hold.record_key, hold.name, hold)
        self._claims.add(draft.head, hold.name)
        is_queued = yield from self._records.save(draft, flush=False)
        hold.is_stored |= is_queued
        return is_queued

    def release(self, hold: Hold, commit: Commit) -> Step[Released]:
        """Commit and drop a claim. Raises if the session is gone or the claim was lost."""
        records, claims = self._records, self._claims
        if hold.name == READER:
            claims.give_up(hold.record_key, hold)
        draft = records.guess(hold.record_key)
        while True:
            if (yield from self._check_held(draft, hold)):
                continue
            head = draft.head
            if commit.files and not _pieces.are_all_there(head, commit.files.added):
                if (yield from records.refresh(draft)):
                    continue
                raise lost(hold)
            if hold.name != READER:
                claims.remove(head, hold.name)
            if head.claims:
                yield from claims.drop_stale(head, hold.record_key, TRUST_AS_A_RULE)
            released = self._add_tallies(draft, commit.tallies)
            if released.refusal is None and self._apply(draft, commit):
                yield from _logs.trim_characters(draft, records, self._namespace.rules)
            if commit.delete:
                if (yield from self._cleanup.end(draft, Reason.DELETED, hold.removed)):
                    return Released(draft)
                continue
            followed = commit.reader and self._follow(head, commit.reader)
            if head.pieces:
                _pieces.drop_unneeded(draft, in_batches=True)
            if (yield from records.save(draft, now=None if hold.is_upkeep else self._now())):
                if followed:
                    claims.give_up(hold.record_key, commit.reader, keep=followed)
                return released

    def add_piece(self, hold: Hold, content: bytes) -> Step[int]:
        """Store a piece of a blob for the writer's commit, and return its number."""
        draft = self._records.guess(hold.record_key)
        while True:
            if (yield from self._check_held(draft, hold)):
                continue
            number = _pieces.add(draft, content)
            # The commit is flushed, and is refused if a crash of the database has lost a piece.
            if (yield from self._records.save(draft, flush=False)):
                return number

    def drop_pieces(self, record_key: str) -> Step[bool]:
        """Drop a batch of the pieces that a release has left. Return whether there are more."""
        draft = self._records.guess(record_key)
        while True:
            if _pieces.has_more_to_drop(draft.head):
                _pieces.drop_batch(draft)
                if (yield from self._records.save(draft, flush=False)):
                    return _pieces.has_more_to_drop(draft.head)
            elif not (yield from self._records.refresh(draft)):
                return False

    def drop_unwanted(self, record_key: str) -> Step[None]:
        """Drop this store's claims that nobody wants any more.

        It always writes, so that a write of ours which is still on its way can no longer arrive.
        """
        draft = self._records.guess(record_key)
        while True:
            was_held = self._claims.has_any(draft.head)
            yield from self._claims.drop_stale(draft.head, record_key, TRUST_AS_A_RULE)
            if draft.head.pieces:
                _pieces.drop_unneeded(draft)
            if (yield from self._records.save(draft, now=self._now() if was_held else None)):
                return

    def _check_held(self, draft: Draft, hold: Hold) -> Step[bool]:
        """Raise if the hold is lost. Return whether the draft was out of date, and was replaced."""
        reason = draft.head.reason_for(hold.uid)
        if reason is None and (hold.name == READER or self._claims.has(draft.head, hold.name)):
            return False
        if (yield from self._records.refresh(draft)):
            return True
        if reason is None:
            raise lost(hold)
        raise self._namespace.rules.not_found(hold.key[1], reason)

    def _expire_if_due(
        self, draft: Draft, now: int, trust: float, removed: list[Removed]
    ) -> Step[bool]:
        """Drop stale claims, and end the session if it has expired. Return whether it had."""
        head = draft.head
        is_due = now > self._namespace.rules.deadline(head)
        yield from self._claims.drop_stale(head, draft.key, 0 if is_due else trust)
        if head.claims or not is_due:
            return False
        if (yield from self._cleanup.end(draft, Reason.EXPIRED, removed)):
            draft.start_from(draft.record)
        return True

    def _add_tallies(self, draft: Draft, amounts: Tallies) -> Released:
        if not amounts:
            return Released(draft)
        cipher = self._records.cipher
        stored = _tallies.read(draft.head, draft.key, cipher)
        # Blocks that ran side by side may each have seen room for their names.
        if refused := _tallies.without_room(stored, amounts):
            amounts = {name: amount for name, amount in amounts.items() if name not in refused}
        totals = _tallies.added(stored, amounts)
        _tallies.write(draft.head, draft.key, cipher, totals)
        return Released(draft, totals, _tallies.too_many() if refused else None)

    def _apply(self, draft: Draft, commit: Commit) -> bool:
        """Return whether the turns may have too many characters now."""
        head, rules = draft.head, self._namespace.rules
        if commit.clear:
            _logs.clear(draft)
            draft.drop += FIXED_PARTS
            head.has_state = False
            head.clears += 1
        if commit.parts:
            draft.parts.update(commit.parts)
            head.has_state |= STATE in commit.parts
        if commit.fills:
            head.is_blank = False
            head.commits += 1
        if commit.ttl is not None:
            head.ttl = commit.ttl
        if commit.files is not None:
            _pieces.commit(draft, commit.files)
        if commit.changes:
            _logs.add_changes(draft, commit.changes, rules)
        return _logs.add_turns(draft, commit.turns, rules)

    def _follow(self, head: Head, reader: Hold) -> bytes:
        """Keep this commit's blobs for a reader, and return the name of the claim that does."""
        name = reader_name(head, _pieces.manifest_of(head))
        self._claims.want(reader.record_key, name, reader)
        self._claims.add(head, name)
        return name
