"""A session as an open block sees it. Nothing here is stored until the block ends."""

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, NoReturn

from .. import _arguments
from .._errors import SessionBusy, SessionError, StateError, shorten
from .._system._files import AnyPath
from .._system._resuming import run
from .._values import Change, S, Turn, moment
from ..backends._interface import Commit, Entry, Key, Opened, Tallies
from . import _history, _tallies
from ._core import Core
from ._drivers import BLOCKING, Awaiting, Scope
from ._lock import NamedLock
from ._reads import SessionReads
from ._resources import Resource, Shelf
from ._workspaces import file_in

if TYPE_CHECKING:
    from ._block import Block

REVERSED_DECORATORS = (
    "Put @sessions.inject below the framework's own decorator, directly above the function."
)
_READ_ONLY = "This session was opened read-only, so nothing was changed. Change it inside `with session.edit() as s:`."


class Session(Generic[S]):
    """One session, for the length of a `with` or `async with` block. After it, every use raises `SessionError`."""

    def __init__(self, core: Core, key: Key, opened: Opened, readonly: bool) -> None:
        self._core, self._key, self._opened, self._readonly = core, key, opened, readonly
        self._state: S
        self._state, self._foreign = core.codec.load(opened.state)
        self._as_read: str | None = None  # A read-only block's state when it was first handed out.
        self._was_changed = False
        self._turns: list[Entry] = []
        self._changes: list[Entry] = []
        self._tallies: Tallies = {}
        self._clears = opened.clears
        self._is_deleted = False
        self._used: dict[Resource, Shelf] = {}
        self._discarded: list[Resource] = []  # To close when the block ends.
        self._outer: Session[Any] | None = None
        self._is_open = True

    def __repr__(self) -> str:
        return f"<Session {shorten(self.id)}>"

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> NoReturn:
        raise TypeError(
            f"A Session cannot be an argument that the model fills in. {REVERSED_DECORATORS}"
        )

    @property
    def id(self) -> str:
        return self._key[1]

    @property
    def owner(self) -> str | None:
        return self._key[0] or None

    @property
    def created_at(self) -> datetime:
        return moment(self._opened.created_at)

    @property
    def is_new(self) -> bool:
        """Whether this block created the session."""
        return self._opened.is_new

    @property
    def state(self) -> S:
        """Change it in place or assign to it. A clean exit stores it."""
        self._check()
        if self._readonly and self._as_read is None:
            self._as_read = self._core.codec.to_json(self._state)
        return self._state

    @state.setter
    def state(self, value: S) -> None:
        self._check_writable()
        self._state = value

    def record(self, question: str, answer: str) -> None:
        """Add a turn at a clean exit."""
        self._check()
        core = self._core
        self._turns.append(
            _history.turn_entry(question, answer, core.config.max_history_chars, core.steps.now())
        )

    def history(self) -> list[Turn]:
        """All turns, this block's own included, oldest first."""
        return run(SessionReads(self, lambda: BLOCKING).history())

    def recent_history(self, n: int, *, max_chars: int | None = None) -> list[Turn]:
        """The last `n` turns, oldest first, back to the first that does not fit whole in `max_chars`."""
        return run(SessionReads(self, lambda: BLOCKING).recent_history(n, max_chars=max_chars))

    def record_change(self, tool: str, summary: str | None = None) -> None:
        """Add to the change log at a clean exit. A summary is cut at 4,000 characters."""
        self._check()
        self._changes.append(_history.change_entry(tool, summary, self._core.steps.now()))

    def changes(self) -> list[Change]:
        """The change log, this block's own entries included, oldest first."""
        return run(SessionReads(self, lambda: BLOCKING).changes())

    @property
    def aio(self) -> SessionReads:
        """The three reads as coroutines."""
        return SessionReads(self, Awaiting)

    def count(self, /, **amounts: float) -> None:
        """Add to counters. They are kept even if the block fails."""
        self._check()
        _tallies.add(_tallies.COUNTER, amounts, self._tallies, self._opened.tallies)

    def alert(self, name: str) -> None:
        """Add one to an alert, which a status line shows at once. It is kept even if the block fails."""
        self._check()
        _tallies.add(
            _tallies.ALERT, {_arguments.text("name", name): 1}, self._tallies, self._opened.tallies
        )

    @property
    def counters(self) -> dict[str, float]:
        self._check()
        return _tallies.of_kind(
            _tallies.COUNTER, _tallies.added(self._opened.tallies, self._tallies)
        )

    @property
    def alerts(self) -> dict[str, float]:
        self._check()
        return _tallies.of_kind(_tallies.ALERT, _tallies.added(self._opened.tallies, self._tallies))

    def clear(self) -> None:
        """Start again with fresh state, no turns, no changes and no live objects. Workspace and tallies stay."""
        self._check_writable()
        self._state, self._foreign = self._core.codec.fresh(), None
        self._turns, self._changes, self._clears = [], [], self._opened.clears + 1
        self._discarded += self._core.upkeep.resources.retire_sessions([self._opened.uid])

    def delete(self) -> None:
        """End the session when the block commits."""
        self._check_writable()
        self._is_deleted = True

    def edit(self, timeout: _arguments.Duration | None = None) -> "Block[S]":
        """From a read-only block, open a short writing block on the latest commit."""
        from ._block import Block

        self._check()
        if not self._readonly:
            raise SessionBusy(
                "edit() is for read-only blocks. This one writes already: change session.state itself."
            )
        return Block(self._core, self._key, self._core.timeout(timeout), create=False, editing=self)

    def lock(self, name: str, *, timeout: _arguments.Duration | None = None) -> Scope[None]:
        """A named lock of this session, across processes. In a writing block it tries once."""
        self._check()
        title, patience = _arguments.label("name", name), self._core.timeout(timeout)
        return NamedLock(
            self._core.holds, self._key, self._opened.uid, title, patience if self._readonly else 0
        )

    @property
    def workspace(self) -> Path:
        """A private directory, made on first use and removed when the session ends. It is never rolled back."""
        self._check()
        path = self._core.upkeep.workspaces.make(self._opened.origin, self._opened.uid)
        self._core.upkeep.sweeper.start()
        return path

    def file(self, name: AnyPath) -> Path:
        """A path inside the workspace, with its parents made. A name that leaves it raises `SessionError`."""
        return file_in(self.workspace, name)

    def _check(self) -> None:
        if not self._is_open:
            raise SessionError(
                "This Session's block has ended. Open the session again, and use the new Session."
            )
        self._core.steps.check_open()

    def _check_writable(self) -> None:
        self._check()
        if self._readonly:
            raise StateError(_READ_ONLY)

    def _is_tampered(self) -> bool:
        try:
            return self._was_changed or (
                self._as_read is not None and self._as_read != self._core.codec.to_json(self._state)
            )
        except StateError:
            return True

    def _commit(self) -> Commit:
        state = None
        if self._readonly:
            if self._is_tampered():
                raise StateError(_READ_ONLY)
        else:
            try:
                state = self._core.codec.encode(
                    self._state, unless=self._opened.state, foreign=self._foreign
                )
            except SessionError:
                if not self._is_deleted:
                    raise
        is_cleared = self._clears != self._opened.clears
        return Commit(
            self._tallies, state, self._turns, self._changes, is_cleared, self._is_deleted
        )

    def _catch_up(self, edit: "Session[S]", state: bytes | None) -> None:
        """Show what an `edit()` has committed."""
        self._was_changed = self._is_tampered()
        self._state, self._as_read = self._core.codec.decode(state), None
        self._opened.tallies, self._opened.clears, self._clears = (
            edit._opened.tallies,
            edit._clears,
            edit._clears,
        )
        if edit._is_deleted:
            self._turns, self._changes = [], []
