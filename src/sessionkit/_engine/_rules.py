"""The rules by which a session changes. Each edits a draft or raises, and does no I/O.

A rule may run several times, each on a new draft, until its write meets no conflict.
"""

from msgspec import Struct
from msgspec.structs import replace

from .._errors import Reason, SessionBusy
from . import _logs, _pieces, _revisions, _tallies
from ._head import (
    FIXED_PARTS,
    READER,
    STATE,
    UNKNOWN,
    WRITER,
    Claim,
    Draft,
    Ending,
    Head,
    Key,
    Removed,
    Revision,
    damaged,
    new_uid,
)
from ._holds import Hold, lost
from ._logs import Entry

# A time that lies further ahead than this came from a clock that was wrong, not from one that
# differs a little. In microseconds.
_MOST_SKEW = 3_600_000_000


class Taken(SessionBusy):
    """Another process has the lock."""


class Commit(Struct):
    """All that a block changes."""

    tallies: _tallies.Tallies = {}  # Amounts to add. A Struct copies its empty defaults.
    parts: dict[str, bytes] = {}  # The state, and kept results.
    turns: list[Entry] = []
    changes: list[Entry] = []
    fills: bool = False  # Whether the session is no longer blank.
    has_content: bool = False  # Whether the session has something that no revision shows.
    ttl: int | None = None  # A new value for `Head.ttl`.
    title: str | None = None
    files: _pieces.FilesChange | None = None  # Without it, the pieces that were added are dropped.
    clear: bool = False
    delete: bool = False
    is_rollback: bool = False
    reader: Hold | None = None  # A read-only block that moves on to this commit.
    revises: bool = False  # Whether it makes a new revision.
    rewound_to: int | None = None  # The revision from which the block went on.
    previous_state: bytes | None = None  # That of the revision which it leaves.
    tool: str | None = None


def record(draft: Draft, key: Key, question: str, answer: str) -> None:
    """Add a turn without taking the lock."""
    head = draft.head
    if head.ending or head.is_damaged or draft.is_overdue:
        _find_or_start(draft, key, create=True)
    draft.head.is_provisional = False
    _logs.add_turn(draft, (question, answer, draft.now))
    mark_active(draft)


def create(draft: Draft, key: Key, commit: Commit) -> None:
    """Start a session under a new handle."""
    _find_or_start(draft, key, create=True)
    _apply(draft, commit)
    mark_active(draft)


def acquire(draft: Draft, hold: Hold, may_queue: bool) -> None:
    """Add the hold's claim, and read its parts. Raises `Taken` if another's claim is ahead."""
    head = draft.head
    if head.ending or head.is_damaged or hold.uid or draft.is_overdue:
        _find_or_start(draft, hold.key, hold.create, hold)
        if draft.refusal:
            return
        head = draft.head
    if hold.name == READER:
        claim = _reader_claim(hold, head)
    else:
        claim = Claim(hold.holder, hold.name)
        if head.claims and next((c for c in head.claims if c.name == hold.name), claim) != claim:
            if claim in head.claims or not may_queue:
                raise Taken
            draft.refusal = Taken()
    hold.claims = ()  # An earlier run of this rule may have seen another manifest.
    add_claim(head, hold, claim)
    is_new = head.uid != draft.before.uid
    # If a crash of the database loses a block's claim, its commit is refused.
    draft.flush = is_new or (hold.title is not None and not draft.refusal)
    if draft.refusal:
        return
    if is_new:
        head.is_provisional = True
    else:
        draft.read = hold.parts
    if head.files and hold.name == WRITER:
        _pieces.drop_uncommitted(draft)
    if not hold.is_upkeep:
        mark_active(draft)


def release(draft: Draft, hold: Hold, commit: Commit) -> None:
    """Commit, and drop the hold's claim. Raises if the session is gone or the claim was lost."""
    head = draft.head
    _check_held(draft, hold)
    draft.drops_in_batches = True
    if commit.files and not _pieces.are_all_there(head.files, commit.files.added):
        raise lost(hold)
    if hold.name != READER:  # Readers share a claim, which goes once none of them wants it.
        place = head.claims.index(hold.claims[0])
        head.claims = head.claims[:place] + head.claims[place + 1 :]
    if commit.is_rollback and hold.passed_a_cap and head.is_provisional and not head.claims:
        return _take_back(draft)  # It would cost another session its place.
    if head.is_provisional:  # A copy, a named lock and an edit that fails all leave that as it is.
        is_block = hold.title is None and not hold.is_upkeep
        head.is_provisional = not is_block or (commit.is_rollback and bool(head.claims))
    if commit.tallies:
        # Blocks that ran side by side may each have seen room for their names, so look again.
        stored = _tallies.read(head, draft.key, draft.cipher)
        total = _tallies.with_room(stored, commit.tallies, may_leave_out=commit.is_rollback)
        _tallies.write(head, draft.key, draft.cipher, total)
    _apply(draft, commit)
    if commit.delete:
        return end(draft, Ending(Reason.DELETED, draft.now))
    if head.files and hold.name == WRITER:
        _pieces.drop_uncommitted(draft)
    if commit.reader and commit.reader.claims:  # This keeps the commit's blobs for it.
        add_claim(head, commit.reader, _reader_claim(commit.reader, head))
    if not hold.is_upkeep:
        mark_active(draft)


def add_claim(head: Head, hold: Hold, claim: Claim) -> None:
    """It becomes the last of the hold's. Other readers may have put it in the head already."""
    hold.claims = (*filter(claim.__ne__, hold.claims), claim)
    if claim not in head.claims:
        head.claims += (claim,)


def add_piece(draft: Draft, hold: Hold, content: bytes) -> None:
    """Store a piece of a blob for the writer's commit. It gets the highest number so far."""
    _check_held(draft, hold)
    _pieces.add(draft, content)
    draft.flush = False  # The commit is flushed, and is refused if a crash has lost a piece.


def let_go(draft: Draft, holder: str) -> None:
    """Write the record without the claims that nobody wants, as every write does.

    After this, a write of ours that is still on its way can no longer arrive.
    """
    if not draft.head.ending and any(claim.holder == holder for claim in draft.before.claims):
        mark_active(draft)


def mark_active(draft: Draft) -> None:
    head, now = draft.head, draft.now
    draft.is_newest = True
    if now > head.last_active:
        head.last_active = now
    elif now < head.last_active - _MOST_SKEW:
        head.last_active = now
        head.aged_from = min(head.aged_from, now)


def end(draft: Draft, ending: Ending) -> None:
    """Turn a session into the record of its ending."""
    head = draft.head
    had_content = bool(head.has_content or head.next_turn or head.next_change or head.title)
    draft.ended = Removed(draft.key, head, ending)
    if (state := draft.parts.get(STATE)) is not None:
        draft.ended.state = draft.cipher.seal(state, draft.key, head.uid, STATE)
    draft.head = Head(replace(ending, had_content=had_content), head.earlier_versions)
    draft.parts = {}
    draft.drop = []
    draft.drop_all = True
    draft.is_newest = True


def _take_back(draft: Draft) -> None:
    """End a session as if it had never started. Only the ending before it is remembered."""
    previous = draft.head.previous_ending or UNKNOWN
    end(draft, UNKNOWN)
    draft.head.ending = replace(previous, had_content=False)  # Its block has been told.


def finish(draft: Draft) -> None:
    """What follows every rule: drop the parts that nobody needs, and add up the size."""
    head = draft.head
    head.size = head.state_size + head.turn_bytes + head.kept_size
    if head.ending:
        if head.uid and not head.claims:  # A session was being prepared here, and never came.
            draft.head = Head(head.ending, head.earlier_versions)
            draft.drop_all = True
    elif head.files:
        head.size += head.files.size + _pieces.drop_unneeded(draft)


def _find_or_start(draft: Draft, key: Key, create: bool, hold: Hold | None = None) -> None:
    """End the session if it has expired, and then start one or refuse if there is none."""
    head, bounds = draft.head, draft.bounds
    if head.is_damaged and not (hold and hold.is_upkeep):
        raise damaged("record")
    if not head.ending and draft.now > head.deadline(bounds):
        own = Claim(hold.holder, hold.name) if hold else None  # Its place in the queue.
        is_new_use = not (hold and (hold.uid or hold.is_upkeep))
        if all(claim == own for claim in head.claims):
            end(draft, head.expiry(bounds))
        elif draft.now > head.aged_from + bounds.max_age and is_new_use:
            # Blocks that overlap must not keep it alive for ever, but those that are open finish.
            raise bounds.not_found(key[1], Reason.EXPIRED)
    if draft.head.ending and create:
        draft.drop_all |= bool(draft.head.uid)
        draft.head = draft.head.successor(key, new_uid(), draft.now)
    elif reason := draft.head.reason_for(hold.uid if hold else None):
        draft.refusal = bounds.not_found(key[1], reason)
        if not draft.ended:
            raise draft.refusal


def _reader_claim(hold: Hold, head: Head) -> Claim:
    return Claim(hold.holder, READER + head.uid[:8], head.manifest)


def _check_held(draft: Draft, hold: Hold) -> None:
    head = draft.head
    if (head.ending or head.uid != hold.uid) and (reason := head.reason_for(hold.uid)):
        raise draft.bounds.not_found(hold.key[1], reason)
    if hold.name != READER and not (hold.claims and hold.claims[0] in head.claims):
        raise lost(hold)


def _apply(draft: Draft, commit: Commit) -> None:
    head = draft.head
    if commit.clear:
        _logs.clear(draft)
        draft.drop += FIXED_PARTS
        head.state_size = 0
    if commit.clear or commit.rewound_to is not None:
        head.clears += 1
    draft.parts.update(commit.parts)
    if (state := commit.parts.get(STATE)) is not None:
        head.state_size = len(state)
        if not state:  # It goes back to a revision that had none.
            del draft.parts[STATE]
            draft.drop.append(STATE)
    if commit.fills:
        head.is_blank = False
        head.commits += 1
    head.has_content |= commit.has_content or commit.revises
    if commit.ttl is not None:
        head.ttl = commit.ttl
    if commit.title is not None:
        head.title = draft.seal("title", commit.title)
    if commit.files is not None:
        _pieces.commit(draft, commit.files)
    if commit.revises or commit.rewound_to not in (None, head.revision.number):
        _revise(draft, commit)
    if commit.changes:
        _logs.add_changes(draft, commit.changes)
    for turn in commit.turns:
        _logs.add_turn(draft, turn)


def _revise(draft: Draft, commit: Commit) -> None:
    head = draft.head
    base = head.revision.number if commit.rewound_to is None else commit.rewound_to
    if head.kept or draft.bounds.config.undo_depth:
        _revisions.keep_current(draft, commit.previous_state)
    if commit.files and commit.rewound_to is not None:
        _revisions.note_returns(draft, commit.files.pieces)
    if not commit.revises:
        return _revisions.go_to(draft, base)
    tool = draft.seal("tool", commit.tool) if commit.tool else b""
    head.revision = Revision(head.next_revision, base, draft.now, tool)
    head.next_revision += 1
    if head.kept:
        _revisions.drop_oldest(draft)
